//! The executors that have gone, and what a driver knows of the files that they left.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

use super::json;
use crate::spark::Unexpected;

/// An executor's number and its worker's address. A recovered master gives numbers out again, so the
/// number alone does not say which executor is meant.
pub type Placed = (u32, IpAddr);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Executor {
    id: String,
    host_port: String,
    is_active: bool,
    total_shuffle_write: u64,
    disk_used: u64,
    remove_time: Option<String>,
    remove_reason: Option<String>,
}

impl Executor {
    fn departed(&self) -> Option<Placed> {
        let placed = (self.id.parse().ok()?, self.host_port.parse::<SocketAddr>().ok()?.ip());
        (!self.is_active).then_some(placed)
    }
}

/// The driver lists no more executors that have gone than this.
const REMEMBERED: usize = 100;

/// Reads `/allexecutors`: each executor that has gone, and whether it may have left files on its worker. An
/// executor that leaves hands its shuffle files to others, which the driver does not count as their writes.
pub fn departures(reply: &[u8]) -> Result<BTreeMap<Placed, bool>, Unexpected> {
    let executors: Vec<Executor> = json(reply)?;
    let any_files = executors.iter().any(|executor| executor.total_shuffle_write > 0)
        || executors.iter().filter(|executor| !executor.is_active).count() >= REMEMBERED;
    Ok(executors
        .iter()
        .filter_map(|executor| Some((executor.departed()?, any_files || executor.disk_used > 0)))
        .collect())
}

/// Reads `/allexecutors`. When an executor leaves because its worker was fenced, the driver forgets every file
/// on that worker.
pub fn forgotten(reply: &[u8]) -> Result<BTreeSet<Placed>, Unexpected> {
    let executors: Vec<Executor> = json(reply)?;
    let gone = || {
        executors
            .iter()
            .filter_map(|executor| Some((executor.departed()?, executor.remove_time.as_ref()?, executor)))
    };
    let is_fenced = |executor: &Executor| {
        executor.remove_reason.as_ref().is_some_and(|why| why.contains("worker decommissioned"))
    };
    let fences: Vec<_> = gone().filter(|(.., executor)| is_fenced(executor)).collect();
    let forgotten = gone()
        .filter(|((_, host), time, _)| fences.iter().any(|((_, at), then, _)| at == host && then >= time));
    Ok(forgotten.map(|(placed, ..)| placed).collect())
}

/// Reads `/allexecutors`: those that were told to hand their blocks on before they left. If one died meanwhile, Spark
/// computes the rest again.
pub fn decommissioned(reply: &[u8]) -> Result<BTreeSet<Placed>, Unexpected> {
    let executors: Vec<Executor> = json(reply)?;
    let was_told = |executor: &&Executor| {
        executor.remove_reason.as_ref().is_some_and(|why| why.starts_with("Executor decommission"))
    };
    Ok(executors.iter().filter(was_told).filter_map(Executor::departed).collect())
}

/// The numbers of those `departed` executors that surely left nothing, whichever of them a number means.
pub fn left_nothing(departed: &BTreeSet<Placed>, left_files: &BTreeMap<Placed, bool>) -> BTreeSet<u32> {
    let (clean, doubtful): (Vec<&Placed>, Vec<&Placed>) =
        departed.iter().partition(|placed| left_files.get(placed) == Some(&false));
    let doubtful: BTreeSet<_> = doubtful.iter().map(|(number, _)| number).collect();
    clean.iter().map(|(number, _)| *number).filter(|number| !doubtful.contains(number)).collect()
}

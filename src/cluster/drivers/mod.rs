//! Admits Applications, in order of creation, so that drivers never fill the room that their workers need.
//!
//! ```text
//! the next claims ─▶ a worker and a driver each, asked of the allocator ─▶ the worker's pod is bound ─▶ admitted
//! ```
//!
//! A driver keeps that place on a worker until it has had an executor.

mod admission_queue;
mod admit;
mod answers;
mod command_line;
mod holds;
mod line;
mod overtaking;
mod pod;
mod running;
mod sizes;
mod staging;
mod ticket;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidepool_api::reason::Explanation;
use tidepool_client::pods::PodView;
use tidepool_scaling::allocator::{Bound, Fit, GroupName, GroupRequest};
use tidepool_scaling::autoscaler::packing::ExecutorRequest;

pub use self::admission_queue::{
    AdmissionQueue, Answer, DriverContext, DriverRequest, HeldNode, Progress, STARTUP_WINDOW, ScheduledDemand,
};
pub use self::command_line::CommandLine;
pub use self::holds::{is_short, need_master, outlast_cluster, update_ahead};
use self::overtaking::Overtaking;
pub use self::pod::{begin, executor, frame, owner, pod};
pub use self::running::suspects;
use self::ticket::SizedRequest;
use super::state::ClusterState;
use crate::spark::master::Application;

#[derive(Clone, Debug, Default)]
pub struct Drivers {
    /// By pod, for the claims that have reached the head of the line.
    tickets: BTreeMap<String, SizedRequest>,
    /// How many claims are asked for at once. It grows fourfold while they all get in.
    batch: usize,
    overtaking: Overtaking,
    /// From the allocator's last answer.
    bounds: Vec<Bound>,
    fits: BTreeMap<GroupName, Fit>,
    room_digest: u64,
    /// Of this round.
    lineup: AdmissionBatch,
    answers: answers::Memory,
}

#[derive(Clone, Debug, Default)]
pub struct AdmissionBatch {
    /// The places that admitted drivers keep.
    pub reserved: Vec<ExecutorRequest>,
    /// An executor for each candidate.
    pub wished: Vec<ExecutorRequest>,
    /// For the allocator: the drivers that there are, and last one for each candidate.
    pub groups: Vec<GroupRequest>,
    backlog: Option<GroupRequest>,
    stranded: Vec<Stranded>,
    /// Some driver is short of room.
    pub is_pressing: bool,
    /// The Connect server has an executor or a place for one, so a further shared job needs none.
    server_has_place: bool,
    candidates: Vec<String>,
    /// The pods that may be made, and have not been seen.
    admitted: BTreeSet<String>,
    /// By pod: claims that cannot be served as they are, and so hold up no other.
    misfits: BTreeMap<String, Explanation>,
    /// The stranded pods whose slots the allocator has given to others.
    in_the_way: BTreeSet<String>,
    /// Why the rest of the line waits, beside what the cluster's own conditions say.
    obstacle: Option<Explanation>,
}

/// A driver that has no node, and is not likely to get one when other pods end. It keeps no worker, and is asked for last.
#[derive(Clone, Debug)]
struct Stranded {
    pod: String,
    age: Duration,
    group: GroupRequest,
}

impl Drivers {
    pub fn groups(&self) -> impl Iterator<Item = &GroupRequest> {
        let lineup = &self.lineup;
        let stranded = lineup.stranded.iter().map(|stranded| &stranded.group);
        lineup.groups.iter().chain(stranded).chain(&lineup.backlog)
    }

    pub fn is_admitted(&self, pod: &str) -> bool {
        self.lineup.admitted.contains(pod)
    }

    /// How many pods are about to be made.
    pub fn admitted(&self) -> u32 {
        self.lineup.admitted.len() as u32
    }
}

fn find<'a>(state: &ClusterState<'a>, pod: &str) -> Option<&'a PodView> {
    let pods = &state.observed.kubernetes.pods;
    pods.binary_search_by(|other| other.name.as_str().cmp(pod)).ok().map(|at| &*pods[at])
}

/// Each driver's application, by its pod.
fn applications<'a>(state: &ClusterState<'a>) -> BTreeMap<&'a str, &'a Application> {
    let all = state.snapshot().into_iter().flat_map(|snapshot| &snapshot.master.applications);
    all.filter_map(|application| {
        Some((state.work(&application.id)?.settings.as_ref()?.pod.as_deref()?, application))
    })
    .collect()
}

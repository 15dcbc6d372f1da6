//! Keeps a worker for the sake of its executors' logs, which go with its pod.
//!
//! With an archive, a fenced worker waits until its agent has shipped them. Without one, a worker stays for a while
//! after a job of its executors has failed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Cause, WorkerState};
use tidepool_client::pods::{ContainerState, PodView, StopCause};
use tidepool_common::time::elapsed;
use tidepool_scaling::autoscaler::Wanted;

use super::Worker;
use crate::cluster::facts::Facts;
use crate::cluster::state::ClusterState;
use crate::runtime::clock::after;

/// Long enough for a gateway and its volume to move to another node.
const SHIPPING_TIMEOUT: Duration = Duration::from_mins(5);
/// The same while another cluster waits for the worker's room.
const CLAIMED_SHIPPING_TIMEOUT: Duration = Duration::from_secs(30);
/// Spark itself clears an application's logs away after this long.
const KEEP_AFTER_FAILURE: Duration = Duration::from_mins(10);

/// Whether a fenced and empty worker should wait for its agent. An agent that runs and does not answer may be behind.
pub fn awaits_archive(facts: &Facts, worker: &Worker) -> bool {
    let pod = worker.pod;
    let can_ship = facts.cluster().history.is_some() && matches!(pod.agent, ContainerState::Running { .. });
    let has_shipped =
        pod.ip.zip(facts.snapshot()).is_some_and(|(ip, snapshot)| snapshot.shipped.contains(&ip));
    let is_claimed =
        pod.intent.is_some_and(|intent| matches!(intent.cause, Cause::GivenBack | Cause::Reclaim));
    let timeout = if is_claimed { CLAIMED_SHIPPING_TIMEOUT } else { SHIPPING_TIMEOUT };
    can_ship && !has_shipped && worker.quiet_since.is_some_and(|since| elapsed(since, facts.now) < timeout)
}

/// Which workers have run executors of Applications that failed. Each is known by its pod's UID.
#[derive(Clone, Debug, Default)]
pub struct Failures(BTreeMap<String, Jobs>);

#[derive(Clone, Debug, Default)]
struct Jobs {
    /// The UIDs of the drivers that have had an executor on the worker, and have not been seen to end.
    drivers: BTreeSet<String>,
    keep_until: Option<Timestamp>,
}

impl Failures {
    /// Sets [`Worker::has_failed_jobs_logs`].
    pub fn mark(&mut self, facts: &Facts, workers: &mut [Worker]) {
        let mut before = std::mem::take(&mut self.0);
        if facts.cluster().history.is_some() {
            return;
        }
        let pods = facts.observed.kubernetes.pods.iter().filter(|pod| pod.driver.is_some());
        let drivers: BTreeMap<_, _> = pods.map(|pod| (&pod.uid, &**pod)).collect();
        let mut drivers_by_worker = drivers_by_worker(facts);
        let keep_until = after(facts.now, KEEP_AFTER_FAILURE);
        for worker in workers {
            let pod = worker.pod;
            let (uid, mut jobs) = before.remove_entry(&pod.uid).unwrap_or_else(|| {
                // An earlier operator left only the state, so the time starts again.
                let keep_until = (pod.state == Some(WorkerState::KeepsLogs)).then_some(keep_until);
                (pod.uid.clone(), Jobs { drivers: BTreeSet::new(), keep_until })
            });
            let listed = worker.listed.and_then(|listed| drivers_by_worker.remove(listed.id.as_str()));
            jobs.drivers.extend(listed.into_iter().flatten().cloned());
            jobs.drivers.retain(|uid| {
                let Some(driver) = drivers.get(uid) else { return false };
                if has_failed(driver) {
                    jobs.keep_until = Some(keep_until);
                }
                driver.driver.as_ref().is_some_and(|driver| driver.end.is_none())
            });
            worker.has_failed_jobs_logs = jobs.keep_until.is_some_and(|until| facts.now < until);
            self.0.insert(uid, jobs);
        }
    }
}

/// A driver that someone deletes or suspends exits with an error too, but its job has not failed.
fn has_failed(pod: &PodView) -> bool {
    let Some(driver) = &pod.driver else { return false };
    let is_suspended = driver.stop.as_ref().is_some_and(|stop| stop.cause == StopCause::Suspended);
    let exit_code = driver.end.as_ref().and_then(|end| end.exit_code);
    !pod.deleting && !is_suspended && exit_code.is_some_and(|code| code != 0)
}

/// By Spark's ID of a worker, the UIDs of the drivers that have or have had an executor there.
fn drivers_by_worker<'a>(facts: &Facts<'a>) -> BTreeMap<&'a str, BTreeSet<&'a String>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for (application, page) in facts.applications() {
        let Some(driver) = facts.driver_of(application) else { continue };
        for executor in &page.executors {
            found.entry(executor.worker.as_str()).or_default().insert(&driver.uid);
        }
    }
    found
}

/// Asks for the workers that keep logs as headroom, which the allocator gives to whoever else needs the room.
pub fn want_kept_logs(state: &ClusterState, wanted: &mut [Wanted]) {
    if state.cluster().stopping() {
        return;
    }
    for (group, wanted) in state.desired.groups().zip(wanted) {
        // An outdated worker is replaced as soon as it is idle, and its replacement would have no logs to keep.
        let staying = || {
            state
                .workers_of(group.current())
                .filter(|worker| worker.takes_slot() && !worker.is_starting() && !worker.outdated)
        };
        if !staying().any(|worker| worker.shown_state() == WorkerState::KeepsLogs) {
            continue;
        }
        let in_use = staying().filter(|worker| worker.shown_state() != WorkerState::Idle).count() as u32;
        let more = in_use.min(state.desired.group(group).max).saturating_sub(wanted.workers);
        wanted.workers += more;
        wanted.headroom += more;
    }
}

//! What the workers report.

use tidepool_api::reason::{Explanation, Reason, WorkerState};
use tidepool_api::status::WorkerCounts;
use tidepool_client::pods::ContainerState;
use tidepool_scaling::allocator::{Grant, Limit};

use super::{Starts, Worker};
use crate::cluster::demand::Requested;
use crate::cluster::revision::RevisionId;
use crate::cluster::state::ClusterState;
use crate::spark::master::WorkerStatus;

pub fn counts(state: &ClusterState, requested: &Requested, grant: &Grant) -> WorkerCounts {
    let count = |counts: &dyn Fn(&Worker) -> bool| {
        state.workers.iter().filter(|worker| counts(worker)).count() as u32
    };
    WorkerCounts {
        need: requested.need.min(i32::MAX as u32),
        wanted: requested.request.groups.iter().map(|group| group.wanted).sum(),
        slots: grant.groups.iter().map(|group| group.slots).sum(),
        ready: count(&|worker| worker.takes_slot() && worker.standing() == Some(WorkerStatus::Alive)),
        busy: count(&|worker| worker.state == WorkerState::Busy),
        draining: count(&|worker| worker.state == WorkerState::Draining),
        outdated: count(&|worker| is_outdated(state, worker)),
    }
}

/// What keeps the cluster from having the workers that it asks for. A new revision that fails is no limit while the
/// earlier one serves every need.
pub fn limit(state: &ClusterState, grant: &Grant, starts: &Starts, needs: &[u32]) -> Option<Explanation> {
    let counts = |revision: &RevisionId| !state.is_rolled_back(*revision) || needs[*revision] > 0;
    let revisions = || state.desired.revisions().filter(counts);
    let workers = || state.workers.iter().filter(|worker| worker.revision.as_ref().is_none_or(counts));
    let failure = || revisions().find_map(|revision| starts.failure_of(revision));
    let backoff = || revisions().find_map(|revision| starts.backoff_of(revision, state.now));
    // Pods that wait their turn are unschedulable and overdue, but nothing is wrong with them.
    let is_broken = |w: &Worker| w.pod.node.is_some() && matches!(w.pod.container, ContainerState::Stuck(_));
    let is_sound = || failure().is_none() && !workers().any(is_broken);
    let failing = || failure().or_else(backoff).cloned().or_else(|| workers().find_map(stuck));
    let Some(limit) = &grant.limit else { return failing() };
    let granted = |message: String| Some(limit.reason().because(message));
    match (limit, &grant.unoffered) {
        (Limit::FairShare { .. }, _) if is_sound() => granted(limit.to_string()),
        (Limit::NoRoom { group }, Some(resource)) => failing().or_else(|| {
            granted(format!(
                "No node offers {resource}, which {group} requests: add such a node, check its device \
                 plugin, or correct the name in the group's podTemplate"
            ))
        }),
        _ => failing().or_else(|| granted(limit.to_string())),
    }
}

fn stuck(worker @ Worker { pod, .. }: &Worker) -> Option<Explanation> {
    let (ContainerState::Stuck(why), true) = (&pod.container, worker.is_starting()) else { return None };
    let reason = if pod.node.is_none() { Reason::Unschedulable } else { Reason::WorkersFailing };
    Some(reason.because(format!("group {}: {why}", pod.group.as_deref().unwrap_or_default())))
}

fn is_outdated(state: &ClusterState, worker: &Worker) -> bool {
    worker.takes_slot()
        && (worker.outdated || worker.revision.is_some_and(|revision| !state.desired.is_current(revision)))
}

pub fn updating(state: &ClusterState) -> Option<Explanation> {
    let outdated = state.workers.iter().any(|worker| is_outdated(state, worker));
    outdated.then(|| Reason::Updating.because("outdated workers are replaced as they fall idle"))
}

pub fn finishing(state: &ClusterState) -> Option<Explanation> {
    let finishing = state.workers.iter().any(Worker::is_finishing);
    finishing.then(|| Reason::Draining.because("fenced workers are finishing their work"))
}

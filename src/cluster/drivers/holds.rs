//! What waits for the drivers that run: a new image, the master's drain, and the end of a stopping cluster.

use std::time::Duration;

use tidepool_api::cluster::ImageUpdate;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_common::time::elapsed;

use super::find;
use crate::cluster::access::{CLIENT_CONFIG, has_client_config};
use crate::cluster::master;
use crate::cluster::state::ClusterState;

/// How long a driver may take to end once it has been stopped.
const LAST_WORD: Duration = Duration::from_secs(60);

/// A pod that has not started by then probably lacks a volume, and may never start.
const SLOWEST_START: Duration = Duration::from_secs(300);

/// An Application's driver that runs, or is about to.
fn is_at_work(state: &ClusterState, pod: &PodView) -> bool {
    let waited = elapsed(pod.accepted.unwrap_or(state.now), state.now);
    let is_starting = pod.container == ContainerState::Waiting && waited < SLOWEST_START;
    pod.role == Some(Role::Driver) && (pod.is_running() || is_starting) && !state.is_lost(pod)
}

/// The drivers whose jobs could fail for good if the master moved. Its state may not come through, even on a claim.
fn holding_master<'a>(state: &ClusterState<'a>) -> impl Iterator<Item = &'a PodView> {
    let claims = &state.observed.claims;
    let has_retry =
        |pod: &PodView| claims.iter().any(|(claim, _)| claim.pod == pod.name && !claim.is_last_attempt);
    let is_ending =
        |pod: &PodView| pod.deleting || pod.driver.as_ref().is_some_and(|driver| driver.is_stopping);
    // It may get its node or its image at any moment, and before the cache shows it.
    let may_start = |pod: &PodView| {
        pod.role == Some(Role::Driver)
            && matches!(pod.container, ContainerState::Stuck(_))
            && elapsed(pod.created, state.now) < SLOWEST_START
    };
    state
        .drivers()
        .filter(move |pod| (is_at_work(state, pod) || may_start(pod)) && !is_ending(pod) && !has_retry(pod))
}

/// A job that is older than `drainTimeout` has shown itself to be long-lived, so nothing is held back for its end.
pub fn is_short(state: &ClusterState, pod: &PodView) -> bool {
    elapsed(pod.created, state.now) < state.cluster().drain_timeout
}

/// Whether a job runs that may soon make room.
pub fn has_short_job(state: &ClusterState) -> bool {
    state.drivers().any(|pod| is_at_work(state, pod) && is_short(state, pod))
}

/// Whether the master must stay for a job that has no retry left.
pub fn need_master(state: &ClusterState) -> bool {
    let mut admitted = state.observed.claims.iter().filter(|(_, is_admitted)| *is_admitted);
    admitted.any(|(claim, _)| claim.is_last_attempt && find(state, &claim.pod).is_none())
        || holding_master(state).next().is_some()
}

/// Whether a cluster that is suspended or deleted must keep its master and its NetworkPolicies for a driver.
pub fn outlast_cluster(state: &ClusterState) -> bool {
    let limit = state.cluster().drain_timeout + LAST_WORD;
    state.stopping_since.is_some_and(|since| elapsed(since, state.now) < limit)
        && state.drivers().any(|pod| is_at_work(state, pod))
}

/// Why no new driver is admitted although the cluster is ready.
pub fn reason_to_hold_back(state: &ClusterState) -> Option<Explanation> {
    guard_missing(state).or_else(|| update_ahead(state)).or_else(|| drain_ahead(state))
}

/// A driver mounts the guard from the client ConfigMap, and cannot start without it.
fn guard_missing(state: &ClusterState) -> Option<Explanation> {
    (!has_client_config(state)).then(|| {
        let name = CLIENT_CONFIG.name(&state.cluster().name);
        Reason::ClusterNotReady.because(format!(
            "its cluster's ConfigMap {name} is missing, out of date or being deleted: this goes on once the operator has written it"
        ))
    })
}

/// A new image or secret waits for an empty cluster. Holding new drivers back gets there only if all that runs is
/// ours, and none of it has shown itself to be long-lived. A Connect server makes way by itself.
pub fn update_ahead(state: &ClusterState) -> Option<Explanation> {
    let cluster = state.cluster();
    let running = state.master?.image_and_auth.as_ref()?;
    let must_wait = !running.has_same_secrets(&master::wanted_image_and_auth(state))
        || (running.image != cluster.image_and_auth.image && cluster.image_update == ImageUpdate::WhenIdle);
    let master = &state.snapshot().filter(|_| must_wait)?.master;
    // A server that was counted before it had registered would make way at once, only to be woken again.
    let may_be_listed =
        |pod: &&PodView| !pod.is_shared_job() && (pod.role != Some(Role::Connect) || pod.is_ready());
    let can_go_ahead = master.drivers.is_empty()
        && master.applications.len() <= state.drivers().filter(may_be_listed).count()
        && state.drivers().all(|pod| pod.role == Some(Role::Connect) || is_short(state, pod));
    can_go_ahead.then(|| {
        Reason::Updating.because("its cluster takes a new image or secret once the jobs that run have ended")
    })
}

/// Without this, one short job after another could hold the master's node for ever.
fn drain_ahead(state: &ClusterState) -> Option<Explanation> {
    let can_go_ahead =
        master::is_due_to_move(state, state.now) && holding_master(state).all(|pod| is_short(state, pod));
    can_go_ahead.then(|| {
        Reason::Draining
            .because("its cluster's master moves to another node once the jobs that run have ended")
    })
}

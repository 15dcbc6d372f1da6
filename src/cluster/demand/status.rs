//! Who waits, and who holds the cores.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Requested;
use crate::api::reason::{Explanation, Reason};
use crate::api::status::{ClusterStatus, Holder, LISTED, Waiting};
use crate::cluster::state::ClusterState;
use crate::runtime::clock::whole_seconds;
use crate::text::printable;

/// What keeps the cluster from asking for the workers that it needs.
pub fn limit(state: &ClusterState, requested: &Requested) -> Option<Explanation> {
    match state.cluster().autoscaler.paused {
        true => Some(Reason::Paused.because("spec.autoscaler.paused is true")),
        false => (requested.beyond > 0)
            .then(|| Reason::MaxWorkers.because("every group that fits is at its max: raise it")),
    }
}

/// `obstacle` is what holds up all who have none of their own.
pub fn waiting(
    state: &ClusterState,
    requested: &Requested,
    obstacle: Option<Explanation>,
    previous: &ClusterStatus,
) -> Vec<Waiting> {
    if state.snapshot().is_none() {
        return if state.cluster().stopping() { Vec::new() } else { previous.waiting.clone() };
    }
    let waiting = requested.requesters.iter().take(LISTED).map(|requester| {
        let why = requester.obstacle.clone().or_else(|| obstacle.clone());
        let why = why.unwrap_or_else(|| Reason::WorkersStarting.because("workers are on their way"));
        let app_id = printable(&requester.id, 128);
        let before = previous.waiting.iter().find(|before| before.app_id == app_id);
        Waiting {
            since: before.map_or(Time(whole_seconds(state.now)), |before| before.since.clone()),
            app_id,
            user: requester.user.clone(),
            reason: why.reason.name().into(),
            message: why.message,
        }
    });
    waiting.collect()
}

/// `None` while the master's word is unknown, and the last list stands.
pub fn holders(state: &ClusterState) -> Option<Vec<Holder>> {
    let Some(snapshot) = state.snapshot() else { return state.master.is_none().then(Vec::new) };
    let mut holders: Vec<_> =
        snapshot.master.applications.iter().filter(|application| application.cores > 0).collect();
    holders.sort_by_key(|application| std::cmp::Reverse(application.cores));
    let holders = holders.into_iter().take(LISTED).map(|application| Holder {
        app_id: printable(&application.id, 128),
        name: application.name.clone(),
        user: application.user.clone(),
        cores: application.cores,
    });
    Some(holders.collect())
}

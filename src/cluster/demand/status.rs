//! Who waits, and who holds the cores.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::status::{ClusterStatus, Holder, LISTED, Waiting};
use tidepool_common::text::printable;

use super::{PendingApp, Requested};
use crate::cluster::state::ClusterState;
use crate::runtime::clock::whole_seconds;
use crate::spark::Snapshot;

/// What keeps the cluster from asking for the workers that it needs.
pub fn limit(state: &ClusterState, requested: &Requested) -> Option<Explanation> {
    let straggles =
        |app: &PendingApp| app.obstacle.as_ref().is_some_and(|why| why.reason == Reason::Straggler);
    match state.cluster().autoscaler.paused {
        true => Some(Reason::Paused.because("spec.autoscaler.paused is true")),
        false if requested.beyond == 0 => None,
        false if drivers_hold_room(state) => Some(Reason::DriversHoldRoom.because(
            "every worker runs a cluster-mode driver, and none has room for an executor: end a driver, or raise max \
             by more than the drivers that are queued",
        )),
        false if requested.pending_apps.iter().any(straggles) && requested.pending_apps.iter().all(straggles) => {
            Some(Reason::MaxWorkers.because("every group that fits is at its max, but no task waits for a core"))
        }
        false => Some(Reason::MaxWorkers.because("every group that fits is at its max: raise it")),
    }
}

fn drivers_hold_room(state: &ClusterState) -> bool {
    let Some(Snapshot { master, .. }) = state.snapshot() else { return false };
    let hosts_driver = |id: &String| master.drivers.iter().any(|driver| driver.worker == *id);
    let mut workers = state.workers.iter().filter(|worker| worker.takes_slot()).peekable();
    !master.applications.is_empty()
        && master.applications.iter().all(|application| application.cores == 0)
        && workers.peek().is_some()
        && workers.all(|worker| worker.listed.is_some_and(|listed| hosts_driver(&listed.id)))
}

impl PendingApp {
    /// `shared` is what holds up all who have no obstacle of their own.
    pub fn why(&self, shared: Option<&Explanation>) -> Explanation {
        match (&self.obstacle, shared) {
            (Some(own), Some(shared))
                if own.reason == Reason::BarrierWaiting && !self.requests.is_empty() =>
            {
                own.reason.because(format!("{}. But {}", own.message, shared.message))
            }
            (Some(why), _) | (None, Some(why)) => why.clone(),
            (None, None) => Reason::WorkersStarting.because("workers are on their way"),
        }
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
    let waiting = requested.pending_apps.iter().take(LISTED).map(|pending| {
        let why = pending.why(obstacle.as_ref());
        let app_id = printable(&pending.id, 128);
        let before = previous.waiting.iter().find(|before| before.app_id == app_id);
        Waiting {
            since: before.map_or(Time(whole_seconds(state.now)), |before| before.since.clone()),
            app_id,
            user: pending.user.clone(),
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
        user: state.user(application),
        cores: application.cores,
    });
    Some(holders.collect())
}

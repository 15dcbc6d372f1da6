//! What is said of the warehouse: in the Cluster's status, and to the drivers that ask the gateway.

use std::time::Duration;

use tidepool_api::cluster::Catalog;
use tidepool_api::names::METASTORE_PORT;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::status::{ClusterStatus, ConditionType};
use tidepool_client::pods::{ContainerState, PodView};
use tidepool_common::time::elapsed;
use tidepool_wire::exchange::MetastoreNotice;

use super::objects::TABLES_CLAIM;
use super::{Check, FAILURE_COOLDOWN, Metastore, is_current, is_off, is_wanted, own, pod, server};
use crate::cluster::state::ClusterState;

/// A provisioner gets this long, from when a pod needs the claim.
const BINDING_TIME: Duration = Duration::from_secs(30);

impl Metastore {
    /// A new leader takes its predecessor's word, so that it starts no pod.
    pub fn recall(&mut self, state: &ClusterState, previous: &ClusterStatus) {
        if self.check == Check::Unknown && own(state).is_some() {
            let has_worked = previous.gives(ConditionType::Warehouse, &[Reason::Asleep, Reason::Awake])
                && previous.observed_generation == state.cluster().generation;
            self.check = if has_worked {
                Check::Passed { revision: pod::revision(state.cluster()) }
            } else {
                Check::Due
            };
        }
    }

    /// Whether tables can be used, and why. `None` if the cluster has no warehouse.
    pub fn condition(
        &self,
        state: &ClusterState,
        stopped: Option<&Explanation>,
    ) -> Option<(bool, Explanation)> {
        let catalog = &state.cluster().warehouse.as_ref()?.catalog;
        if let Some(why) = stopped.cloned().or_else(|| unbound_claim(state)) {
            return Some((false, why));
        }
        let (holds, why) = match catalog {
            Catalog::Own(_) => self.of_own(state),
            Catalog::External(servers) => of_external(state, servers),
        };
        if holds && state.desired.has_unshared_claim {
            let message = "the claim of spec.warehouse.claimName is not ReadWriteMany, so pods on a second node cannot \
                           start: use a claim that is, or spec.warehouse.url";
            return Some((false, Reason::NotShared.because(message)));
        }
        Some((holds, why))
    }

    fn of_own(&self, state: &ClusterState) -> (bool, Explanation) {
        let Some(pod) = live_server(state) else {
            return match &self.refused {
                Some(refused) => (false, refused.why.clone()),
                None if self.needs_check(state) || is_wanted(state) => (true, waking()),
                None => (
                    true,
                    Reason::Asleep.because("its metastore starts when a job or a session uses a table"),
                ),
            };
        };
        match (&pod.failure, &pod.container) {
            (Some(why), _) => {
                let message =
                    format!("its metastore has failed, as the log of pod {} shows: {why}", pod.name);
                (false, Reason::MetastoreFailed.because(message))
            }
            (_, ContainerState::Stuck(why)) => {
                (false, Reason::Unschedulable.because(format!("its metastore cannot start: {why}")))
            }
            _ if pod.is_ready() => (true, Reason::Awake.because("its metastore runs")),
            _ => (true, waking()),
        }
    }

    pub fn notice(&self, state: &ClusterState) -> Option<MetastoreNotice> {
        own(state)?;
        let running = live_server(state).filter(|pod| pod.is_running());
        let why = unbound_claim(state).unwrap_or_else(|| self.of_own(state).1);
        Some(MetastoreNotice {
            address: running.and_then(|pod| pod.ip).map(|ip| format!("{ip}:{METASTORE_PORT}")),
            why: if why.reason == Reason::Asleep { waking().message } else { why.message },
            has_failed: is_off(state)
                || self.refused.is_some()
                || self.failed_at.is_some_and(|at| elapsed(at, state.now) < FAILURE_COOLDOWN),
        })
    }
}

/// The pod, unless it is about to be deleted with nothing to tell.
fn live_server<'a>(state: &ClusterState<'a>) -> Option<&'a PodView> {
    let has_ended_well =
        |pod: &PodView| matches!(pod.container, ContainerState::Ended(_)) && pod.failure.is_none();
    server(state).filter(|pod| !pod.deleting && !has_ended_well(pod) && is_current(state, pod))
}

fn waking() -> Explanation {
    Reason::Waking.because("its metastore is starting")
}

fn of_external(state: &ClusterState, servers: &[String]) -> (bool, Explanation) {
    match state.observed.gateway.as_ref().map(|report| &report.metastore_fault) {
        None => (
            false,
            Reason::GatewayStarting.because("the gateway checks the metastore: see the condition Gateway"),
        ),
        Some(Some(fault)) => {
            let message =
                format!("the metastore of spec.warehouse.metastore.uri takes no connection: {fault}");
            (false, Reason::MetastoreUnreachable.because(message))
        }
        Some(None) => (true, Reason::External.because(format!("its metastore is at {}", servers.join(", ")))),
    }
}

/// Most classes bind a claim only once a pod needs it.
fn unbound_claim(state: &ClusterState) -> Option<Explanation> {
    let claim = state.child(TABLES_CLAIM).filter(|claim| !claim.is_bound)?;
    let has_waited = |since| elapsed(since, state.now) >= BINDING_TIME;
    let mut pods = state.observed.kubernetes.pods.iter();
    let is_needed = pods.any(|pod| pod.node.is_none() && has_waited(pod.created));
    (is_needed && claim.created.is_some_and(has_waited)).then(|| {
        Reason::NotShared.because(format!(
            "the claim {} gets no volume, so no job can start. Its class may be unable to share one between nodes \
             (ReadWriteMany). Name a class that can in spec.warehouse.storage.storageClassName and delete the claim, or \
             use spec.warehouse.claimName or url",
            TABLES_CLAIM.name(&state.cluster().name)
        ))
    })
}

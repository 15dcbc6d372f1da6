//! The Connect server, which runs only while it is used.
//!
//! ```text
//! the gateway holds a call ─▶ admitted as a driver is, with a worker ─▶ pod <name>-connect
//! quiet for idleTimeout ─▶ the gateway closes its gate ─▶ the pod is deleted
//! ```
//!
//! A pod that has failed stays until the next call, so that its reason and its log do.

mod pod;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::names::{self, CONNECT_SUFFIX};
use tidepool_api::reason::{Cause, Explanation, Reason};
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{End, PodView, Role};
use tidepool_common::time::elapsed;
use tidepool_wire::exchange::GatewayReport;
use tidepool_wire::ports::CONNECT_PORT;

pub use self::pod::pod;
use super::action::Action;
use super::desired::Desired;
use super::drivers::{DriverRequest, Drivers, is_short, update_ahead};
use super::state::ClusterState;
use super::{master, shared};
use crate::runtime::backoff::{Failure, RETRY};
use crate::runtime::cache::Dependents;
use crate::runtime::writer::Outcome;
use crate::spark::unlisted::Finding;

/// How quiet a server must be to make way for an update or a drain.
const UPDATE_IDLE_TIME: Duration = Duration::from_secs(60);
/// The same, once `drainTimeout` has passed. A query's next stream follows its last within this.
const PAUSE: Duration = Duration::from_secs(2);
/// For so long after a server has failed, calls are given the reason and start no other.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub struct Connect {
    /// Why the server that runs should go before its time, and since when.
    leaving: Option<(Cause, Timestamp)>,
    refused: Option<Failure>,
    /// Why the last round found that no call would be served.
    fault: Option<Explanation>,
}

fn find<'a>(desired: &Desired, cached: &'a Dependents) -> Option<&'a PodView> {
    let is_ours =
        |pod: &&PodView| pod.role == Some(Role::Connect) && pod.owner.as_ref() == Some(&desired.cluster.uid);
    cached.pods.iter().map(Arc::as_ref).find(is_ours)
}

pub fn server<'a>(state: &ClusterState<'a>) -> Option<&'a PodView> {
    find(state.desired, &state.observed.kubernetes)
}

fn end(pod: &PodView) -> Option<&End> {
    pod.driver.as_ref()?.end.as_ref()
}

pub fn is_up(state: &ClusterState) -> bool {
    server(state).is_some_and(|pod| end(pod).is_none() && !pod.deleting)
}

/// Whether a call or a shared job waits for a server.
fn is_called(gateway: Option<&GatewayReport>, claims: &[(Arc<DriverRequest>, bool)]) -> bool {
    gateway.is_some_and(|report| report.held > 0)
        || claims.iter().any(|(claim, is_admitted)| claim.is_shared() && !is_admitted)
}

/// Its place in the drivers' line, with whether it has been admitted. Someone is waiting, so it goes first.
pub fn claim(
    desired: &Desired,
    cached: &Dependents,
    gateway: Option<&GatewayReport>,
    claims: &[(Arc<DriverRequest>, bool)],
) -> Option<(Arc<DriverRequest>, bool)> {
    let (pod, application) =
        (find(desired, cached), desired.cluster.connect.as_ref().map(|connect| connect.server.clone()));
    let is_called = application.is_some() && is_called(gateway, claims);
    let (name, has_pod) = (|| names::server(&desired.cluster.name), pod.is_some());
    let claim = || {
        (
            Arc::new(DriverRequest {
                order: (Timestamp::MIN, 0),
                pod: name(),
                application,
                has_pod,
                is_last_attempt: false,
            }),
            has_pod,
        )
    };
    pod.map_or(is_called, PodView::is_live_driver).then(claim)
}

impl Connect {
    pub fn observe(&mut self, state: &ClusterState) {
        let cause = server(state).and_then(|pod| cause_to_leave(state, pod));
        let since =
            self.leaving.filter(|(before, _)| Some(*before) == cause).map_or(state.now, |(_, since)| since);
        self.leaving = cause.map(|cause| (cause, since));
    }

    fn overdue(&self, state: &ClusterState) -> Option<Cause> {
        let (cause, since) = self.leaving?;
        (elapsed(since, state.now) >= state.cluster().drain_timeout).then_some(cause)
    }

    /// How long the gateway must have had no call for the server to go. `None` while it has work, or may.
    fn idle_timeout(&self, state: &ClusterState, pod: &PodView) -> Option<Duration> {
        let idle_timeout = state.cluster().connect.as_ref().map_or(PAUSE, |connect| connect.idle_timeout);
        match self.leaving {
            // A job's session must last while the job works by itself. A drain or a shutdown that is overdue needs no lull.
            _ if !shared::running(state).is_empty() => None,
            // It may have been started for a job that has yet to make its first call.
            None if is_called(None, &state.observed.claims) => None,
            _ if self.overdue(state).is_some() => Some(PAUSE),
            _ if pod.is_ready() && may_have_work(state) => None,
            Some((Cause::Shutdown, _)) => Some(PAUSE),
            Some(_) => Some(idle_timeout.min(UPDATE_IDLE_TIME)),
            None => Some(idle_timeout),
        }
    }

    pub fn plan(&self, state: &ClusterState, drivers: &Drivers, now: Timestamp) -> Option<Action> {
        let gateway = state.observed.gateway.as_ref();
        let Some(pod) = server(state) else {
            let may_try = self.refused.as_ref().is_none_or(|refused| !refused.is_waiting(now));
            return (may_try && drivers.is_admitted(&names::server(&state.cluster().name)))
                .then_some(Action::CreateServer(Role::Connect));
        };
        let goes = match end(pod) {
            _ if state.is_lost(pod) => return Some(Action::ForceDelete { pod: pod.into() }),
            _ if pod.deleting => false,
            Some(end) if self.leaving.is_some() || end.was_interrupted => true,
            Some(_) => {
                !is_cooling_down(state, pod)
                    && (pod.is_live_driver() || is_called(gateway, &state.observed.claims))
            }
            None => {
                gateway.is_some_and(|report| report.closed.as_ref() == Some(&pod.uid))
                    // It would never get an executor again.
                    || state.unlisted(pod) == Some(Finding::Forgotten)
                    || matches!(self.overdue(state), Some(Cause::Shutdown | Cause::Drain))
            }
        };
        if goes {
            return Some(Action::DeleteServer { pod: pod.into(), resource_version: None });
        }
        // No call has reached it, and an edit may be the fix. It may start before the delete lands, and must then stay.
        let is_unused = !pod.is_running() && gateway.is_some_and(|activity| activity.calls <= activity.held);
        (self.leaving.is_some() && is_unused && !pod.deleting).then(|| Action::DeleteServer {
            pod: pod.into(),
            resource_version: Some(pod.resource_version.clone()),
        })
    }

    /// By pod, why shared jobs must not join the line yet. One that joined before the server could take its room.
    pub fn obstacles(&self, state: &ClusterState) -> BTreeMap<String, Explanation> {
        let claims = state.observed.claims.iter();
        let waiting = Vec::from_iter(claims.filter(|(claim, is_admitted)| claim.is_shared() && !is_admitted));
        if waiting.is_empty() || state.cluster().connect.is_none() || state.cluster().stopping() {
            return BTreeMap::new();
        }
        let has_server = is_up(state) && server(state).is_some_and(|pod| pod.node.is_some());
        let why = match &self.fault {
            _ if has_server && !self.is_about_to_go(state) => return BTreeMap::new(),
            _ if has_server => Reason::Updating.because(
                "it waits for a new Connect server, which starts once the shared jobs and the calls that run have ended",
            ),
            Some(fault) => waits_for_server(fault),
            None => Reason::Waking.because("it waits for the Cluster's Connect server to start"),
        };
        waiting.into_iter().map(|(claim, _)| (claim.pod.clone(), why.clone())).collect()
    }

    /// A job that started now would miss an edit, or lose its server to a drain. But nothing is held back for a
    /// job or a call that has shown itself to be long-lived.
    fn is_about_to_go(&self, state: &ClusterState) -> bool {
        let longest = state.cluster().drain_timeout + UPDATE_IDLE_TIME;
        self.leaving.is_some_and(|(_, since)| elapsed(since, state.now) < longest)
            && state.drivers().filter(|pod| pod.is_shared_job()).all(|pod| is_short(state, pod))
    }

    /// Takes note of its condition, for the next round's shared jobs.
    pub fn note(&mut self, condition: Option<&(bool, Explanation)>) {
        self.fault = condition.filter(|(holds, _)| !holds).map(|(_, why)| why.clone());
    }

    pub fn learn(&mut self, outcome: &Outcome, now: Timestamp) {
        self.refused = refusal(self.refused.take(), "connect", outcome, now);
    }
}

/// What a shared job is told of the server's own obstacle.
pub fn waits_for_server(why: &Explanation) -> Explanation {
    why.reason.because(format!("it waits for the Cluster's Connect server: {}", why.message))
}

/// What is left of an attempt to make the pod `<name>-<suffix>`.
pub fn refusal(before: Option<Failure>, suffix: &str, outcome: &Outcome, now: Timestamp) -> Option<Failure> {
    let why = match outcome {
        Outcome::Done | Outcome::Outdated => return None,
        Outcome::NameTaken => {
            Reason::NameTaken.because(format!("another's pod is named <name>-{suffix}: delete it"))
        }
        Outcome::Failed(error) => {
            Reason::CreateRefused.because(format!("Kubernetes refuses the server's pod: {error}"))
        }
    };
    Some(Failure::again(before, why, now, RETRY))
}

fn cause_to_leave(state: &ClusterState, pod: &PodView) -> Option<Cause> {
    let Some(connect) = state.cluster().connect.as_ref().filter(|_| !state.cluster().stopping()) else {
        return Some(Cause::Shutdown);
    };
    // A shared job would only wake the next server before the master had been replaced.
    let has_jobs = state.observed.claims.iter().any(|(claim, _)| claim.is_shared());
    let is_alone = !has_jobs
        && state.snapshot().is_some_and(|snapshot| {
            snapshot.master.applications.len() <= 1 && snapshot.master.drivers.is_empty()
        });
    let holds_up =
        update_ahead(state).is_some() || (is_alone && pod.is_ready() && master::is_outdated(state));
    let is_outdated =
        pod.revision != connect.revision || pod.image_and_auth.as_ref() != Some(&state.image_and_auth);
    if state.should_drain(pod) {
        Some(Cause::Drain)
    } else {
        (holds_up || is_outdated).then_some(Cause::Outdated)
    }
}

/// The address that clients dial, if the cluster has Connect.
pub fn url(cluster: &ValidCluster) -> Option<String> {
    let options = if cluster.connect.as_ref()?.tls.is_some() { "/;use_ssl=true" } else { "" };
    Some(format!("sc://{}:{CONNECT_PORT}{options}", cluster.service_host(CONNECT_SUFFIX)))
}

/// A streaming query, or one whose client is finding its way back, has no call in flight.
fn may_have_work(state: &ClusterState) -> bool {
    let Some(snapshot) = state.snapshot() else { return true };
    match snapshot.work.values().find(|work| work.is_of_server()) {
        Some(work) => work.streams || work.stages.as_ref().is_none_or(|stages| stages.total() > 0),
        None => snapshot.unidentified().next().is_some(),
    }
}

fn is_cooling_down(state: &ClusterState, pod: &PodView) -> bool {
    end(pod).is_some_and(|end| elapsed(end.at.unwrap_or(pod.created), state.now) < FAILURE_COOLDOWN)
}

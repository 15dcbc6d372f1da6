//! The gateway: its objects, when its pod is deleted for the StatefulSet to make anew, and what it reports.

mod objects;
pub mod page;

use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use tidepool_api::names::{CONNECT_SERVER_SUFFIX, CONNECT_SUFFIX, GATEWAY_SUFFIX, UI_SUFFIX};
use tidepool_api::reason::{Cause, Explanation, Reason, WorkerState};
use tidepool_client::pods::{ContainerState, PodView};
use tidepool_common::time::elapsed;
use tidepool_wire::exchange::{self, GatewayConfig, GatewayReport};
use tidepool_wire::http;
use tidepool_wire::ports::GATEWAY_PORT;

pub use self::objects::{service, template};
use super::access::{CLIENT_CONFIG, GATEWAY_POLICY};
use super::action::Action;
use super::children::Child;
use super::converge::ChildPlan;
use super::facts::Facts;
use super::state::ClusterState;
use super::{connect, history};
use crate::pods;
use crate::runtime::child::Kind;
use crate::runtime::spark::Host;

pub const STATEFUL_SET: Child =
    Child { kind: Kind::StatefulSet, suffix: GATEWAY_SUFFIX, build: objects::stateful_set };
const UI_SERVICE: Child = Child { kind: Kind::Service, suffix: UI_SUFFIX, build: objects::ui };
const CONNECT_SERVICE: Child = Child { kind: Kind::Service, suffix: CONNECT_SUFFIX, build: objects::connect };
const SERVER_SERVICE: Child =
    Child { kind: Kind::Service, suffix: CONNECT_SERVER_SUFFIX, build: objects::connect };
/// A stranger's Service would be sent the callers' queries, and a stranger's claim would be written to.
const GUARDS: &[Child] = &[
    GATEWAY_POLICY,
    CLIENT_CONFIG,
    SERVER_SERVICE,
    super::master::SERVICE,
    history::SERVER_SERVICE,
    history::CLAIM,
];

const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
const REPLY_LIMIT: usize = 64 << 10;

/// `None` if it does not answer, which is not to say that no call is in flight.
pub async fn exchange(gateway: Arc<dyn Host>, notice: Option<&GatewayConfig>) -> Option<GatewayReport> {
    let mut connection = gateway.connect(GATEWAY_PORT);
    let notice = serde_json::to_string(&notice).ok()?;
    serde_json::from_slice(&connection.post(exchange::PATH, notice, REPLY_LIMIT, REPLY_TIMEOUT).await.ok()?)
        .ok()
}

/// Returns once the gateway has something for the operator to do, or may have. The call is held open meanwhile.
pub async fn wait(gateway: Arc<dyn Host>) -> Result<(), http::Error> {
    let timeout = exchange::LONGEST_WAIT + REPLY_TIMEOUT;
    gateway
        .connect(GATEWAY_PORT)
        .fetch(Method::GET, exchange::WAIT_PATH, REPLY_LIMIT, timeout)
        .await
        .map(drop)
}

fn pod<'a>(facts: &Facts<'a>) -> Option<&'a PodView> {
    STATEFUL_SET.pod(facts.cluster(), &facts.observed.kubernetes)
}

/// Whether it answers, and was made for the spec as it is now. One from before `sleepAfter` could wake no master.
pub fn can_wake(facts: &Facts) -> bool {
    let (Some(pod), Some(gateway)) = (pod(facts), &facts.cluster().gateway) else { return false };
    facts.observed.gateway.is_some() && pod.revision.starts_with(&gateway.revision)
}

/// Whether it has a pod that asks for no key.
pub fn is_open(state: &ClusterState) -> bool {
    pod(state).is_some_and(|pod| pods::gateway::keys_id(&pod.revision).is_none())
}

fn is_outdated(state: &ClusterState, pod: &PodView) -> bool {
    let cluster = state.cluster();
    let keys = state.image_and_auth.keys.as_deref();
    cluster
        .gateway
        .as_ref()
        .is_some_and(|gateway| pods::gateway::revision(cluster, gateway, keys) != pod.revision)
}

pub fn plan(state: &ClusterState, children: &mut ChildPlan) {
    // A server that has been turned off keeps its gateway until its calls have ended.
    let is_kept = state.cluster().connect.is_none() && connect::is_up(state);
    if is_kept || state.desired.adaptation.is_none() {
        return;
    }
    for child in [GATEWAY_POLICY, SERVER_SERVICE, CONNECT_SERVICE, UI_SERVICE] {
        children.converge(child);
    }
    let is_current = children.converge_after(STATEFUL_SET, GUARDS);
    let Some(pod) = pod(state) else { return };
    let activity = state.observed.gateway.as_ref();
    // Callers with the old token, or with none, could otherwise keep it for ever.
    let has_other_keys =
        pods::gateway::keys_id(&pod.revision) != state.image_and_auth.keys.as_ref().map(|keys| keys.id());
    let is_free = has_other_keys || !pod.is_running() || activity.is_some_and(|activity| activity.calls == 0);
    // The master takes new keys last, and until then workers may ship their last output with the old ones.
    let running = state.master.and_then(|master| master.image_and_auth.as_ref());
    let is_its_turn = running.is_none_or(|running| running.keys == state.image_and_auth.keys);
    if state.is_lost(pod) && activity.is_none() {
        children.actions.push(Action::ForceDelete { pod: pod.into() });
    } else if is_current && is_free && is_its_turn && is_outdated(state, pod) && !pod.deleting {
        // A call that has come since gets the pod's grace period.
        let resource_version = Some(pod.resource_version.clone());
        children.actions.push(Action::Delete { pod: pod.into(), resource_version, cause: Cause::Outdated });
    }
}

/// Puts the gateway under the disruption budget while a driver's output depends on it, and takes it off again.
///
/// A worker waits for an archive that is away, but a driver's pod ends with its job. A drain is held up for half of
/// `drainTimeout` at most, so that the gateway is back by the time that the drain ends other pods.
pub fn protect(state: &ClusterState) -> Option<Action> {
    let pod = pod(state).filter(|pod| !pod.deleting)?;
    let cordoned_at = pod.node.as_ref().and_then(|node| state.observed.cordons.get(node));
    let must_move =
        cordoned_at.is_some_and(|since| elapsed(*since, state.now) >= state.cluster().drain_timeout / 2);
    let is_needed = state.cluster().history.is_some() && state.drivers().next().is_some();
    let protected = is_needed && pod.is_running() && !must_move;
    let shown = if protected { WorkerState::Busy } else { WorkerState::Idle };
    (protected != pod.protected).then(|| Action::SetState {
        pod: pod.into(),
        state: shown,
        protected,
        evictable: None,
    })
}

/// Whether it serves, and why. `None` if the cluster has none.
pub fn condition(state: &ClusterState, stopped: Option<&Explanation>) -> Option<(bool, Explanation)> {
    state.cluster().gateway.as_ref()?;
    let starting = |why: &str| Reason::GatewayStarting.because(format!("the gateway's pod {why}"));
    let fault = match (pod(state).filter(|pod| !pod.deleting), &state.observed.gateway) {
        (Some(pod), Some(_)) => {
            let ui = state.cluster().ui_url().map(|url| format!("the UI is at {url}"));
            let update = is_outdated(state, pod).then(|| "the gateway is replaced once no call is in flight".to_owned());
            return Some((true, Reason::Running.because(Vec::from_iter(ui.into_iter().chain(update)).join("; "))));
        }
        (None, _) => stopped.cloned().unwrap_or_else(|| starting("is being made: if this lasts, see the events of its StatefulSet")),
        (Some(pod), None) => match &pod.container {
            ContainerState::Stuck(why) | ContainerState::Ended(why) => starting(&format!("cannot start: {why}")),
            ContainerState::Waiting => starting("is starting"),
            ContainerState::Running { .. } => Reason::GatewayUnreachable.because(format!(
                "the operator gets no answer from port {GATEWAY_PORT} of the gateway's pod, so no Connect server wakes or \
                 sleeps: check its log and the NetworkPolicies"
            )),
        },
    };
    Some((false, fault))
}

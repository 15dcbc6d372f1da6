//! The archive's objects, and Spark's history server, which runs only while someone looks at a finished application.

mod census;
mod objects;

use jiff::Timestamp;
use tidepool_api::names::{ARCHIVE_SUFFIX, HISTORY_SUFFIX};
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_wire::runs::Health;

pub use self::census::CensusTaker;
pub use self::objects::{BUCKET_MARKER, CLAIM, event_log, pod};
use super::action::Action;
use super::children::Child;
use super::connect::refusal;
use super::converge::ChildPlan;
use super::state::ClusterState;
use crate::runtime::backoff::Failure;
use crate::runtime::child::Kind;
use crate::runtime::writer::Outcome;

const ARCHIVE_SERVICE: Child = Child { kind: Kind::Service, suffix: ARCHIVE_SUFFIX, build: objects::service };
pub const SERVER_SERVICE: Child =
    Child { kind: Kind::Service, suffix: HISTORY_SUFFIX, build: objects::service };

#[derive(Clone, Debug, Default)]
pub struct HistoryServer {
    refused: Option<Failure>,
}

fn server<'a>(state: &ClusterState<'a>) -> Option<&'a PodView> {
    state.own_pods(Role::History).next()
}

fn health<'a>(state: &ClusterState<'a>) -> Option<&'a Health> {
    state.observed.gateway.as_ref()?.archive.as_ref()
}

/// The claim and the bucket's marker are never removed.
pub fn plan(children: &mut ChildPlan) {
    children.converge(ARCHIVE_SERVICE);
    children.converge(SERVER_SERVICE);
    for kept in [CLAIM, BUCKET_MARKER] {
        children.converge_if_wanted(kept);
    }
}

impl HistoryServer {
    /// It holds nothing, so it goes whenever it is not wanted as it is.
    pub fn plan(&self, state: &ClusterState, now: Timestamp) -> Option<Action> {
        let history = state.cluster().history.as_ref().filter(|_| !state.cluster().stopping());
        let is_viewed = health(state).map(|health| health.is_viewed);
        let Some(pod) = server(state) else {
            let may_try = self.refused.as_ref().is_none_or(|refused| !refused.is_waiting(now));
            return (history.is_some() && is_viewed == Some(true) && may_try)
                .then_some(Action::CreateServer(Role::History));
        };
        let stays = history.is_some_and(|history| history.revision == pod.revision)
            && pod.image_and_auth.as_ref() == Some(&state.image_and_auth)
            && is_viewed != Some(false);
        if state.is_lost(pod) {
            Some(Action::ForceDelete { pod: pod.into() })
        } else {
            (!stays && !pod.deleting)
                .then(|| Action::DeleteServer { pod: pod.into(), resource_version: None })
        }
    }

    pub fn learn(&mut self, outcome: &Outcome, now: Timestamp) {
        self.refused = refusal(self.refused.take(), "history", outcome, now);
    }

    /// Whether runs are kept and can be read, and why. `None` if the cluster keeps none.
    pub fn condition(
        &self,
        state: &ClusterState,
        stopped: Option<&Explanation>,
    ) -> Option<(bool, Explanation)> {
        state.cluster().history.as_ref()?;
        let pod = server(state).filter(|pod| !pod.deleting);
        let why = match (health(state), pod.map(|pod| &pod.container), &self.refused) {
            (Some(Health { fault: Some(fault), .. }), ..) => Reason::ArchiveFailed.because(format!("nothing more is kept: {fault}")),
            (None | Some(Health { is_open: false, .. }), ..) => stopped.cloned().unwrap_or_else(|| {
                Reason::GatewayStarting.because("the archive opens in the gateway's pod: see the condition Gateway")
            }),
            (_, Some(ContainerState::Stuck(why) | ContainerState::Ended(why)), _) => Reason::ServerFailed
                .because(format!("runs are kept, but the history server cannot start, so see spec.history.podTemplate: {why}")),
            (Some(Health { is_viewed: true, .. }), None, Some(refused)) => refused.why.clone(),
            (_, None, _) => return Some((true, Reason::Asleep.because(""))),
            (_, Some(_), _) => return Some((true, Reason::Awake.because(""))),
        };
        Some((false, why))
    }
}

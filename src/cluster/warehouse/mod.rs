//! The warehouse's claims, and its metastore, which runs only while it is used.
//!
//! ```text
//! a driver asks the gateway ─▶ pod <name>-metastore ─▶ the gateway gives its address ─▶ the driver calls it
//! no client for idleTimeout ─▶ the metastore ends by itself ─▶ its pod is deleted
//! ```
//!
//! It also starts once after each change, so that the status tells of a wrong password before any job does.

mod objects;
mod pod;
mod status;

use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::cluster::{Database, OwnMetastore};
use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_common::time::elapsed;

pub use self::objects::has_unshared_claim;
use self::objects::{DATABASE_CLAIM, POLICY, SERVICE, TABLES_CLAIM};
pub use self::pod::{JAR, JAR_KEY, give_key, pod};
use super::action::Action;
use super::connect::refusal;
use super::converge::ChildPlan;
use super::state::ClusterState;
use crate::runtime::backoff::Failure;
use crate::runtime::writer::Outcome;

/// For so long after a metastore has failed, drivers are given the reason and start no other.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(15);
/// With no driver waiting, one that has failed is tried again after this, in case its database is back.
const RECHECK_PERIOD: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default)]
pub struct Metastore {
    check: Check,
    /// When its pod was first seen to have failed.
    failed_at: Option<Timestamp>,
    refused: Option<Failure>,
}

/// Whether the metastore has been seen to work.
#[derive(Clone, Debug, Default, PartialEq)]
enum Check {
    /// This leader has yet to read that from the status.
    #[default]
    Unknown,
    Due,
    Passed {
        revision: String,
    },
}

fn own<'a>(state: &ClusterState<'a>) -> Option<&'a OwnMetastore> {
    state.cluster().own_metastore()
}

fn server<'a>(state: &ClusterState<'a>) -> Option<&'a PodView> {
    state.own_pods(Role::Metastore).next()
}

fn is_wanted(state: &ClusterState) -> bool {
    state.observed.gateway.as_ref().is_some_and(|report| report.wants_metastore)
}

/// Drivers keep their metastore while a suspended cluster drains.
fn is_off(state: &ClusterState) -> bool {
    own(state).is_none() || (state.cluster().stopping() && state.master.is_none())
}

fn is_current(state: &ClusterState, pod: &PodView) -> bool {
    pod.revision == pod::revision(state.cluster())
        && pod.image_and_auth.as_ref() == Some(&state.image_and_auth)
}

impl Metastore {
    pub fn observe(&mut self, state: &ClusterState) {
        let pod = server(state).filter(|pod| !pod.deleting);
        if pod.is_some_and(|pod| pod.failure.is_some()) {
            self.failed_at.get_or_insert(state.now);
            self.check = Check::Due;
            return;
        }
        self.failed_at = None;
        if let Some(pod) = pod.filter(|pod| pod.is_ready()) {
            self.check = Check::Passed { revision: pod.revision.clone() };
        }
    }

    fn needs_check(&self, state: &ClusterState) -> bool {
        match &self.check {
            _ if state.cluster().stopping() => false,
            Check::Unknown => false,
            Check::Due => true,
            Check::Passed { revision } => *revision != pod::revision(state.cluster()),
        }
    }

    /// The claims are never removed.
    pub fn plan(&self, state: &ClusterState, children: &mut ChildPlan, now: Timestamp) {
        children.converge(SERVICE);
        children.converge(POLICY);
        children.converge_if_wanted(TABLES_CLAIM);
        let is_implied =
            matches!(own(state).map(|own| &own.database), Some(Database::Embedded { is_implied: true, .. }));
        if !is_implied || state.child(DATABASE_CLAIM).is_none() {
            children.converge_if_wanted(DATABASE_CLAIM);
        }
        let is_guarded = children.missing(&[POLICY, TABLES_CLAIM, DATABASE_CLAIM]).is_empty()
            && super::access::has_client_config(state);
        children.actions.extend(self.plan_pod(state, is_guarded, now));
    }

    pub fn plan_pod(&self, state: &ClusterState, is_guarded: bool, now: Timestamp) -> Option<Action> {
        let Some(pod) = server(state) else {
            let may_try = is_guarded
                && state.desired.adaptation.is_some()
                && self.refused.as_ref().is_none_or(|refused| !refused.is_waiting(now));
            let starts = !is_off(state) && may_try && (is_wanted(state) || self.needs_check(state));
            return starts.then_some(Action::CreateServer(Role::Metastore));
        };
        // The lock on an embedded database keeps the next one off it, if this one is only cut off.
        if state.is_lost(pod) {
            return Some(Action::ForceDelete { pod: pod.into() });
        }
        let goes = match self.failed_at {
            _ if is_off(state) || !is_current(state, pod) => true,
            Some(at) => elapsed(at, now) >= if is_wanted(state) { FAILURE_COOLDOWN } else { RECHECK_PERIOD },
            None => matches!(pod.container, ContainerState::Ended(_)),
        };
        (goes && !pod.deleting).then(|| Action::DeleteServer { pod: pod.into(), resource_version: None })
    }

    pub fn learn(&mut self, outcome: &Outcome, now: Timestamp) {
        self.refused = refusal(self.refused.take(), "metastore", outcome, now);
    }
}

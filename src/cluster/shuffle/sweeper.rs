//! Removes the files of applications that have ended. Spark does that itself only if the driver ends in good order.
//!
//! The operator mounts no volume and has no job's credentials, so a pod like a driver's does it. Each sweep takes what
//! all earlier applications have left too, which makes up for one that has failed or that a new leader knew nothing of.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use tidepool_api::application::ValidApplication;
use tidepool_api::field::Invalid;
use tidepool_api::names::{self, SWEEPER_SUFFIX};
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_common::time::elapsed;
use tidepool_launcher::plan::SWEEPER_CLASS;

use super::folder;
use crate::cluster::action::Action;
use crate::cluster::connect::refusal;
use crate::cluster::desired::BuildContext;
use crate::cluster::drivers;
use crate::cluster::state::ClusterState;
use crate::runtime::backoff::Failure;
use crate::runtime::writer::Outcome;
use crate::spark::application::{Page, State};

/// A pod that has failed stays this long, so that its log does. One that has not finished by then is given up.
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
const HEAP_MIB: u32 = 256;

#[derive(Clone, Debug, Default)]
pub struct Sweeper {
    /// The live applications that have lost an executor, and so may have files on the shared path.
    movers: BTreeSet<String>,
    /// The newest of those that have ended since the last sweep.
    due: Option<String>,
    refused: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    newest_ended: String,
    running: Vec<String>,
}

fn pod<'a>(state: &ClusterState<'a>) -> Option<&'a PodView> {
    state.own_pods(Role::Sweeper).next()
}

impl Sweeper {
    pub fn observe(&mut self, state: &ClusterState) {
        if folder(state.cluster()).is_none() {
            *self = Self::default();
            return;
        }
        let Some(snapshot) = state.snapshot() else { return };
        let is_live =
            |id: &String| snapshot.master.applications.iter().any(|application| application.id == *id);
        let ended = self.movers.extract_if(.., |id| !is_live(id)).max();
        self.due = self.due.take().max(ended);
        let has_lost_executor =
            |page: &Page| page.executors.iter().any(|executor| executor.state != State::Granted);
        let movers = state.applications().filter(|(id, page)| is_live(id) && has_lost_executor(page));
        self.movers.extend(movers.map(|(id, _)| id.clone()));
    }

    /// Whether it still needs the master's list of applications.
    pub fn has_work(&self, state: &ClusterState) -> bool {
        self.due.is_some() && self.refused.is_none() && pod(state).is_none()
    }

    pub fn plan(&self, state: &ClusterState, now: Timestamp) -> Option<Action> {
        let Some(pod) = pod(state) else {
            let may_try = self.refused.as_ref().is_none_or(|refused| !refused.is_waiting(now));
            let newest_ended = self.due.clone().filter(|_| may_try && state.is_fresh(now))?;
            let running =
                state.snapshot()?.master.applications.iter().map(|application| application.id.clone());
            return Some(Action::Sweep(Sweep { newest_ended, running: running.collect() }));
        };
        if state.is_lost(pod) {
            return Some(Action::ForceDelete { pod: pod.into() });
        }
        let has_ended = matches!(pod.container, ContainerState::Ended(_));
        let is_done = has_ended && (pod.failure.is_none() || self.due.is_some());
        let goes = is_done || elapsed(pod.created, now) >= LONGEST_LIFE;
        (goes && !pod.deleting).then(|| Action::DeleteServer { pod: pod.into(), resource_version: None })
    }

    /// Why the files of ended applications pile up, if they do.
    pub fn warning(&self, state: &ClusterState) -> Option<String> {
        let why = match pod(state) {
            Some(pod) => pod.failure.as_ref().map(|_| format!("the log of pod {} says why", pod.name)),
            None => self.refused.as_ref().map(|refused| refused.why.message.clone()),
        };
        why.map(|why| {
            format!("the shuffle files of ended applications cannot be removed from the shared path: {why}")
        })
    }

    pub fn learn(&mut self, sweep: &Sweep, outcome: &Outcome, now: Timestamp) {
        self.refused = refusal(self.refused.take(), SWEEPER_SUFFIX, outcome, now);
        if *outcome == Outcome::Done {
            self.due.take_if(|due| *due == sweep.newest_ended);
        }
    }
}

impl Sweep {
    /// It is a Spark application that makes no context, and so has the Cluster's packages and Hadoop's settings.
    pub fn pod(&self, context: &BuildContext) -> Result<Option<Pod>, Invalid> {
        let Some(folder) = folder(context.cluster) else { return Ok(None) };
        let cluster = &ValidCluster { agent: false, history: None, ..context.cluster.clone() };
        let name = names::child(&cluster.name, SWEEPER_SUFFIX);
        let program = ValidApplication {
            name: name.clone(),
            main: "spark-internal".into(),
            main_class: Some(SWEEPER_CLASS.into()),
            arguments: [folder, self.newest_ended.clone()].into_iter().chain(self.running.clone()).collect(),
            cores: 1,
            memory_mib: HEAP_MIB,
            ..ValidApplication::default()
        };
        let mut pod =
            drivers::begin(&BuildContext { cluster, ..*context }, &program, Role::Sweeper, name.clone(), "");
        context.adopt_server(&mut pod, &name);
        pod.request("100m", 2 * HEAP_MIB);
        pod.into_pod(&cluster.job_template, "spec.podTemplate").map(Some)
    }
}

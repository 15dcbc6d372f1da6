//! What a schedule makes of each of its runs.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tidepool_api::application::{Application, ApplicationStatus, Phase};
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{ContainerState, PodView};
use tidepool_common::time::elapsed;

use crate::application::run::set_phase;
use crate::runtime::clock::whole_seconds;

/// A driver may need this long for a new node and its image, so only after that is it taken to be unable to start.
const START_TIMEOUT: Duration = Duration::from_secs(600);

/// A run that waits for one of these waits for a person. With any other reason it waits for its turn, and a new run
/// would only lose its place in the line.
const NEEDS_A_PERSON: &[Reason] = &[
    Reason::InvalidSpec,
    Reason::ClusterMissing,
    Reason::ConfigMapMissing,
    Reason::CreateRefused,
    Reason::NameTaken,
    Reason::ExecutorTooLarge,
    Reason::DriverTooLarge,
];

#[derive(Debug)]
pub struct RunView {
    pub object: Application,
    pub status: ApplicationStatus,
    /// The pod of the attempt after the last that ended, which may not exist yet.
    pub pod_name: String,
    pub pod: Option<Arc<PodView>>,
}

/// How far a run that has not ended has got with its current attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// It may be running, or is about to, or a person has taken charge of the run. The run is left alone.
    MayRun,
    /// It does not run, and waits for its turn or for a node.
    Waits,
    /// It does not run, and will not without help.
    CannotStart,
}

impl RunView {
    pub fn name(&self) -> String {
        self.object.name_any()
    }

    pub fn end_time(&self) -> Option<Timestamp> {
        self.status.end_time.as_ref().map(|time| time.0)
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.status.reason == reason.name()
    }

    pub fn driver(&self, now: Timestamp) -> Driver {
        if self.object.spec.suspend || self.object.metadata.deletion_timestamp.is_some() {
            return Driver::MayRun;
        }
        let status_names_pod = self.status.driver_pod == self.pod_name;
        let Some(pod) = &self.pod else {
            return if status_names_pod {
                // The pod has vanished, and the run's own task has yet to say so.
                Driver::MayRun
            } else if NEEDS_A_PERSON.iter().any(|reason| self.has_reason(*reason)) {
                Driver::CannotStart
            } else {
                Driver::Waits
            };
        };
        // Spark may know of a driver whose kubelet is cut off, and has not reported its start.
        let has_registered = status_names_pod && !self.status.app_id.is_empty();
        if pod.deleting || has_registered {
            return Driver::MayRun;
        }
        let is_overdue = elapsed(pod.created, now) >= START_TIMEOUT;
        match pod.container {
            ContainerState::Stuck(_) | ContainerState::Waiting if is_overdue => Driver::CannotStart,
            ContainerState::Stuck(_) => Driver::Waits,
            _ => Driver::MayRun,
        }
    }

    /// A pod that went before its driver started does not count.
    pub fn is_first_attempt(&self) -> bool {
        self.status.ended_attempts == 0 || (self.status.start_time.is_none() && self.status.failures == 0)
    }

    /// Whether it is on its first attempt, and that driver's container has not been seen to start.
    pub fn is_yet_to_start(&self) -> bool {
        let has_started =
            |pod: &PodView| !matches!(pod.container, ContainerState::Waiting | ContainerState::Stuck(_));
        self.is_first_attempt() && !self.pod.as_deref().is_some_and(has_started)
    }

    /// Whether its next attempt could have begun long ago.
    pub fn is_retry_overdue(&self, now: Timestamp) -> bool {
        self.status.retry_time.as_ref().is_some_and(|time| elapsed(time.0, now) >= START_TIMEOUT)
    }

    /// Its phase, with its reason and message if it has them.
    pub fn describe(&self) -> String {
        let ApplicationStatus { phase, reason, message, .. } = &self.status;
        if reason.is_empty() { phase.to_string() } else { format!("{phase} ({reason}: {message})") }
    }

    /// Its status once its schedule has ended it.
    pub fn ended_with(&self, why: Explanation, now: Timestamp) -> ApplicationStatus {
        let mut status = self.status.clone();
        status.observed_generation = self.object.metadata.generation.unwrap_or_default();
        status.end_time = Some(Time(whole_seconds(now)));
        status.retry_time = None;
        set_phase(&mut status, Phase::Failed, Some(why), now);
        status
    }
}

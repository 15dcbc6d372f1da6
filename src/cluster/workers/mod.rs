//! The workers: what each is doing, and which start and stop.

mod logs;
mod pod;
mod queue;
mod shuffle;
mod start;
mod starts;
mod status;
mod stop;
mod tracker;

use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::names;
use tidepool_api::reason::WorkerState;
use tidepool_api::valid::{ImageAndAuth, ValidCluster};
use tidepool_client::pods::{ContainerState, PodView};
use tidepool_scaling::allocator::Grant;

pub use self::logs::want_kept_logs;
pub use self::pod::{LATE_START_HOLD, granted_pod, name, pod};
pub use self::queue::charges;
pub use self::start::start;
pub use self::starts::Starts;
pub use self::status::{counts, finishing, limit, updating};
pub use self::tracker::WorkerTracker;
use super::action::Action;
use super::revision::RevisionId;
use super::state::ClusterState;
use crate::spark::master::{self, WorkerStatus};

pub struct Worker<'a> {
    pub pod: &'a PodView,
    /// The revision that it counts as. `None` if its group was removed, and no revision of that is kept.
    pub revision: Option<RevisionId>,
    pub state: WorkerState,
    /// The master's entry for it.
    pub listed: Option<&'a master::Worker>,
    pub outdated: bool,
    /// A person, or a node autoscaler, wants it off its node.
    pub drain: bool,
    pub quiet_since: Option<Timestamp>,
    /// How long it took to register, in the round that first sees it so.
    pub startup: Option<Duration>,
    /// In the round that first sees it ended.
    pub just_ended: bool,
    /// Work was on it when it was fenced.
    pub fenced_busy: bool,
    /// Fenced, and shown by the second look to hold nothing.
    pub clear: bool,
    /// Empty by its own word, and still waiting for a master that has gone.
    pub orphaned: bool,
    /// It has the only copy of the logs of a job that failed a short time ago.
    pub has_failed_jobs_logs: bool,
}

impl Worker<'_> {
    /// Neither fenced nor on its way out.
    pub fn takes_slot(&self) -> bool {
        !matches!(self.state, WorkerState::Draining | WorkerState::Ended | WorkerState::Terminating)
    }

    pub fn is_starting(&self) -> bool {
        self.state <= WorkerState::Starting
    }

    /// Fenced, and still at work.
    pub fn is_finishing(&self) -> bool {
        self.fenced_busy && !self.clear
    }

    /// Its state for people. To every decision, a worker that only keeps logs is an idle one.
    pub fn shown_state(&self) -> WorkerState {
        if self.state == WorkerState::Idle && self.has_failed_jobs_logs {
            WorkerState::KeepsLogs
        } else {
            self.state
        }
    }

    pub fn standing(&self) -> Option<WorkerStatus> {
        self.listed.map(|listed| listed.state)
    }

    /// Whether an eviction could cost anything. A starting worker may have work before we hear of it.
    pub fn needs_protection(&self) -> bool {
        !self.clear && !matches!(self.state, WorkerState::Idle | WorkerState::Stuck)
    }
}

/// Marks the workers that were started from another revision than their group's, or with another image or secret.
pub fn mark_outdated(workers: &mut [Worker], cluster: &ValidCluster, image_and_auth: &ImageAndAuth) {
    for worker in workers {
        let revision = worker.revision.map(|revision| &cluster.groups[revision].revision);
        worker.outdated = revision != Some(&worker.pod.revision)
            || worker.pod.image_and_auth.as_ref() != Some(image_and_auth);
    }
}

/// What becomes of the workers that exist.
pub fn plan(state: &ClusterState, grant: &Grant, tracker: &WorkerTracker, now: Timestamp) -> Vec<Action> {
    let mut actions = stop::plan(state, grant, now);
    let is_stopped = |worker: &Worker| {
        let stops = |action: &Action| matches!(action, Action::Delete { pod, .. } | Action::ForceDelete { pod } | Action::Fence { pod, .. } if pod.uid == worker.pod.uid);
        worker.pod.deleting || actions.iter().any(stops)
    };
    let label = |worker| label(state, worker).filter(|_| !tracker.has_just_lost_sight(now));
    let records = state.workers.iter().filter_map(|worker| {
        label(worker).or_else(|| queue::take_on(state, grant, worker)).filter(|_| !is_stopped(worker))
    });
    let records: Vec<_> = records.collect();
    actions.extend(records);
    actions
}

fn label(state: &ClusterState, worker: &Worker) -> Option<Action> {
    let pod = worker.pod;
    let protected = worker.needs_protection();
    // Every pod is unbound for a moment, which is not worth a write.
    let just_created = worker.state == WorkerState::Pending && pod.container == ContainerState::Waiting;
    let is_ours = |_: &bool| {
        worker
            .revision
            .is_none_or(|revision| !state.cluster().groups[revision].template.annotates(names::SAFE_TO_EVICT))
    };
    let evictable = Some(!protected).filter(|_| pod.evictable == Some(protected)).filter(is_ours);
    let differs =
        pod.state != Some(worker.shown_state()) || pod.protected != protected || evictable.is_some();
    (differs && !just_created).then(|| Action::SetState {
        pod: pod.into(),
        state: worker.shown_state(),
        protected,
        evictable,
    })
}

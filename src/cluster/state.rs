//! The facts of a round, and what follows from them and from earlier rounds. Every feature decides from this, and none
//! changes it.

use std::ops::Deref;

use tidepool_api::reason::WorkerState;
use tidepool_api::valid::ImageAndAuth;
use tidepool_client::pods::PodView;
use tidepool_common::time::elapsed;
use tidepool_scaling::allocator::Charge;

use super::facts::Facts;
use super::master::sleep::Sleep;
use super::revision::{GroupId, RevisionId};
use super::rollouts::Rollout;
use super::workers::{self, Worker};
use crate::spark::master::WorkerStatus;

pub struct ClusterState<'a> {
    pub facts: Facts<'a>,
    pub workers: Vec<Worker<'a>>,
    /// The image and secret that pods get now.
    pub image_and_auth: ImageAndAuth,
    pub rollouts: Vec<Rollout>,
    /// Why the spec's master does not start, if there is an earlier one to go back to.
    pub master_failure: Option<String>,
    pub sleep: Sleep,
}

impl<'a> Deref for ClusterState<'a> {
    type Target = Facts<'a>;

    fn deref(&self) -> &Facts<'a> {
        &self.facts
    }
}

impl<'a> ClusterState<'a> {
    pub fn workers_of(&self, revision: RevisionId) -> impl Iterator<Item = &Worker<'a>> {
        self.workers.iter().filter(move |worker| worker.revision == Some(revision))
    }

    /// How many of a revision's slots have a pod.
    pub fn filled(&self, revision: RevisionId) -> u32 {
        self.workers_of(revision).filter(|worker| worker.takes_slot()).count() as u32
    }

    /// How many of them have a worker that has registered.
    pub fn registered(&self, revision: RevisionId) -> u32 {
        self.workers_of(revision).filter(|worker| worker.takes_slot() && !worker.is_starting()).count() as u32
    }

    pub fn sum_over_revisions(&self, group: GroupId, count: impl Fn(&Self, RevisionId) -> u32) -> u32 {
        self.desired.revisions_of(group).map(|revision| count(self, revision)).sum()
    }

    pub fn rollout(&self, group: GroupId) -> Option<&Rollout> {
        self.rollouts.iter().find(|rollout| rollout.group == group)
    }

    /// The revision in which a group grows.
    pub fn active_revision(&self, group: GroupId) -> RevisionId {
        self.rollout(group)
            .filter(|rollout| rollout.failure.is_some())
            .map_or(group.current(), |rollout| rollout.fallback)
    }

    /// Whether it is a group's current revision and does not start, so that an earlier one is active in its place.
    pub fn is_rolled_back(&self, revision: RevisionId) -> bool {
        self.rollouts.iter().any(|rollout| rollout.group.current() == revision && rollout.failure.is_some())
    }

    /// The master, if workers and drivers may be sent to it. Its probe leaves time for workers to come back, so one that
    /// has slept, and has none, need only answer.
    pub fn serving_master(&self) -> Option<&'a PodView> {
        let has_woken = self.sleep.is_waking() && self.snapshot().is_some();
        self.master.filter(|pod| pod.is_ready() || (has_woken && !pod.deleting))
    }

    /// Workers that take a slot, and whose container runs.
    pub fn running(&self) -> u32 {
        self.workers.iter().filter(|worker| worker.takes_slot() && worker.pod.is_running()).count() as u32
    }

    pub fn charges(&self) -> Vec<Charge> {
        let workers = self.workers.iter().filter(|worker| worker.takes_slot()).map(|worker| worker.pod);
        workers::charges(workers.chain(self.drivers()))
    }

    /// Started for a fenced worker that is still there, and so not ours to withdraw.
    pub fn is_replacement(&self, worker: &Worker) -> bool {
        let fenced = |name: &String| {
            self.workers.iter().any(|w| w.state == WorkerState::Draining && w.pod.latest_fence() == *name)
        };
        worker.is_starting() && worker.pod.replaces.as_ref().is_some_and(fenced)
    }

    /// How many workers the master lists that match no pod of ours.
    pub fn strangers(&self) -> usize {
        let ours =
            self.workers.iter().filter(|worker| worker.standing() == Some(WorkerStatus::Alive)).count();
        self.snapshot().map_or(0, |snapshot| snapshot.master.alive().count().saturating_sub(ours))
    }

    pub fn is_overdue(&self, worker: &Worker) -> bool {
        let timeout = worker.revision.map(|revision| self.cluster().groups[revision].start_timeout);
        worker.is_starting() && elapsed(worker.pod.created, self.now) > timeout.unwrap_or_default()
    }
}

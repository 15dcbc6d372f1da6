//! How each group's workers have been starting, and whether it should try again now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{ContainerState, Fault, FaultKind};
use tidepool_common::backoff::Waits;
use tidepool_common::time::elapsed;
use tidepool_scaling::allocator::{Grant, Limit};
use tidepool_scaling::autoscaler::packing::ExecutorRequest;

use super::Worker;
use crate::cluster::action::NewWorker;
use crate::cluster::planner::regroup;
use crate::cluster::revision::RevisionId;
use crate::cluster::state::ClusterState;
use crate::runtime::backoff::{Failure, RETRY};
use crate::runtime::clock::after;
use crate::runtime::writer::Outcome;

/// For a group with nothing to fall through to. A node autoscaler needs its Pending pods back.
const LAST_RESORT: Waits = (Duration::from_secs(5), Duration::from_secs(60));
/// A watch that is further behind than this has been found silent.
const WATCH_LAG: Duration = Duration::from_secs(45);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1800);

#[derive(Clone, Debug, Default)]
pub struct Starts {
    /// By name, in the order of the spec.
    groups: Vec<(String, GroupStarts)>,
    /// Pod names that turned out to be someone else's.
    taken: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
struct GroupStarts {
    /// Pods are refused, or end before they register.
    failure: Option<Failure>,
    /// That failure is for lack of room, in a quota or on a node.
    lacks_room: bool,
    /// Since when the allocator has had no room for it.
    crowded_since: Option<Timestamp>,
    /// It failed to start a worker in time, and is passed over.
    backoff: Option<Failure>,
    /// Names whose creation failed, which may mean only that its reply was lost, and when.
    unconfirmed: BTreeMap<String, Timestamp>,
}

impl GroupStarts {
    fn fail(&mut self, why: Explanation, kind: FaultKind, now: Timestamp) {
        if self.failure.as_ref().is_some_and(|failure| failure.is_waiting(now)) {
            return;
        }
        self.lacks_room = kind == FaultKind::NoRoom;
        self.failure = Some(Failure::again(self.failure.take(), why, now, RETRY));
    }

    fn backs_off(&self, now: Timestamp) -> bool {
        self.backoff.as_ref().is_some_and(|backoff| backoff.is_waiting(now))
    }
}

impl Starts {
    pub fn follow(&mut self, cluster: &ValidCluster) {
        regroup(&mut self.groups, cluster);
        for (_, kept) in &mut self.groups {
            kept.failure = None;
            kept.crowded_since = None;
            kept.backoff = None;
        }
    }

    /// Takes note of the workers that have just appeared, registered or ended.
    pub fn observe(&mut self, workers: &[Worker], now: Timestamp) {
        for (worker, revision) in workers.iter().filter_map(|worker| Some((worker, worker.revision?))) {
            let (name, kept) = &mut self.groups[revision];
            kept.unconfirmed.remove(&worker.pod.name);
            if worker.startup.is_some() {
                kept.backoff.take_if(|backoff| !backoff.is_waiting(now));
                kept.failure.take_if(|failure| failure.why.reason == Reason::WorkersFailing);
            }
            if let ContainerState::Ended(why) = &worker.pod.container
                && worker.just_ended
                && !worker.pod.has_registered()
            {
                let message = format!("group {name}: a worker ended before it registered ({why})");
                kept.fail(Reason::WorkersFailing.because(message), why.kind, now);
            }
        }
    }

    /// Sets a group aside when it has failed for `startTimeout` to produce a worker.
    pub fn back_off_overdue<'r>(
        &mut self,
        state: &ClusterState,
        unmet: impl Iterator<Item = &'r ExecutorRequest> + Clone,
    ) {
        let groups = &state.cluster().groups;
        let now = state.now;
        for ((group, (_, kept)), revision) in groups.iter().zip(&mut self.groups).zip(RevisionId::all()) {
            let rooms = &state.desired.rooms;
            let place = state.desired.counted_with(revision);
            let later = || state.desired.revisions().filter(|later| *later > place && groups[*later].max > 0);
            let last = later().next().is_none();
            let fits_no_later = |request: &ExecutorRequest| {
                request.fits(&rooms[revision]) && !later().any(|later| request.fits(&rooms[later]))
            };
            let last_resort = last || unmet.clone().any(fits_no_later);
            if let Some(backoff) = kept.backoff.as_mut().filter(|_| last_resort) {
                backoff.retry_at = backoff.retry_at.min(after(now, LAST_RESORT.1));
            }
            let too_long = |since: &Timestamp| !last && elapsed(*since, now) > group.start_timeout;
            let overdue =
                state.workers_of(revision).find(|worker| !worker.outdated && state.is_overdue(worker));
            let why = match (overdue.map(|worker| &worker.pod.container), &kept.failure) {
                _ if kept.backs_off(now) => continue,
                (Some(ContainerState::Stuck(fault)), _) => &fault.message,
                // Such a worker is not ours to stop, so setting the only group left aside would block it for good.
                (Some(ContainerState::Running { .. }), _) if last => continue,
                (Some(ContainerState::Running { .. }), _) => "it runs, but the master does not list it",
                (Some(_), _) => "its container did not start",
                (None, Some(failure)) if too_long(&failure.since) => &failure.why.message,
                _ if kept.crowded_since.as_ref().is_some_and(too_long) => "no node had room",
                _ => continue,
            };
            let message =
                format!("group {} backs off: a worker did not start within startTimeout: {why}", group.name);
            let waits = if last_resort {
                LAST_RESORT
            } else {
                (group.start_timeout, LONGEST_BACKOFF.max(group.start_timeout))
            };
            kept.backoff =
                Some(Failure::again(kept.backoff.take(), Reason::StartTimeout.because(message), now, waits));
            kept.failure = None;
            kept.crowded_since = None;
        }
    }

    /// Forgets the failures that no longer matter, and notes which groups have less than they `need`.
    pub fn note_grant(
        &mut self,
        state: &ClusterState,
        grant: &Grant,
        needs: impl Iterator<Item = u32>,
        now: Timestamp,
    ) {
        // A later group helps where nodes are short, but not where the queue is.
        let nodes_are_short = grant.limit.as_ref().and_then(Limit::crowded_group).is_some();
        for ((((_, kept), granted), need), revision) in
            self.groups.iter_mut().zip(&grant.groups).zip(needs).zip(RevisionId::all())
        {
            kept.failure.take_if(|failure| {
                let was_refused = failure.why.reason == Reason::CreateRefused;
                let has = if was_refused { state.filled(revision) } else { state.registered(revision) };
                has >= granted.slots && !failure.is_waiting(now)
            });
            let crowded = nodes_are_short && granted.slots < need && !kept.backs_off(now);
            kept.crowded_since = crowded.then(|| kept.crowded_since.unwrap_or(now));
        }
    }

    pub fn learn(&mut self, worker: &NewWorker, outcome: &Outcome, now: Timestamp) {
        let (group, kept) = &mut self.groups[worker.revision];
        kept.unconfirmed.remove(&worker.name);
        match outcome {
            Outcome::Done => {
                kept.failure.take_if(|failure| {
                    failure.why.reason == Reason::CreateRefused && !failure.is_waiting(now)
                });
            }
            Outcome::Outdated => {}
            Outcome::NameTaken => drop(self.taken.insert(worker.name.clone())),
            Outcome::Failed(error) => {
                if worker.replaces.is_none() {
                    kept.unconfirmed.insert(worker.name.clone(), now);
                }
                let fault = Fault::new(None, error.clone());
                kept.fail(Reason::CreateRefused.because(format!("group {group}: {fault}")), fault.kind, now);
            }
        }
    }

    pub fn backs_off(&self, revision: RevisionId, now: Timestamp) -> bool {
        self.groups[revision].1.backs_off(now)
    }

    pub(super) fn may_create(&self, revision: RevisionId, now: Timestamp) -> bool {
        let kept = &self.groups[revision].1;
        !kept.backs_off(now) && !kept.failure.as_ref().is_some_and(|failure| failure.is_waiting(now))
    }

    pub(super) fn unconfirmed(&self, revision: RevisionId) -> &BTreeMap<String, Timestamp> {
        &self.groups[revision].1.unconfirmed
    }

    /// Those of them that may exist although the cache does not have them, and so count against the queue.
    pub fn in_doubt(&self, revision: RevisionId, now: Timestamp) -> impl Iterator<Item = &String> {
        self.unconfirmed(revision)
            .iter()
            .filter(move |(_, at)| elapsed(**at, now) < WATCH_LAG)
            .map(|(name, _)| name)
    }

    pub(super) fn is_taken(&self, name: &str) -> bool {
        self.taken.contains(name)
    }

    /// Whether some group's pods are refused, or end before they register.
    pub fn is_failing(&self) -> bool {
        self.groups.iter().any(|(_, kept)| kept.failure.is_some())
    }

    pub fn failure_of(&self, revision: RevisionId) -> Option<&Explanation> {
        self.groups[revision].1.failure.as_ref().map(|failure| &failure.why)
    }

    /// The same, unless the failure is only for lack of room.
    pub fn fault_of(&self, revision: RevisionId) -> Option<&Explanation> {
        self.failure_of(revision).filter(|_| !self.groups[revision].1.lacks_room)
    }

    pub(super) fn backoff_of(&self, revision: RevisionId, now: Timestamp) -> Option<&Explanation> {
        self.groups[revision]
            .1
            .backoff
            .as_ref()
            .filter(|backoff| backoff.is_waiting(now))
            .map(|backoff| &backoff.why)
    }
}

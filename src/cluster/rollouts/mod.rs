//! An edit never strands a job. A group's earlier revision stays until the new one has run and no application needs
//! the old, and a master whose new revision does not start goes back to the last that did.
//!
//! ```text
//! a pod registers ─▶ its revision is recorded on the Cluster ─▶ after an edit, that is a further group, under the same max
//! ```

mod record;
mod share;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::Reason;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{ContainerState, FaultKind, PodView};
use tidepool_common::time::elapsed;
use tidepool_scaling::allocator::{Grant, Limit};

pub use self::record::ProvenRevision;
pub use self::share::{keep_to_max, share};
pub use self::status::{failing, waiting};
use super::action::Action;
use super::facts::Facts;
use super::master::{self, ClaimRecord};
use super::revision::{GroupId, RevisionId};
use super::state::ClusterState;
use super::workers::{Starts, Worker};
use crate::runtime::backoff::{Failure, RETRY};
use crate::runtime::writer::Outcome;

/// A pod that cannot mount a volume says so only in events.
const SLOW_WORKER: Duration = Duration::from_secs(45);
/// Going back is final for a master, so it gets longer.
const SLOW_MASTER: Duration = Duration::from_secs(120);
/// A driver that read the client settings just before an edit has shown up by then.
const GRACE: Duration = Duration::from_secs(90);

/// A group whose new revision has yet to run, and which has an earlier one that did.
#[derive(Clone, Debug, Default)]
pub struct Rollout {
    pub group: GroupId,
    pub fallback: RevisionId,
    /// Why the new revision does not start. The earlier one then serves in its place.
    pub failure: Option<String>,
    /// The new one lacks only room, which an idle worker of the earlier one can give it.
    pub lacks_room: bool,
    /// Since when it has wanted a worker.
    since: Option<Timestamp>,
    has_no_slot: bool,
}

/// Which applications fit no group of the spec, but an earlier revision.
#[derive(Clone, Debug, Default)]
pub struct RevisionsInUse {
    /// The revision, and the ID of an application or a queued driver.
    pub known: Vec<(RevisionId, String)>,
    /// There is no other.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rollouts {
    /// The generation of the spec, and the master's revision, which a restart changes too.
    following: (i64, String),
    rollouts: Vec<Rollout>,
    master_failure: Option<String>,
    is_claim_given_up: bool,
    /// By group and revision, since when a record has been of no use.
    unused: BTreeMap<(String, String), Timestamp>,
    failure: Option<Failure>,
}

impl Rollouts {
    /// Works out how the new revisions are doing.
    pub fn observe(&mut self, facts: &Facts, workers: &[Worker], starts: &Starts) {
        let desired = facts.desired;
        let cluster = facts.cluster();
        if (self.following.0, &self.following.1) != (cluster.generation, &cluster.master.revision) {
            *self =
                Self { following: (cluster.generation, cluster.master.revision.clone()), ..Self::default() };
        }
        let before = std::mem::take(&mut self.rollouts);
        for group in desired.groups().filter(|group| !has_run(cluster, workers, *group)) {
            let Some(fallback) = desired.fallback(group) else { continue };
            let rollout = before.iter().find(|rollout| rollout.group == group).cloned().unwrap_or_default();
            self.rollouts.push(assess(Rollout { group, fallback, ..rollout }, facts, workers, starts));
        }
        // The default claim may have been all that kept the new master from starting.
        let is_claim_given_up = master::claim::stored(facts).is_some_and(ClaimRecord::is_given_up);
        if is_claim_given_up && !self.is_claim_given_up {
            self.master_failure = None;
        }
        self.is_claim_given_up = is_claim_given_up;
        let failure = self.master_failure.take().or_else(|| master_fault(facts));
        self.master_failure = failure.filter(|_| desired.former_master.is_some());
    }

    pub fn rollouts(&self) -> &[Rollout] {
        &self.rollouts
    }

    pub fn master_failure(&self) -> Option<&String> {
        self.master_failure.as_ref()
    }

    /// Takes note of the rollouts that `want` a worker, and of what they were granted.
    pub fn note_grant(&mut self, state: &ClusterState, want: impl Fn(RevisionId) -> bool, grant: &Grant) {
        let is_full = matches!(
            grant.limit,
            Some(Limit::QueueLimit { .. } | Limit::FairShare { .. } | Limit::NoRoom { .. })
        );
        for rollout in &mut self.rollouts {
            let waits = want(rollout.group.current()) && state.snapshot().is_some();
            rollout.since = waits.then(|| rollout.since.unwrap_or(state.now));
            rollout.has_no_slot = waits
                && is_full
                && grant.groups.get(rollout.group.index()).is_some_and(|granted| granted.slots == 0);
        }
    }

    /// Records the revisions that have just run, and drops those that are of no more use.
    pub fn plan(&mut self, state: &ClusterState, in_use: &RevisionsInUse) -> Option<Action> {
        let desired = state.desired;
        let now = state.now;
        let master_runs = state.snapshot().is_some()
            && state
                .master
                .is_some_and(|pod| pod.is_ready() && pod.revision == state.cluster().master.revision);
        let is_proven = |(at, record): &(usize, &ProvenRevision)| {
            let has_run = if let Some(group) = desired.groups().nth(*at) {
                has_run(state.cluster(), &state.workers, group)
            } else {
                master_runs
            };
            has_run || desired.proven.iter().any(|proven| proven.is_same_revision(record))
        };
        let current: Vec<_> =
            desired.records.iter().enumerate().filter(is_proven).map(|(_, record)| record).collect();
        let mut unused = BTreeMap::new();
        let is_kept = |(at, record): &(usize, &ProvenRevision)| {
            let Some(name) = record.group() else {
                return current.iter().all(|other| other.group().is_some());
            };
            let Some(revision) = desired.revision_of_record(*at) else { return false };
            let is_used = state.rollouts.iter().any(|rollout| rollout.fallback == revision)
                || in_use.known.iter().any(|(needed, _)| *needed == revision);
            let key = (name.to_owned(), record.revision.clone());
            let since = self.unused.get(&key).copied().unwrap_or(now);
            if !is_used {
                unused.insert(key, since);
            }
            is_used || !in_use.is_complete || elapsed(since, now) < GRACE
        };
        let earlier = desired.proven.iter().enumerate().filter(is_kept).map(|(_, record)| record);
        let records: Vec<_> = earlier.chain(current.iter().copied()).collect();
        self.unused = unused;
        let is_stored = records.len() == desired.proven.len()
            && records.iter().zip(&desired.proven).all(|(record, stored)| record.is_same_revision(stored));
        if is_stored
            || state.cluster().stopping()
            || self.failure.as_ref().is_some_and(|failure| failure.is_waiting(now))
        {
            return None;
        }
        let annotation = ProvenRevision::annotation(&state.cluster().uid, &records);
        (desired.annotation.as_ref() != Some(&annotation)).then_some(Action::SaveProven(annotation))
    }

    /// A record that cannot be written costs only the way back.
    pub fn learn(&mut self, outcome: &Outcome, now: Timestamp) {
        let before = self.failure.take();
        if let Outcome::Failed(error) = outcome {
            self.failure = Some(Failure::again(before, Reason::ApplyFailed.because(error), now, RETRY));
        }
    }
}

/// Whether a worker of the group's revision has registered.
fn has_run(cluster: &ValidCluster, workers: &[Worker], group: GroupId) -> bool {
    let current = group.current();
    let mut own = workers.iter().filter(|worker| worker.revision == Some(current));
    own.any(|worker| worker.pod.revision == cluster.groups[current].revision && worker.pod.has_registered())
}

fn assess(mut rollout: Rollout, facts: &Facts, workers: &[Worker], starts: &Starts) -> Rollout {
    let current = rollout.group.current();
    let is_trying =
        |worker: &&Worker| worker.revision == Some(current) && worker.is_starting() && !worker.outdated;
    let pods = || workers.iter().filter(is_trying).map(|worker| worker.pod);
    let timeout = facts.cluster().groups[current].start_timeout;
    let is_overdue = rollout.since.is_some_and(|since| elapsed(since, facts.now) > timeout);
    let failure = pods()
        .find_map(|pod| fault(pod, facts.now, SLOW_WORKER))
        .or_else(|| starts.fault_of(current).map(|why| why.message.clone()))
        .or_else(|| is_overdue.then(|| "no worker has registered within startTimeout".into()));
    let lacks_room = rollout.has_no_slot
        || starts.failure_of(current).is_some()
        || pods().any(|pod| is_stuck_on(pod, FaultKind::NoRoom));
    rollout.lacks_room = lacks_room && pods().all(|pod| pod.node.is_none());
    rollout.failure = rollout.failure.or(failure);
    rollout
}

/// What keeps the spec's master from starting.
fn master_fault(facts: &Facts) -> Option<String> {
    let cluster = facts.cluster();
    let master = facts.master.filter(|pod| pod.revision == cluster.master.revision && !pod.deleting);
    // An image that has since been corrected is no fault of the revision.
    let master = master.filter(|pod| {
        !is_stuck_on(pod, FaultKind::Image)
            || pod.image_and_auth.as_ref() == Some(&super::master::wanted_image_and_auth(facts))
    });
    match master {
        Some(pod) if pod.is_ready() => None,
        Some(pod) => fault(pod, facts.now, SLOW_MASTER),
        None => {
            let refusal = facts.desired.master_refusal.as_ref()?;
            let may_pass = matches!(refusal.kind, FaultKind::NoRoom | FaultKind::NoVerdict);
            (!may_pass).then(|| refusal.message.clone())
        }
    }
}

/// What keeps a pod from starting, if waiting for a node would not fix it.
fn fault(pod: &PodView, now: Timestamp, timeout: Duration) -> Option<String> {
    match &pod.container {
        ContainerState::Stuck(fault) if pod.node.is_some() || fault.kind == FaultKind::MissingObject => {
            Some(fault.message.clone())
        }
        ContainerState::Ended(fault) => Some(fault.message.clone()),
        _ => pod.accepted.is_some_and(|at| elapsed(at, now) > timeout).then(|| {
            format!(
                "it did not start in {} s: see the pod's events, which name a volume that is missing",
                timeout.as_secs()
            )
        }),
    }
}

fn is_stuck_on(pod: &PodView, kind: FaultKind) -> bool {
    matches!(&pod.container, ContainerState::Stuck(fault) if fault.kind == kind)
}

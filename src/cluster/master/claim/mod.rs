//! The recovery claim that a master gets when the spec has no `master.storage`.
//!
//! Nobody asked for this claim, so it must never keep a master from starting. The operator cannot read volumes or
//! events, and so judges the claim by whether a master starts with it in time:
//!
//! ```text
//! no record ─▶ Trying ─ starts ─▶ Proven ─ does not start ─▶ Discarding ─▶ Trying, with a new claim
//!                └─ does not start ─▶ GivenUp ─ an edit, or as slow without the claim ─▶ Trying
//! ```

mod record;
mod status;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tidepool_api::digest::digest;
use tidepool_api::reason::{Cause, Reason};
use tidepool_api::valid::{ImageAndAuth, ValidCluster};
use tidepool_client::pods::PodView;
use tidepool_common::time::elapsed;

pub use self::record::{Fault, Offer, Record, Stage};
use super::{DEFAULT_CLAIM, STATEFUL_SET};
use crate::cluster::action::Action;
use crate::cluster::facts::Facts;
use crate::cluster::state::ClusterState;

/// How long the StatefulSet is held back for a claim that is about to be made.
const CREATE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a master may wait for a node, which includes the provisioning of its volume.
const SCHEDULE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long it may then take to start. A mistyped edit is taken back sooner, and so does not cost the claim.
const START_TIMEOUT: Duration = Duration::from_secs(180);
/// In place of both, while applications depend on what the claim holds. Kubernetes takes six minutes to detach a
/// volume from a lost node, and Spark's workers exit after about ten without a master.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(480);
/// A master without the claim that takes this long over the same step shows that something else was slow.
const SLOW_STEP: Duration = Duration::from_secs(15);
/// A master that has run for longer may have been ready at some time, and so may have applications.
const JUST_STARTED: Duration = Duration::from_secs(15);

/// What is kept from round to round. Losing it only makes the waits start again.
#[derive(Clone, Debug, Default)]
pub struct DefaultClaim {
    /// What the StatefulSet is to say after this round.
    record: Option<Record>,
    awaited_since: Option<Timestamp>,
    stall: Option<Stall>,
    /// Whether the master had applications or drivers when it last answered.
    had_work: Option<bool>,
}

/// A master with the claim that has not started.
#[derive(Clone, Debug)]
struct Stall {
    pod_uid: String,
    has_node: bool,
    stage: Stage,
    since: Timestamp,
}

/// The record as the StatefulSet has it.
pub fn stored(facts: &Facts) -> Option<Record> {
    serde_json::from_str(facts.child(STATEFUL_SET)?.recovery.as_deref()?).ok()
}

/// Whether a master's pod mounts the default claim.
pub fn is_mounted_by(pod: &PodView, cluster: &ValidCluster) -> bool {
    pod.recovery_claim.as_deref().is_some_and(|name| name == DEFAULT_CLAIM.name(&cluster.name))
}

/// Whether another dry run could tell why the claim is not there.
pub fn is_unsettled(state: &ClusterState) -> bool {
    let offer = &state.desired.claim_offer;
    let is_missing = *offer == Offer::Granted && !exists(state);
    (is_missing || offer.is_worth_asking_again()) && !stored(state).is_some_and(Record::is_given_up)
}

impl DefaultClaim {
    pub fn observe(&mut self, state: &ClusterState) {
        if let Some(snapshot) = state.snapshot() {
            let master = &snapshot.master;
            self.had_work = Some(!master.applications.is_empty() || !master.drivers.is_empty());
        } else if state.cluster().stopping() && state.master.is_none() {
            self.had_work = Some(false);
        }
        let stored = stored(state);
        self.note_stall(state, stored);
        self.record = self.decide(state, stored);

        let is_awaited = self.record.is_none() && is_unsettled(state) && !state.cluster().stopping();
        self.awaited_since = is_awaited.then(|| self.awaited_since.unwrap_or(state.now));
    }

    pub fn record(&self) -> Option<Record> {
        self.record
    }

    /// Whether the StatefulSet should wait, because a master that it made now would just miss the claim.
    pub fn is_awaited(&self, now: Timestamp) -> bool {
        self.awaited_since.is_some_and(|since| elapsed(since, now) < CREATE_TIMEOUT)
    }

    /// Whether the claim should exist.
    pub fn is_wanted(&self, state: &ClusterState) -> bool {
        let Some(record) = self.record else {
            return state.desired.claim_offer == Offer::Granted && !state.cluster().stopping();
        };
        // A new claim that was made before the record has moved on would be taken for the old one.
        let is_discarding = stored(state).is_some_and(|stored| stored.stage == Stage::Discarding);
        matches!(record.stage, Stage::Trying | Stage::Proven) && !is_discarding
    }

    /// Whether the claim should be deleted. One that is deleted under a pod could not be had back.
    pub fn is_unwanted(&self, state: &ClusterState) -> bool {
        match self.record.map(|record| record.stage) {
            Some(Stage::Trying | Stage::Proven) => false,
            Some(Stage::Discarding) => true,
            Some(Stage::GivenUp { .. }) | None => {
                let is_mounted = state.master.is_some_and(|pod| is_mounted_by(pod, state.cluster()));
                !is_mounted && !self.is_wanted(state)
            }
        }
    }

    /// Deletes a master that has not started, if the StatefulSet would now make one with another volume.
    pub fn restart_master(&self, state: &ClusterState) -> Option<Action> {
        let pod = state.master.filter(|pod| !pod.deleting && !is_up(pod, state))?;
        let must_go = if is_mounted_by(pod, state.cluster()) {
            match self.record.map(|record| record.stage) {
                Some(Stage::GivenUp { .. }) => true,
                // The scheduler of Kubernetes 1.29 does not look at a pod again when its claim is replaced.
                Some(Stage::Trying) if pod.node.is_none() => {
                    let claim_created = state.child(DEFAULT_CLAIM).and_then(|claim| claim.created);
                    claim_created.is_some_and(|created| pod.created < created)
                }
                // Kubernetes keeps a discarded claim for as long as a pod on some node names it.
                Some(Stage::Trying) => state.child(DEFAULT_CLAIM).is_some_and(|claim| claim.deleting),
                Some(Stage::Proven | Stage::Discarding) => false,
                None => pod.node.is_none(),
            }
        } else {
            let is_new =
                !pod.has_restarted && pod.started.is_none_or(|at| elapsed(at, state.now) < JUST_STARTED);
            is_new && self.record == Some(Record { stage: Stage::Trying, is_last_try: true })
        };
        must_go.then(|| Action::Delete {
            pod: pod.into(),
            resource_version: Some(pod.resource_version.clone()),
            cause: Cause::StartTimeout,
        })
    }

    fn note_stall(&mut self, state: &ClusterState, stored: Option<Record>) {
        let earlier = self.stall.take();
        let (Some(pod), Some(Record { stage, .. })) = (state.master, stored) else { return };
        if pod.deleting || is_up(pod, state) || !is_mounted_by(pod, state.cluster()) {
            return;
        }
        let has_node = pod.node.is_some();
        let same = earlier.filter(|earlier| {
            earlier.pod_uid == pod.uid && earlier.has_node == has_node && earlier.stage == stage
        });
        self.stall =
            same.or_else(|| Some(Stall { pod_uid: pod.uid.clone(), has_node, stage, since: state.now }));
    }

    fn timeout(&self, stall: &Stall, state: &ClusterState) -> Duration {
        // A new leader has never heard from the master, so any pod that runs may have work.
        let may_have_work = || state.running() > 0 || state.drivers().any(PodView::is_running);
        if stall.stage == Stage::Proven && self.had_work.unwrap_or_else(may_have_work) {
            RECOVERY_TIMEOUT
        } else if stall.has_node {
            START_TIMEOUT
        } else {
            SCHEDULE_TIMEOUT
        }
    }

    /// How far the master got, if its time is up.
    fn fault(&self, state: &ClusterState) -> Option<Fault> {
        let stall = self.stall.as_ref()?;
        if elapsed(stall.since, state.now) < self.timeout(stall, state) {
            return None;
        }
        Some(if stall.has_node {
            Fault::Unstarted
        } else if state.child(DEFAULT_CLAIM).is_some_and(|claim| claim.is_bound) {
            Fault::Unscheduled
        } else {
            Fault::Unbound
        })
    }

    fn decide(&self, state: &ClusterState, stored: Option<Record>) -> Option<Record> {
        let cluster = state.cluster();
        let mounting = state.master.filter(|pod| is_mounted_by(pod, cluster));
        let is_in_use = mounting.is_some_and(|pod| pod.node.is_some());
        if !cluster.master.wants_default_claim || (state.desired.claim_offer.is_denied() && !is_in_use) {
            return None;
        }
        let has_claim = exists(state);
        let Some(stored) = stored else { return has_claim.then_some(Record::FIRST_TRY) };
        if has_claim && mounting.is_some_and(|pod| is_up(pod, state)) {
            return Some(Record::PROVEN);
        }
        let stage = match (stored.stage, self.fault(state)) {
            (Stage::Trying, Some(fault)) => Stage::GivenUp { fault, spec: spec_digest(cluster) },
            (Stage::Proven, Some(_)) => Stage::Discarding,
            (Stage::Discarding, _) if !has_claim => Stage::Trying,
            // The edit replaces the master anyway, and may be the fix.
            (Stage::GivenUp { spec, .. }, _) if spec != spec_digest(cluster) => {
                return Some(Record::FIRST_TRY);
            }
            (Stage::GivenUp { fault, .. }, _) if !stored.is_last_try && was_as_slow_without(fault, state) => {
                return Some(Record { stage: Stage::Trying, is_last_try: true });
            }
            (unchanged, _) => unchanged,
        };
        Some(Record { stage, ..stored })
    }
}

/// Whether the claim is there for a new master to mount.
fn exists(state: &ClusterState) -> bool {
    state.child(DEFAULT_CLAIM).is_some_and(|claim| !claim.deleting)
}

/// A master that answers has started, whatever the cache says of its pod. One that cannot read its stored state is
/// ready too, but stands by for ever.
fn is_up(pod: &PodView, state: &ClusterState) -> bool {
    let stands_by = state.observed.spark.as_ref().is_err_and(|why| why.reason == Reason::MasterNotAlive);
    (pod.is_ready() && !stands_by) || (!pod.deleting && state.snapshot().is_some())
}

/// Whether a master without the claim has now got past the step at which the last one was stuck, but only slowly.
/// Then a full Kubernetes cluster or a slow pull was the likelier cause, and is over.
fn was_as_slow_without(fault: Fault, state: &ClusterState) -> bool {
    let Some(pod) = state.master.filter(|pod| !pod.recovers && !pod.deleting) else { return false };
    let Some(accepted) = pod.accepted else { return false };
    match fault {
        Fault::Unbound | Fault::Unscheduled => elapsed(pod.created, accepted) >= SLOW_STEP,
        Fault::Unstarted => {
            !pod.has_restarted && pod.started.is_some_and(|started| elapsed(accepted, started) >= SLOW_STEP)
        }
    }
}

/// Changes with every edit that replaces the master, and with `tidepool restart`.
fn spec_digest(cluster: &ValidCluster) -> u32 {
    // With the keys in it, an upgrade would change the digests that are stored.
    let image_and_auth = ImageAndAuth { keys: None, ..cluster.image_and_auth.clone() };
    let digest = digest(json!([cluster.master.revision, image_and_auth]));
    u32::from_str_radix(&digest[..8], 16).expect("a digest is hexadecimal")
}

//! The master: its objects, when its pod is deleted for the StatefulSet to make anew, and what it reports.
//! It starts after what guards it, and always moves last.

pub mod claim;
mod loss;
mod objects;
pub mod sleep;

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::cluster::ImageUpdate;
use tidepool_api::names::{DEFAULT_RECOVERY_SUFFIX, MASTER_SUFFIX, RECOVERY_SUFFIX};
use tidepool_api::reason::{Cause, Explanation, Reason, WorkerState};
use tidepool_api::valid::{ImageAndAuth, ValidCluster};
use tidepool_client::pods::{ContainerState, Intent, MAX_DRIVERS, PodView};
use tidepool_common::text::printable;
use tidepool_common::time::elapsed;

pub use self::claim::{DefaultClaim, Offer, Record as ClaimRecord};
pub use self::loss::{Loss, abandon};
pub use self::objects::{default_claim, template};
use super::access::{BUDGET, CLIENT_CONFIG, DRIVER_POLICY, MASTER_POLICY, WORKER_POLICY, has_client_config};
use super::action::Action;
use super::children::Child;
use super::converge::ChildPlan;
use super::facts::Facts;
use super::state::ClusterState;
use super::workers::Worker;
use super::{connect, drivers, history};
use crate::pods::NEEDS_IPV4;
use crate::runtime::cache::Dependents;
use crate::runtime::child::Kind;
use crate::spark::Snapshot;

pub const SERVICE: Child = Child { kind: Kind::Service, suffix: MASTER_SUFFIX, build: objects::service };
pub const CLAIM: Child =
    Child { kind: Kind::PersistentVolumeClaim, suffix: RECOVERY_SUFFIX, build: objects::claim };
/// It has a name of its own, because a claim's class cannot be changed to that of a later `master.storage`.
pub const DEFAULT_CLAIM: Child = Child {
    kind: Kind::PersistentVolumeClaim,
    suffix: DEFAULT_RECOVERY_SUFFIX,
    build: |context, child| child.manifest(context, default_claim()),
};
pub const STATEFUL_SET: Child =
    Child { kind: Kind::StatefulSet, suffix: MASTER_SUFFIX, build: objects::stateful_set };

/// No pod starts until these are the Cluster's own. A stranger's Service would lead workers to its master, and a
/// stranger's ConfigMap would give them its code.
pub const GUARDS: &[Child] = &[MASTER_POLICY, WORKER_POLICY, DRIVER_POLICY, BUDGET, SERVICE, CLIENT_CONFIG];

/// A pod that cannot mount a volume looks like one that is about to start, for ever.
const NEVER_STARTS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MasterPhase {
    /// A suspended cluster has drained.
    Off,
    /// The cluster is idle, and has only its gateway.
    Asleep,
    /// It should run, but its `spark` container is not ready.
    Starting,
    Ready,
}

impl MasterPhase {
    /// Whether there should be a pod.
    pub fn runs(self) -> bool {
        matches!(self, Self::Starting | Self::Ready)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MasterPlan {
    pub phase: MasterPhase,
    /// It has the last revision that worked, since the spec's does not.
    pub goes_back: bool,
    pub default_claim: Option<ClaimRecord>,
}

impl MasterPlan {
    /// For building objects other than the master's own.
    pub const READY: Self = Self { phase: MasterPhase::Ready, goes_back: false, default_claim: None };
}

/// The pod of the StatefulSet that `cluster` owns.
pub fn pod<'a>(cluster: &ValidCluster, cached: &'a Dependents) -> Option<&'a PodView> {
    STATEFUL_SET.pod(cluster, cached)
}

pub fn intended(state: &ClusterState) -> MasterPlan {
    // The master outlives its workers, since only it can say that they are done.
    let needed = state.master.is_some_and(|pod| !pod.deleting)
        && (state.workers.iter().any(|worker| !worker.pod.deleting)
            || connect::is_up(state)
            || drivers::outlast_cluster(state));
    let phase = match state.serving_master() {
        _ if state.cluster().stopping() && !needed => MasterPhase::Off,
        _ if state.sleep.is_asleep() => MasterPhase::Asleep,
        Some(_) => MasterPhase::Ready,
        None => MasterPhase::Starting,
    };
    MasterPlan { phase, goes_back: state.master_failure.is_some(), default_claim: claim::stored(state) }
}

/// The image and the secrets that the cluster is to have. They are the spec's, with two exceptions.
pub fn wanted_image_and_auth<'a>(facts: &Facts<'a>) -> Cow<'a, ImageAndAuth> {
    let cluster = facts.cluster();
    let wanted = &cluster.image_and_auth;
    let Some(running) = running_image_and_auth(facts) else { return Cow::Borrowed(wanted) };
    let is_of_earlier_release = |pod: &PodView| {
        !pod.deleting
            && !pod.is_marked_open
            && pod.revision == cluster.master.revision
            && cluster.wants_keys.is_none()
    };
    match (&running.keys, &wanted.keys) {
        // An upgrade of the operator alone closes no cluster, since that would replace its pods.
        (None, Some(_))
            if facts.master.is_some_and(is_of_earlier_release)
                && (&running.image, &running.auth) == (&wanted.image, &wanted.auth) =>
        {
            Cow::Borrowed(running)
        }
        // A tool that replaces the Cluster drops the annotation of its rotation. The first keys must not come back.
        (Some(keys), Some(first)) if first.rotation.is_empty() && !keys.rotation.is_empty() => {
            let keys = facts.desired.config.root_key.key_set(&cluster.uid, &keys.rotation);
            Cow::Owned(ImageAndAuth { keys: Some(keys.into()), ..wanted.clone() })
        }
        _ => Cow::Borrowed(wanted),
    }
}

/// The master's, or those that its StatefulSet gives the next.
fn running_image_and_auth<'a>(facts: &Facts<'a>) -> Option<&'a ImageAndAuth> {
    let of_pod = facts.master.filter(|pod| !pod.deleting).and_then(|pod| pod.image_and_auth.as_ref());
    of_pod.or_else(|| facts.child(STATEFUL_SET)?.image_and_auth.as_ref())
}

/// The wanted image and secrets once nothing would be hurt by the change, and the master's until then.
pub fn image_and_auth(facts: &Facts, workers: &[Worker]) -> ImageAndAuth {
    let cluster = facts.cluster();
    let pod = facts.master.filter(|pod| !pod.deleting);
    // A master that cannot start must not hold on to settings that no worker shares, or no roll-back could fix it.
    let is_abandoned = |running| {
        let shares = |pod: &PodView| pod.is_running() && pod.image_and_auth.as_ref() == Some(running);
        pod.is_some_and(|pod| matches!(pod.container, ContainerState::Stuck(_)))
            && !workers.iter().any(|worker| shares(worker.pod))
    };
    match running_image_and_auth(facts) {
        Some(running) if !facts.is_quiet(workers) && !facts.is_down(workers) && !is_abandoned(running) => {
            match cluster.image_update {
                ImageUpdate::WhenIdle => running.clone(),
                ImageUpdate::Rolling => {
                    ImageAndAuth { image: cluster.image_and_auth.image.clone(), ..running.clone() }
                }
            }
        }
        _ => wanted_image_and_auth(facts).into_owned(),
    }
}

pub fn is_outdated(state: &ClusterState) -> bool {
    let wanted = state.desired.build_context(&state.image_and_auth, intended(state), 0).master_from;
    // The cap follows the groups' `max`, which is no reason to replace a master that is given no drivers.
    let has_stale_cap = |pod: &PodView| {
        state.snapshot().is_some_and(|snapshot| snapshot.master.has_had_drivers)
            && !wanted.spark_conf.contains_key(MAX_DRIVERS)
            && pod.max_drivers.is_some_and(|cap| cap != objects::max_drivers(wanted))
    };
    state.master.is_some_and(|pod| {
        pod.revision != wanted.master.revision
            || pod.image_and_auth.as_ref() != Some(&state.image_and_auth)
            || has_stale_cap(pod)
    })
}

/// `is_quiet` says that the cluster has no work, and that none has just been admitted.
pub fn plan(
    state: &ClusterState,
    is_quiet: bool,
    default_claim: &DefaultClaim,
    children: &mut ChildPlan,
    now: Timestamp,
) {
    let wants_claim = state.cluster().master.storage.is_some();
    children.converge(SERVICE);
    children.converge(sleep::SERVICE);
    if wants_claim {
        children.converge(CLAIM);
    }
    if default_claim.is_wanted(state) {
        // Where a quota has room for one claim only, it goes to the one that the user asked for.
        children.converge_after(DEFAULT_CLAIM, &[history::CLAIM]);
    }
    let guards =
        if children.context.master == MasterPhase::Off { Vec::new() } else { [GUARDS, &[CLAIM]].concat() };
    // Until the dry run, we could only undo what an earlier leader knew of the namespace.
    let is_blind = state.desired.adaptation.is_none() && children.context.master != MasterPhase::Off;
    if is_blind || default_claim.is_awaited(now) || !children.converge_after(STATEFUL_SET, &guards) {
        return;
    }
    // A claim that is deleted under a pod stays Terminating, and could not be had back.
    let mounts_claim = |pod: &PodView| pod.recovers && !claim::is_mounted_by(pod, state.cluster());
    if !wants_claim && !state.master.is_some_and(mounts_claim) {
        children.converge(CLAIM);
    }
    if default_claim.is_unwanted(state) {
        children.remove(DEFAULT_CLAIM);
    }
    if !state.cluster().stopping() && children.missing(&guards).is_empty() && has_client_config(state) {
        children
            .actions
            .extend(default_claim.restart_master(state).or_else(|| replace(state, is_quiet, now)));
    }
}

fn replace(state: &ClusterState, is_quiet: bool, now: Timestamp) -> Option<Action> {
    let master = state.master.filter(|pod| !pod.deleting)?;
    let delete = |cause, on_snapshot: bool| {
        let resource_version = (!on_snapshot).then(|| master.resource_version.clone());
        Some(Action::Delete { pod: master.into(), resource_version, cause })
    };
    let outdated = is_outdated(state);
    let stuck = master.node.is_none()
        || matches!(master.container, ContainerState::Stuck(_))
        || (state.master_failure.is_some() && !master.is_running())
        || (master.container == ContainerState::Waiting
            && master.accepted.is_some_and(|at| elapsed(at, now) > NEVER_STARTS));
    if outdated && state.snapshot().is_none() && (stuck || state.is_down(&state.workers)) {
        return delete(Cause::Outdated, false);
    }

    let free = is_quiet && state.is_fresh(now) && !waits_for_workers(state);
    match (state.should_drain(master), master.intent) {
        (true, _) if free => delete(Cause::Drain, true),
        (false, _) if free && outdated => delete(Cause::Outdated, true),
        (true, None) => {
            Some(Action::SetIntent { pod: master.into(), intent: Some(Intent::new(Cause::Drain, now)) })
        }
        (true, Some(_)) if is_due_to_move(state, now) && !drivers::need_master(state) => {
            delete(Cause::DrainTimeout, false)
        }
        (false, Some(_)) => Some(Action::SetIntent { pod: master.into(), intent: None }),
        _ => None,
    }
}

/// A restart forgets fences, so it waits for every worker that is, or is about to be, fenced.
fn waits_for_workers(state: &ClusterState) -> bool {
    state.workers.iter().any(|worker| {
        let is_active = |revision| {
            state.desired.group_of(revision).is_none_or(|group| state.active_revision(group) == revision)
        };
        let is_replaced = worker.outdated || !worker.revision.is_none_or(is_active);
        let leaving = worker.drain || (is_replaced && worker.state == WorkerState::Idle);
        worker.state == WorkerState::Draining || (worker.takes_slot() && leaving)
    })
}

/// Whether the master's drain has timed out, so that only a job with no retry left can still hold it.
pub fn is_due_to_move(state: &ClusterState, now: Timestamp) -> bool {
    let drained = state.master.filter(|master| !master.deleting && state.should_drain(master));
    let intent = drained.and_then(|master| master.intent);
    intent.is_some_and(|intent| elapsed(intent.since, now) >= state.cluster().drain_timeout)
        && !waits_for_workers(state)
}

pub fn unready(state: &ClusterState) -> Option<Explanation> {
    let starting = |why: &str| Some(Reason::MasterStarting.because(format!("the master's pod {why}")));
    if state.sleep.explain().is_some() && state.desired.master_refusal.is_none() {
        return None;
    }
    match state.master {
        None => match &state.desired.master_refusal {
            Some(message) => {
                Some(Reason::CreateRefused.because(format!("the master's pod cannot be made: {message}")))
            }
            None => starting("does not exist yet: if this lasts, see the events of its StatefulSet"),
        },
        Some(pod) if pod.ip.is_some_and(|ip| ip.is_ipv6()) => {
            Some(Reason::UnsupportedNetwork.because(format!("the master's pod {NEEDS_IPV4}")))
        }
        Some(pod) if pod.is_ready() => None,
        Some(pod) => match &pod.container {
            ContainerState::Stuck(why) | ContainerState::Ended(why) => {
                starting(&format!("cannot start: {why}"))
            }
            _ => starting("is not ready"),
        },
    }
}

pub fn updating(state: &ClusterState) -> Option<Explanation> {
    let what = if state.image_and_auth != *wanted_image_and_auth(state) {
        "the new image or secret takes effect"
    } else {
        is_outdated(state).then_some("the master is replaced")?
    };
    let live = state.snapshot().into_iter().flat_map(|Snapshot { master, .. }| {
        master
            .applications
            .iter()
            .map(|application| &application.id)
            .chain(master.drivers.iter().map(|driver| &driver.id))
    });
    let oldest: Vec<_> = live.take(3).map(|id| printable(id, 128)).collect();
    let names = if oldest.is_empty() {
        String::new()
    } else {
        format!(", of which the oldest are {}", oldest.join(", "))
    };
    Some(Reason::WaitingForIdle.because(format!("{what} when no application or driver is left{names}")))
}

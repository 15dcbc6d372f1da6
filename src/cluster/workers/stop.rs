//! Which workers stop.
//!
//! A running worker leaves in two rounds. The first records the intent and fences it. The second
//! deletes it, if it is seen fenced and still empty. Only a timeout that a person chose skips that.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Cause, WorkerState};
use tidepool_client::pods::{Intent, fence_name};
use tidepool_common::time::elapsed;
use tidepool_scaling::allocator::{Grant, GroupGrant};

use super::{LATE_START_HOLD, Worker};
use crate::cluster::action::Action;
use crate::cluster::revision::RevisionId;
use crate::cluster::safeguard::Safeguard;
use crate::cluster::state::ClusterState;
use crate::spark::master::WorkerStatus;

pub fn plan(state: &ClusterState, grant: &Grant, now: Timestamp) -> Vec<Action> {
    let mut stops = Stops { state, now, fresh: state.is_fresh(now), actions: Vec::new() };
    let mut staying = vec![Vec::new(); grant.groups.len()];
    for worker in &state.workers {
        // The workers of removed groups are asked for, and answered, after the spec's groups.
        let granted =
            grant.groups.get(worker.revision.map_or(state.cluster().groups.len(), RevisionId::index));
        let stays = !stops.stop_for_cause(worker, granted);
        match worker.revision {
            Some(revision) if stays && worker.takes_slot() => staying[revision].push(worker),
            None if stays && worker.takes_slot() => stops.keep(worker),
            _ => {}
        }
    }
    for (staying, grant) in staying.into_iter().zip(&grant.groups) {
        stops.stop_surplus(staying, grant.slots);
    }
    stops.actions
}

/// The workers that were started for this fence.
pub fn replacements<'s, 'a>(
    state: &'s ClusterState<'a>,
    fence: &str,
) -> impl Iterator<Item = &'s Worker<'a>> {
    state.workers.iter().filter(move |w| w.takes_slot() && w.pod.replaces.as_deref() == Some(fence))
}

struct Stops<'s, 'a> {
    state: &'s ClusterState<'a>,
    now: Timestamp,
    fresh: bool,
    actions: Vec<Action>,
}

impl Stops<'_, '_> {
    /// Deals with a worker that has to go whatever the number of slots, and says whether it is going.
    fn stop_for_cause(&mut self, worker: &Worker, grant: Option<&GroupGrant>) -> bool {
        let cluster = self.state.cluster();
        let pod = worker.pod;
        let intent = self.forced(worker, grant);
        let timeout =
            |intent: &Intent| intent.timeout_seconds.map_or(cluster.drain_timeout, Duration::from_secs);
        let overstayed = intent.is_some_and(|intent| elapsed(intent.since, self.now) >= timeout(&intent))
            || self
                .state
                .stopping_since
                .is_some_and(|since| elapsed(since, self.now) >= cluster.drain_timeout);
        match worker.state {
            // One that the master still hears from has lost only its kubelet.
            _ if self.state.is_lost(pod) && (pod.deleting || (self.fresh && worker.listed.is_none())) => {
                self.actions.push(Action::ForceDelete { pod: pod.into() })
            }
            WorkerState::Terminating => {}
            WorkerState::Ended => self.delete(worker, Cause::Ended, false),
            WorkerState::Draining if worker.clear && self.fresh => {
                self.delete(worker, pod.intent.map_or(Cause::Surplus, |intent| intent.cause), false)
            }
            _ if worker.orphaned && self.fresh => self.delete(worker, Cause::Outdated, false),
            _ if overstayed => self.delete(worker, Cause::DrainTimeout, true),
            WorkerState::Draining => self.follow_fenced(worker, intent),
            _ => {
                if let Some(intent) = intent {
                    return self.drain(worker, intent);
                }
                let cause = match grant {
                    _ if cluster.stopping() => Cause::Shutdown,
                    _ if worker.revision.is_none() => Cause::Surplus,
                    Some(grant) if grant.give_back.contains(&pod.name) => Cause::GivenBack,
                    _ if worker.outdated => Cause::Outdated,
                    _ if self.state.is_overdue(worker) => Cause::StartTimeout,
                    _ => return false,
                };
                return self.stop_if_free(worker, cause);
            }
        }
        true
    }

    /// The intent of a worker that must go even if it is busy.
    fn forced(&self, worker: &Worker, grant: Option<&GroupGrant>) -> Option<Intent> {
        let recorded = |cause| worker.pod.intent.filter(|intent| intent.cause == cause);
        let reclaimed = grant.and_then(|grant| grant.drain.iter().find(|(pod, _)| *pod == worker.pod.name));
        let reclaim = |(_, timeout): &(String, Duration)| Intent {
            timeout_seconds: Some(timeout.as_secs()),
            ..self.new_intent(worker, Cause::Reclaim)
        };
        // The allocator stops naming a reclaimed worker once it is fenced.
        let reclaiming = reclaimed.is_some() || worker.state == WorkerState::Draining;
        let drain = || recorded(Cause::Drain).unwrap_or_else(|| self.new_intent(worker, Cause::Drain));
        recorded(Cause::Reclaim)
            .filter(|_| reclaiming)
            .or(reclaimed.map(reclaim))
            .or_else(|| worker.drain.then(drain))
    }

    /// An intent that starts now, and keeps what is recorded of the worker's fence.
    fn new_intent(&self, worker: &Worker, cause: Cause) -> Intent {
        let new = Intent::new(cause, self.now);
        match worker.pod.intent {
            Some(Intent { replaced, fence, .. }) => Intent { replaced, fence, ..new },
            None => Intent { fence: self.unused_fence(worker), ..new },
        }
    }

    /// Fences a worker whatever it is doing. Without a master, its timeout at least starts to run.
    fn drain(&mut self, worker: &Worker, intent: Intent) -> bool {
        if self.never_started(worker) {
            self.delete(worker, intent.cause, true);
            return true;
        }
        let fenced = self.fresh && self.fence(worker, intent);
        if !fenced {
            self.mark(worker, Some(intent));
        }
        true
    }

    /// Stops a worker only if that costs nobody anything.
    fn stop_if_free(&mut self, worker: &Worker, cause: Cause) -> bool {
        let is_idle = self.fresh && worker.state == WorkerState::Idle;
        if self.never_started(worker) || (is_idle && Safeguard::Fence.is_removed()) {
            self.delete(worker, cause, true);
            return true;
        }
        is_idle && self.fence(worker, Intent::new(cause, self.now))
    }

    /// Pod status lags, so a bound pod is taken at its word only while the master has no worker
    /// that could be this one. One that is merely slow must also be so late that it would hold back.
    fn never_started(&self, worker: &Worker) -> bool {
        let would_hold_back = worker.pod.start_by.is_none_or(|by| elapsed(by, self.now) > LATE_START_HOLD);
        let stuck = worker.state == WorkerState::Stuck
            || (self.state.is_overdue(worker) && !worker.pod.is_running() && would_hold_back);
        let could_be_it = |host| match worker.pod.ip {
            Some(ip) => host == Some(ip),
            None => !self.state.workers.iter().any(|other| other.listed.is_some() && other.pod.ip == host),
        };
        let unlisted = || match self.state.snapshot() {
            Some(snapshot) => self.fresh && !snapshot.master.not_dead().any(|w| could_be_it(w.host)),
            None => self.state.is_down(&self.state.workers),
        };
        worker.state == WorkerState::Pending || (stuck && unlisted())
    }

    fn stop_surplus(&mut self, mut staying: Vec<&Worker>, slots: u32) {
        let mut surplus = staying.len().saturating_sub(slots as usize);
        if surplus > 0 {
            // Behind a late watch, pods that look unstarted may be the workers that the master has on top.
            let unstarted = staying.iter().filter(|worker| worker.pod.ip.is_none()).count();
            surplus = surplus.saturating_sub(unstarted.min(self.state.strangers()));
            // An intent that a dead operator left is honoured first, in case its fence is still on the way.
            staying.sort_by_key(|w| {
                (w.shown_state(), w.pod.intent.is_none(), w.quiet_since, Reverse(w.pod.created))
            });
        }
        for worker in staying {
            let is_earlier =
                worker.revision.is_some_and(|revision| self.state.desired.counted_with(revision) != revision);
            let cause = if is_earlier { Cause::Outdated } else { Cause::Surplus };
            if surplus > 0 && !self.state.is_replacement(worker) && self.stop_if_free(worker, cause) {
                surplus -= 1;
            } else {
                self.keep(worker);
            }
        }
    }

    /// Drops an intent that no longer holds. An unlisted worker may yet turn out to be fenced.
    fn keep(&mut self, worker: &Worker) {
        let withdrawn =
            worker.pod.intent.is_some_and(|intent| matches!(intent.cause, Cause::Drain | Cause::Reclaim));
        if withdrawn || worker.standing() == Some(WorkerStatus::Alive) {
            self.mark(worker, None);
        }
    }

    /// Keeps the record of a fenced worker true while it finishes. There is no undoing a fence, but a
    /// drain that is called off loses its deadline.
    fn follow_fenced(&mut self, worker: &Worker, forced: Option<Intent>) {
        let recorded = worker.pod.intent.unwrap_or_else(|| self.new_intent(worker, Cause::Surplus));
        let cause = if recorded.cause == Cause::Drain { Cause::Surplus } else { recorded.cause };
        let mut intent = forced.unwrap_or(Intent { cause, ..recorded });
        intent.replaced |= replacements(self.state, &fence_name(&worker.pod.uid, intent.fence))
            .any(|new| new.listed.is_some());
        self.mark(worker, Some(intent));
    }

    /// A number for a new fence, for which no pod has been started.
    fn unused_fence(&self, worker: &Worker) -> u32 {
        (0..)
            .take_while(|number| {
                replacements(self.state, &fence_name(&worker.pod.uid, *number)).next().is_some()
            })
            .count() as u32
    }

    fn fence(&mut self, worker: &Worker, intent: Intent) -> bool {
        let host = worker.pod.ip.filter(|_| worker.standing() == Some(WorkerStatus::Alive));
        let intent = Intent { replaced: false, fence: self.unused_fence(worker), ..intent };
        self.actions.extend(host.map(|host| Action::Fence { pod: worker.pod.into(), host, intent }));
        host.is_some()
    }

    fn mark(&mut self, worker: &Worker, intent: Option<Intent>) {
        if worker.pod.intent != intent {
            self.actions.push(Action::SetIntent { pod: worker.pod.into(), intent });
        }
    }

    /// `as_seen` is for decisions that rest on the pod's own status or annotations.
    fn delete(&mut self, worker: &Worker, cause: Cause, as_seen: bool) {
        let resource_version = as_seen.then(|| worker.pod.resource_version.clone());
        self.actions.push(Action::Delete { pod: worker.pod.into(), resource_version, cause });
    }
}

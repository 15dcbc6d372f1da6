//! Which workers start, and which stop.
//!
//! A running worker leaves in two rounds. The first records the intent and fences it. The second
//! deletes it, if it is seen fenced and still empty. Only a timeout that a person chose skips that.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::survey::Worker;
use super::{Action, Intent, Memory, Survey, elapsed};
use crate::allocator::{Grant, GroupGrant};
use crate::api::reason::{Cause, Reason, WorkerState};
use crate::resources::{LATE_START_HOLD, worker_name};
use crate::spark::master::Standing;

/// One lost poll should not relabel every pod, twice.
const BLIND_GRACE: Duration = Duration::from_secs(5);
/// Keeps a round short, so that the next reading is not held up.
const MOST_CREATED: usize = 256;

pub fn plan(survey: &Survey, grant: &Grant, memory: &mut Memory, now: Timestamp) -> Vec<Action> {
    let mut planner = Planner { survey, now, fresh: survey.is_fresh(now), actions: Vec::new() };
    let relabel = memory.blind_since.is_none_or(|since| elapsed(since, now) >= BLIND_GRACE);
    let mut staying = vec![Vec::new(); grant.groups.len()];
    for worker in &survey.workers {
        // The workers of removed groups are asked for, and answered, after the spec's groups.
        let granted = grant.groups.get(worker.group.unwrap_or(survey.cluster().groups.len()));
        let stays = !planner.stop_for_cause(worker, granted);
        match worker.group {
            Some(group) if stays && worker.is_live() => staying[group].push(worker),
            None if stays && worker.is_live() => planner.keep(worker),
            _ => {}
        }
    }
    for (staying, grant) in staying.into_iter().zip(&grant.groups) {
        planner.stop_surplus(staying, grant.slots);
    }
    if relabel {
        planner.label();
    }
    if !survey.cluster().stopping() {
        planner.start(grant, memory);
    }
    planner.actions
}

struct Planner<'s, 'a> {
    survey: &'s Survey<'a>,
    now: Timestamp,
    fresh: bool,
    actions: Vec<Action>,
}

impl Planner<'_, '_> {
    /// Deals with a worker that has to go whatever the number of slots, and says whether it is going.
    fn stop_for_cause(&mut self, worker: &Worker, grant: Option<&GroupGrant>) -> bool {
        let (cluster, pod) = (self.survey.cluster(), worker.pod);
        let intent = self.forced(worker, grant);
        let timeout =
            |intent: &Intent| intent.timeout_seconds.map_or(cluster.drain_timeout, Duration::from_secs);
        let overstayed = intent.is_some_and(|intent| elapsed(intent.since, self.now) >= timeout(&intent))
            || self
                .survey
                .stopping_since
                .is_some_and(|since| elapsed(since, self.now) >= cluster.drain_timeout);
        match worker.state {
            WorkerState::Terminating => {}
            WorkerState::Ended => self.delete(worker, Cause::Ended, false),
            WorkerState::Draining if worker.clear && self.fresh => {
                self.delete(worker, pod.intent.map_or(Cause::Surplus, |intent| intent.cause), false)
            }
            _ if overstayed => self.delete(worker, Cause::DrainTimeout, true),
            WorkerState::Draining => self.follow_fenced(worker, intent),
            _ => {
                if let Some(intent) = intent {
                    return self.drain(worker, intent);
                }
                let cause = match grant {
                    _ if cluster.stopping() => Cause::Shutdown,
                    _ if worker.group.is_none() => Cause::Surplus,
                    Some(grant) if grant.give_back.contains(&pod.name) => Cause::GivenBack,
                    _ if worker.outdated => Cause::Outdated,
                    _ if self.survey.is_overdue(worker) => Cause::StartTimeout,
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
        if self.never_started(worker) {
            self.delete(worker, cause, true);
            return true;
        }
        self.fresh && worker.state == WorkerState::Idle && self.fence(worker, Intent::new(cause, self.now))
    }

    /// Pod status lags, so a bound pod is taken at its word only while the master has no worker
    /// that could be this one. One that is merely slow must also be so late that it would hold back.
    fn never_started(&self, worker: &Worker) -> bool {
        let would_hold_back = worker.pod.start_by.is_none_or(|by| elapsed(by, self.now) > LATE_START_HOLD);
        let stuck = worker.state == WorkerState::Stuck
            || (self.survey.is_overdue(worker) && !worker.pod.is_running() && would_hold_back);
        let could_be_it = |host| match worker.pod.ip {
            Some(ip) => host == Some(ip),
            None => !self.survey.workers.iter().any(|other| other.listed.is_some() && other.pod.ip == host),
        };
        let unlisted = || match self.survey.reading() {
            Some(reading) => self.fresh && !reading.master.not_dead().any(|w| could_be_it(w.host)),
            None => self.survey.is_down(),
        };
        worker.state == WorkerState::Pending || (stuck && unlisted())
    }

    fn stop_surplus(&mut self, mut staying: Vec<&Worker>, slots: u32) {
        let mut surplus = staying.len().saturating_sub(slots as usize);
        if surplus > 0 {
            // Behind a late watch, pods that look unstarted may be the workers that the master has on top.
            let unstarted = staying.iter().filter(|worker| worker.pod.ip.is_none()).count();
            surplus = surplus.saturating_sub(unstarted.min(self.survey.strangers()));
            // An intent that a dead operator left is honoured first, in case its fence is still on the way.
            staying.sort_by_key(|w| (w.state, w.pod.intent.is_none(), w.quiet_since, Reverse(w.pod.created)));
        }
        for worker in staying {
            if surplus > 0 && !self.survey.is_replacement(worker) && self.stop_if_free(worker, Cause::Surplus)
            {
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
        if withdrawn || worker.standing() == Some(Standing::Alive) {
            self.mark(worker, None);
        }
    }

    /// Keeps the record of a fenced worker true while it finishes. There is no undoing a fence, but a
    /// drain that is called off loses its deadline.
    fn follow_fenced(&mut self, worker: &Worker, forced: Option<Intent>) {
        let recorded = worker.pod.intent.unwrap_or_else(|| self.new_intent(worker, Cause::Surplus));
        let cause = if recorded.cause == Cause::Drain { Cause::Surplus } else { recorded.cause };
        let mut intent = forced.unwrap_or(Intent { cause, ..recorded });
        intent.replaced |=
            self.replacements(&worker.pod.fence_name(intent.fence)).any(|new| new.listed.is_some());
        self.mark(worker, Some(intent));
    }

    fn replacements(&self, fence: &str) -> impl Iterator<Item = &Worker<'_>> {
        self.survey.workers.iter().filter(move |w| w.is_live() && w.pod.replaces.as_deref() == Some(fence))
    }

    /// A number for a new fence, for which no pod has been started.
    fn unused_fence(&self, worker: &Worker) -> u32 {
        (0..).take_while(|number| self.replacements(&worker.pod.fence_name(*number)).next().is_some()).count()
            as u32
    }

    fn label(&mut self) {
        let mut stopping = BTreeSet::new();
        for action in &self.actions {
            if let Action::Delete { pod, .. } | Action::Fence { pod, .. } = action {
                stopping.insert(pod.uid.clone());
            }
        }
        for worker in self.survey.workers.iter().filter(|w| !w.pod.deleting && !stopping.contains(&w.pod.uid))
        {
            let (pod, protected) = (worker.pod, worker.needs_protection());
            // Every pod is unbound for a moment, which is not worth a write.
            let just_created =
                worker.state == WorkerState::Pending && pod.container == super::Container::Waiting;
            if !just_created && (pod.state != Some(worker.state) || pod.protected != protected) {
                self.actions.push(Action::Label { pod: pod.into(), state: worker.state, protected });
            }
        }
    }

    fn start(&mut self, grant: &Grant, memory: &mut Memory) {
        let (survey, now) = (self.survey, self.now);
        let cluster = survey.cluster();
        let mut short = Vec::with_capacity(grant.groups.len());
        for (index, (kept, granted)) in memory.groups.iter_mut().zip(&grant.groups).enumerate() {
            kept.unconfirmed.retain(|name| !survey.group(index).any(|worker| worker.pod.name == *name));
            let live = survey.group(index).filter(|worker| worker.is_live()).count();
            short.push((granted.slots as usize).saturating_sub(live));
            let registered =
                survey.group(index).filter(|worker| worker.is_live() && !worker.is_starting()).count();
            kept.trouble.take_if(|trouble| {
                let owed = if trouble.finding.reason == Reason::CreateRefused { live } else { registered };
                owed >= granted.slots as usize && !trouble.holds(now)
            });
            let no_room = grant.limit.as_ref().is_some_and(|limit| limit.reason() == "NoRoom");
            let crowded = no_room && granted.slots < kept.need && !kept.rests(now);
            kept.crowded_since = crowded.then(|| kept.crowded_since.unwrap_or(now));
        }
        // A worker that finds no master waits up to 15 s to try again, and one of another version
        // never gets in.
        let serves = |lockstep| lockstep == &survey.lockstep || !survey.quiet;
        if !survey.master.is_some_and(|pod| pod.is_ready() && pod.lockstep.as_ref().is_none_or(serves)) {
            return;
        }
        let may_create = |group: usize| {
            let kept = &memory.groups[group];
            !kept.rests(now) && !kept.trouble.as_ref().is_some_and(|trouble| trouble.holds(now))
        };
        let is_free = |name: &String| {
            !memory.taken.contains(name)
                && survey.seen.pods.binary_search_by(|pod| pod.name.cmp(name)).is_err()
        };

        // The fence took an executor from its application, and the master will not place another
        // until a worker arrives. So one does, slots or no slots.
        for worker in survey.workers.iter().filter(|worker| worker.fenced_busy && !worker.clear) {
            let settled =
                worker.pod.intent.is_some_and(|intent| intent.replaced || intent.cause == Cause::Reclaim);
            let group = worker.group.into_iter().chain(0..short.len()).find(|group| may_create(*group));
            let fence = worker.pod.latest_fence();
            if let Some(group) = group.filter(|_| !settled && self.replacements(&fence).next().is_none()) {
                let stem = &crate::api::valid::digest(fence.as_str().into())[..6];
                let names =
                    (0..).map(|n| worker_name(cluster, &cluster.groups[group], format_args!("r{stem}{n}")));
                let create = |name| Action::Create { group, name, replaces: Some(fence.clone()) };
                self.actions.extend(names.filter(is_free).take(1).map(create));
                short[group] = short[group].saturating_sub(1);
            }
        }
        // A create whose reply was lost is repeated, not added to.
        for (group, short) in short.into_iter().enumerate().filter(|(group, _)| may_create(*group)) {
            let unconfirmed = &memory.groups[group].unconfirmed;
            let lowest = (0..).map(|n| worker_name(cluster, &cluster.groups[group], n));
            let others = lowest.filter(|name| !unconfirmed.contains(name));
            let names = unconfirmed.iter().cloned().chain(others).filter(is_free);
            let create = |name| Action::Create { group, name, replaces: None };
            self.actions.extend(names.take(short.min(MOST_CREATED)).map(create));
        }
    }

    fn fence(&mut self, worker: &Worker, intent: Intent) -> bool {
        let host = worker.pod.ip.filter(|_| worker.standing() == Some(Standing::Alive));
        let intent = Intent { replaced: false, fence: self.unused_fence(worker), ..intent };
        self.actions.extend(host.map(|host| Action::Fence { pod: worker.pod.into(), host, intent }));
        host.is_some()
    }

    fn mark(&mut self, worker: &Worker, intent: Option<Intent>) {
        if worker.pod.intent != intent {
            self.actions.push(Action::Mark { pod: worker.pod.into(), intent });
        }
    }

    /// `as_seen` is for decisions that rest on the pod's own status or annotations.
    fn delete(&mut self, worker: &Worker, cause: Cause, as_seen: bool) {
        let resource_version = as_seen.then(|| worker.pod.resource_version.clone());
        self.actions.push(Action::Delete { pod: worker.pod.into(), resource_version, cause });
    }
}

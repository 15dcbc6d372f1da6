//! Pure: the status of one run, from its last status and from what has become of its driver.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tidepool_api::application::{Application, ApplicationStatus, Phase, Restart};
use tidepool_api::field::duration;
use tidepool_api::names;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{ContainerState, PodView};
use tidepool_common::time::elapsed;

use super::outcome::{Ended, Kind, Outcome};
use crate::cluster::drivers::Progress;
use crate::runtime::clock::{after, whole_seconds};
use crate::runtime::conditions::Conditions;

/// Before the second attempt. It doubles with each short attempt in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// After an attempt of this length, the pause is the first again.
const HEALTHY: Duration = Duration::from_secs(300);
/// How long a kubelet has to say how a driver that timed out has ended. It may have succeeded just before.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(60);

/// The conditions of a run that goes on.
pub const HOLDS_NODE: &str = "HoldsNode";
pub const EDIT_PENDING: &str = "EditPending";

/// Where the attempt after the last that ended has got to.
pub enum Attempt<'a> {
    /// It has no pod. With why, unless nothing new can be said.
    Waiting(Option<Explanation>),
    Started(&'a PodView, &'a Progress),
    /// Its pod was there, and is gone with no outcome.
    Vanished,
}

pub struct Run<'a> {
    pub object: &'a Application,
    pub status: &'a ApplicationStatus,
    pub now: Timestamp,
}

/// The API server has checked these.
pub fn span(text: Option<&String>) -> Option<Duration> {
    duration("", text?).ok()
}

impl Run<'_> {
    pub fn deadline(&self) -> Option<Timestamp> {
        self.deadline_of(self.status)
    }

    fn deadline_of(&self, status: &ApplicationStatus) -> Option<Timestamp> {
        Some(after(status.start_time.as_ref()?.0, span(self.object.spec.timeout.as_ref())?))
    }

    /// When a run that has timed out ends although its driver's kubelet has not answered.
    pub fn kubelet_deadline(&self, pod: &PodView) -> Option<Timestamp> {
        let deadline = self.deadline()?;
        let driver = pod.driver.as_ref().filter(|driver| driver.is_stopping || pod.deleting)?;
        let stopped = driver.stop.map_or(deadline, |stop| stop.since.max(deadline));
        Some(after(stopped, KUBELET_TIMEOUT))
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        if super::gitops::tracking_mark(self.object).is_some() {
            return None;
        }
        Some(after(self.status.end_time.as_ref()?.0, span(self.object.spec.ttl.as_ref())?))
    }

    /// The submitter's latest heartbeat, while that matters.
    pub fn heartbeat(&self) -> Option<&String> {
        self.object.annotations().get(names::HEARTBEAT).filter(|_| self.status.end_time.is_none())
    }

    /// Whether a driver could start now, for all that the Application itself says.
    pub fn wants_driver(&self) -> bool {
        self.status.end_time.is_none()
            && !self.object.spec.suspend
            && !self.is_cancelled()
            && self.end_after_edit().is_none()
            && self.status.retry_time.as_ref().is_none_or(|time| time.0 <= self.now)
            && self.deadline().is_none_or(|deadline| self.now < deadline)
    }

    fn is_cancelled(&self) -> bool {
        self.object.annotations().contains_key(names::CANCEL)
    }

    /// How the run ends if an edit between two attempts has taken away the next.
    fn end_after_edit(&self) -> Option<Explanation> {
        let (spec, status) = (&self.object.spec, self.status);
        if spec.restart == Restart::Always || status.attempt > status.ended_attempts {
            return None;
        }
        if status.exit_code == Some(0) {
            return Some(Reason::Completed.because(""));
        }
        let message = format!("attempt {} did not succeed, and an edit has left it no retry", status.attempt);
        (status.failures > spec.retries).then(|| Reason::NoRetryLeft.because(message))
    }

    /// Whether the run fails if its current driver is interrupted.
    pub fn is_last_attempt(&self) -> bool {
        self.object.spec.restart == Restart::Never && self.status.failures >= self.object.spec.retries
    }

    pub fn next_status(&self, attempt: Attempt, has_lost_submitter: bool) -> ApplicationStatus {
        let mut next = self.status.clone();
        next.observed_generation = self.object.metadata.generation.unwrap_or_default();
        if next.end_time.is_some() {
            return next;
        }
        if let Attempt::Started(pod, progress) = attempt {
            self.record_driver(&mut next, pod, progress);
        }
        if let Attempt::Started(pod, _) = attempt
            && let Some(driver) = &pod.driver
            && let Some(end) = &driver.end
        {
            let was_seen_running = self.status.driver_pod == pod.name && self.status.phase == Phase::Running;
            let ended = Ended { end, stop: driver.stop, was_seen_running, deadline: self.deadline_of(&next) };
            let lasted = pod.accepted.map(|start| elapsed(start, end.at.unwrap_or(self.now)));
            if end.may_have_run && lasted >= Some(HEALTHY) {
                next.short_attempts = 0;
            }
            next.exit_code = end.exit_code;
            self.end_attempt(&mut next, Outcome::of(&ended, &self.object.spec, self.now), end.at);
        } else if matches!(attempt, Attempt::Vanished) {
            self.end_attempt(&mut next, Outcome::vanished(), None);
        } else if let (Attempt::Waiting(_), Some(why)) = (&attempt, self.end_after_edit()) {
            self.end_run(&mut next, why, None);
        } else if self.is_cancelled() {
            self.end_run(
                &mut next,
                Reason::Cancelled.because("it was cancelled with `tidepool cancel`"),
                None,
            );
        } else if has_lost_submitter {
            self.end_run(&mut next, Outcome::cancelled().why, None);
        } else if let Attempt::Waiting(Some(why)) = &attempt
            && why.reason == Reason::PackagesFailed
            && self.object.spec.restart == Restart::Never
        {
            self.end_run(&mut next, why.clone(), None);
        } else if self.has_timed_out(&attempt) {
            self.end_run(&mut next, Outcome::timed_out(&self.object.spec).why, None);
        } else {
            self.describe(&mut next, attempt);
        }
        next
    }

    fn record_driver(&self, next: &mut ApplicationStatus, pod: &PodView, progress: &Progress) {
        if next.driver_pod != pod.name {
            next.attempt = next.ended_attempts + 1;
            next.driver_pod.clone_from(&pod.name);
            next.app_id.clear();
            next.exit_code = None;
            next.retry_time = None;
        }
        if next.start_time.is_none() {
            next.start_time = pod.accepted.map(Time);
        }
        if let Some(id) = &progress.app_id {
            next.app_id.clone_from(id);
        }
        if self.object.labels().contains_key(names::SCHEDULE) {
            next.first_executors = next.first_executors.max(progress.first_executors);
        }
    }

    fn has_timed_out(&self, attempt: &Attempt) -> bool {
        let limit = match attempt {
            Attempt::Started(pod, _) if pod.node.is_some() => self.kubelet_deadline(pod),
            _ => self.deadline(),
        };
        limit.is_some_and(|limit| self.now >= limit)
    }

    /// Says what an attempt that has not ended is doing.
    fn describe(&self, next: &mut ApplicationStatus, attempt: Attempt) {
        if self.object.spec.suspend {
            return set_phase(
                next,
                Phase::Suspended,
                Some(Reason::Suspended.because("spec.suspend is true")),
                self.now,
            );
        }
        match attempt {
            Attempt::Started(pod, progress) => self.describe_driver(next, pod, progress),
            // It has not ended for good: an edit brings it back.
            Attempt::Waiting(Some(why)) if why.reason == Reason::InvalidSpec => {
                set_phase(next, Phase::Failed, Some(why), self.now);
            }
            Attempt::Waiting(Some(why)) => set_phase(next, Phase::Waiting, Some(why), self.now),
            _ if next.phase == Phase::Waiting => {}
            _ => set_phase(next, Phase::Waiting, None, self.now),
        }
    }

    fn describe_driver(&self, next: &mut ApplicationStatus, pod: &PodView, progress: &Progress) {
        let held = progress.held_node.as_ref().map(|held| held.why.clone());
        let pending = match &pod.container {
            ContainerState::Stuck(why) => Some(format!("its driver cannot start: {why}")),
            ContainerState::Waiting => {
                let secret = self.object.spec.files.as_ref().and_then(|files| files.secret.as_ref());
                let check = secret
                    .map(|name| format!("check that the Secret {name:?} exists, and "))
                    .unwrap_or_default();
                Some(format!(
                    "its driver's pod is starting: if this lasts, {check}see the events of {}",
                    pod.name
                ))
            }
            _ => None,
        };
        match pending {
            Some(message) => {
                let why = held.clone().unwrap_or(Reason::DriverPending.because(message));
                set_phase(next, Phase::Waiting, Some(why), self.now);
            }
            None => set_phase(next, Phase::Running, progress.obstacle.clone().or(held.clone()), self.now),
        }

        let maker = Conditions { previous: &self.status.conditions, generation: None, now: self.now };
        if let Some(why) = held {
            next.conditions.push(maker.make(HOLDS_NODE, true, why.reason.name(), why.message));
        }
        let has_digest = pod.driver.as_ref().is_some_and(|driver| driver.spec_digest.is_some());
        if has_digest && pod.is_running() && self.is_edited_since(pod) {
            let message = "the spec was edited after this driver started, so only a later attempt gets the edit: to \
                           start again now, set spec.suspend to true, and to false once the driver has stopped";
            next.conditions.push(maker.make(EDIT_PENDING, true, "DriverRuns", message.into()));
        }
    }

    fn end_attempt(&self, next: &mut ApplicationStatus, outcome: Outcome, at: Option<Timestamp>) {
        let Outcome { mut why, kind } = outcome;
        let spec = &self.object.spec;
        next.ended_attempts = next.attempt;
        if !matches!(kind, Kind::Success | Kind::Excused) {
            next.failures = next.failures.saturating_add(1);
        }
        let goes_on = match kind {
            Kind::Final => false,
            Kind::Excused => true,
            _ if spec.restart == Restart::Always => true,
            Kind::Success | Kind::NoRetry => false,
            Kind::Failure | Kind::Interruption => next.failures <= spec.retries,
        };
        if goes_on {
            return self.pause(next, kind, &why);
        }
        if kind == Kind::Interruption {
            why = why.reason.because(format!(
                "{}. It may have written part of its output, and has no retry left: if it is safe to run again, \
                 give it spec.retries",
                why.message
            ));
        }
        self.end_run(next, why, at);
    }

    fn pause(&self, next: &mut ApplicationStatus, kind: Kind, why: &Explanation) {
        let pause = FIRST_PAUSE.saturating_mul(1 << next.short_attempts.min(16)).min(LONGEST_PAUSE);
        next.short_attempts = next.short_attempts.saturating_add(1);
        next.retry_time = Some(Time(whole_seconds(after(self.now, pause))));
        let (reason, message) = match kind {
            Kind::Success => {
                (Reason::Restarting, "its driver exited with code 0, and spec.restart is Always")
            }
            Kind::Interruption | Kind::Excused => (why.reason, why.message.as_str()),
            _ => (Reason::Retrying, why.message.as_str()),
        };
        let why = reason.because(format!("after attempt {}: {message}", next.attempt));
        let phase = if self.object.spec.suspend { Phase::Suspended } else { Phase::Waiting };
        set_phase(next, phase, Some(why), self.now);
    }

    fn end_run(&self, next: &mut ApplicationStatus, why: Explanation, at: Option<Timestamp>) {
        let at = at.unwrap_or(whole_seconds(self.now));
        let took = next.start_time.as_ref().map(|start| elapsed(start.0, at).as_secs());
        next.duration = match took {
            None => String::new(),
            Some(seconds @ ..120) => format!("{seconds}s"),
            Some(seconds @ ..3600) => format!("{}m{}s", seconds / 60, seconds % 60),
            Some(seconds) => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        };
        next.end_time = Some(Time(at));
        next.retry_time = None;
        let phase = if why.reason == Reason::Completed { Phase::Succeeded } else { Phase::Failed };
        set_phase(next, phase, Some(why), self.now);
    }
}

/// Sets the phase, with its reason and the condition that goes with it.
pub fn set_phase(status: &mut ApplicationStatus, phase: Phase, why: Option<Explanation>, now: Timestamp) {
    status.phase = phase;
    (status.reason, status.message) =
        why.map(|why| (why.reason.name().into(), why.message)).unwrap_or_default();
    let kind = match phase {
        Phase::Succeeded => Some("Complete"),
        Phase::Failed => Some("Failed"),
        _ => None,
    };
    let maker = Conditions { previous: &status.conditions, generation: None, now };
    status.conditions =
        Vec::from_iter(kind.map(|kind| maker.make(kind, true, &status.reason, status.message.clone())));
}

//! The decisions about one run: no client, no clock and no await.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use crate::api::application::{Application, ApplicationStatus, Phase};
use crate::api::names;
use crate::api::reason::{Explanation, Reason};
use crate::api::valid::duration;
use crate::cluster::drivers::Progress;
use crate::pods::{ContainerState, End, PodView};
use crate::runtime::clock::{after, elapsed, whole_seconds};
use crate::runtime::conditions::Conditions;

/// Before the second attempt. It doubles from there.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// How long after the deadline we wait for the kubelet to say how a driver ended. It may have succeeded just before.
const LAST_WORD: Duration = Duration::from_secs(60);
/// For sidecars to end by themselves once the driver has.
pub const LINGER: Duration = Duration::from_secs(5);

/// Where the attempt after the last that ended has got to.
pub enum Attempt<'a> {
    /// It has no pod. With why, unless nothing new can be said.
    Waiting(Option<Explanation>),
    Started(&'a PodView, Progress),
    /// Its pod was there, and is gone with no outcome.
    Vanished,
}

/// What is done to a pod.
#[derive(Debug, PartialEq)]
pub enum Chore {
    Release,
    Stop,
    Delete,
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
        Some(after(self.status.start_time.as_ref()?.0, span(self.object.spec.timeout.as_ref())?))
    }

    pub fn last_word(&self) -> Option<Timestamp> {
        self.deadline().map(|deadline| after(deadline, LAST_WORD))
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        Some(after(self.status.end_time.as_ref()?.0, span(self.object.spec.ttl.as_ref())?))
    }

    /// Whether a driver could start now, for all that the Application itself says.
    pub fn wants_driver(&self) -> bool {
        self.status.end_time.is_none()
            && !self.object.spec.suspend
            && self.status.retry_time.as_ref().is_none_or(|time| time.0 <= self.now)
            && self.deadline().is_none_or(|deadline| self.now < deadline)
    }

    /// It goes by the stored status, so that no pod is let go before its outcome is safe.
    pub fn chore(&self, pod: &PodView, must_leave: bool) -> Option<Chore> {
        let driver = pod.driver.as_ref()?;
        if driver.attempt > self.status.ended_attempts && self.status.end_time.is_none() {
            // An edit may be the cure for a driver that cannot start.
            let is_mended = matches!(pod.container, ContainerState::Stuck(_))
                && Some(pod.revision.parse().unwrap_or(0)) < self.object.metadata.generation;
            let goes = self.object.spec.suspend || must_leave || is_mended;
            let is_late = self.deadline().is_some_and(|deadline| self.now >= deadline)
                && pod.node.is_some()
                && !driver.is_stopping;
            let chore = if goes { Some(Chore::Delete) } else { is_late.then_some(Chore::Stop) };
            return chore.filter(|_| !pod.deleting && driver.end.is_none());
        }
        let lingers =
            driver.end.as_ref().and_then(|end| end.at).is_none_or(|at| elapsed(at, self.now) >= LINGER);
        match driver.takes_room && !pod.deleting {
            true if pod.node.is_none() => Some(Chore::Delete),
            true if lingers && !driver.is_stopping => Some(Chore::Stop),
            _ => driver.is_held.then_some(Chore::Release),
        }
    }

    pub fn next_status(&self, attempt: Attempt, is_cancelled: bool) -> ApplicationStatus {
        let mut next = self.status.clone();
        next.observed_generation = self.object.metadata.generation.unwrap_or_default();
        if let Attempt::Started(pod, progress) = &attempt {
            if next.driver_pod != pod.name {
                (next.attempt, next.driver_pod) = (next.ended_attempts + 1, pod.name.clone());
                (next.app_id, next.exit_code, next.retry_time) = Default::default();
            }
            next.start_time = next.start_time.or(pod.accepted.map(Time));
            next.app_id = progress.app_id.clone().unwrap_or(next.app_id);
            let is_scheduled = self.object.labels().contains_key(names::SCHEDULE);
            next.first_executors =
                next.first_executors.max(progress.first_executors.filter(|_| is_scheduled));
        }
        let end = if let Attempt::Started(pod, _) = &attempt {
            pod.driver.as_ref().and_then(|it| it.end.as_ref())
        } else {
            None
        };
        let is_bound = matches!(&attempt, Attempt::Started(pod, _) if pod.node.is_some());
        let deadline = if is_bound { self.last_word() } else { self.deadline() };
        let (phase, why) = match (attempt, end) {
            _ if next.end_time.is_some() => return next,
            (_, Some(end)) => self.judge(end, &mut next),
            (Attempt::Vanished, _) => self.end(&mut next, None, Reason::DriverLost.because(
                "its driver's pod was removed by force, so it may or may not have succeeded: check its output",
            )),
            _ if is_cancelled => self.end(&mut next, None, Reason::Cancelled.because("`tidepool submit` was killed while it waited")),
            _ if deadline.is_some_and(|deadline| self.now >= deadline) => self.end(&mut next, None, self.timed_out()),
            _ if self.object.spec.suspend => (Phase::Suspended, Some(Reason::Suspended.because("spec.suspend is true"))),
            (Attempt::Started(pod, progress), _) => match &pod.container {
                ContainerState::Stuck(why) => {
                    (Phase::Waiting, Some(Reason::DriverPending.because(format!("its driver cannot start: {why}"))))
                }
                ContainerState::Waiting => {
                    let words = format!("its driver's pod is starting: if this lasts, see the events of {}", pod.name);
                    (Phase::Waiting, Some(Reason::DriverPending.because(words)))
                }
                _ => (Phase::Running, progress.obstacle),
            },
            // It has not ended for good: an edit brings it back.
            (Attempt::Waiting(Some(why)), _) if why.reason == Reason::InvalidSpec => (Phase::Failed, Some(why)),
            (Attempt::Waiting(None), _) if next.phase == Phase::Waiting => return next,
            (Attempt::Waiting(why), _) => (Phase::Waiting, why),
        };
        say(&mut next, phase, why, self.now);
        next
    }

    fn judge(&self, end: &End, next: &mut ApplicationStatus) -> (Phase, Option<Explanation>) {
        (next.ended_attempts, next.exit_code) = (next.attempt, end.exit_code);
        let (main, words) = (&self.object.spec.main, end.words.as_str());
        let (why, is_final) = match (end.exit_code, end.reason.as_str(), words) {
            (Some(0), ..) => (Reason::Completed.because(""), true),
            (_, "DeadlineExceeded", _) if self.object.spec.timeout.is_some() => (self.timed_out(), true),
            _ if end.was_interrupted => (Reason::Interrupted.because("its driver was evicted or deleted"), false),
            (.., "tidepool: no main") => (Reason::MainNotFound.because(format!(
                "spec.main: {main:?} is neither a key of spec.files nor a path in the image"
            )), true),
            (.., "tidepool: no upload") => (Reason::UploadMissing.because(
                "its files were too large for a ConfigMap, and `tidepool submit` was no longer there to copy them: submit it again",
            ), true),
            _ if words.contains("No main class set") || words.contains("Failed to get main class") => {
                (Reason::NoMainClass.because(format!("spec.mainClass: is needed, since {main:?} names none. {words}")), true)
            }
            _ if words.starts_with("Error: Failed to load class") => {
                (Reason::NoMainClass.because(format!("spec.mainClass: is not in {main:?}. {words}")), true)
            }
            (_, "OOMKilled", _) => (Reason::OOMKilled.because(
                "its driver ran out of memory: raise spark.driver.memoryOverhead in spec.sparkConf, and any memory limit in \
                 spec.driver.podTemplate",
            ), false),
            (code, reason, _) => {
                let how = code.map_or(format!("did not run ({reason})"), |code| format!("exited with code {code}"));
                let cure = if words.starts_with("java.lang.OutOfMemoryError") { ": raise spec.driver.memory" } else { "" };
                let colon = if words.is_empty() { "" } else { ": " };
                (Reason::DriverFailed.because(format!("its driver {how}{colon}{words}{cure}")), false)
            }
        };
        next.failures += u32::from(![Reason::Completed, Reason::Interrupted].contains(&why.reason));
        if is_final || (why.reason != Reason::Interrupted && next.failures > self.object.spec.retries) {
            return self.end(next, end.at, why);
        }
        let pause = FIRST_PAUSE.saturating_mul(1 << (next.attempt - 1).min(16)).min(LONGEST_PAUSE);
        next.retry_time = Some(Time(whole_seconds(after(self.now, pause))));
        let reason = if why.reason == Reason::Interrupted { why.reason } else { Reason::Retrying };
        (Phase::Waiting, Some(reason.because(format!("after attempt {}: {}", next.attempt, why.message))))
    }

    fn timed_out(&self) -> Explanation {
        let timeout = self.object.spec.timeout.as_deref().unwrap_or_default();
        Reason::DeadlineExceeded.because(format!("it took longer than {timeout}: raise spec.timeout"))
    }

    fn end(
        &self,
        next: &mut ApplicationStatus,
        at: Option<Timestamp>,
        why: Explanation,
    ) -> (Phase, Option<Explanation>) {
        let at = at.unwrap_or(whole_seconds(self.now));
        let took = next.start_time.as_ref().map(|start| elapsed(start.0, at).as_secs());
        next.duration = match took {
            None => String::new(),
            Some(seconds @ ..120) => format!("{seconds}s"),
            Some(seconds @ ..3600) => format!("{}m{}s", seconds / 60, seconds % 60),
            Some(seconds) => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        };
        (next.end_time, next.retry_time) = (Some(Time(at)), None);
        (if why.reason == Reason::Completed { Phase::Succeeded } else { Phase::Failed }, Some(why))
    }
}

/// Sets the phase, with its reason and the condition that goes with it.
pub fn say(status: &mut ApplicationStatus, phase: Phase, why: Option<Explanation>, now: Timestamp) {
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

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::typed;

    use super::*;
    use crate::pods::DriverView;

    /// The status after drivers that ended so, of an Application with one retry.
    fn after_ends(ends: &[End]) -> ApplicationStatus {
        let object = Application::new("a", typed(json!({"cluster": "etl", "main": "a.jar", "retries": 1})));
        ends.iter().zip(1..).fold(ApplicationStatus::default(), |status, (end, attempt)| {
            let driver = DriverView {
                application: String::new(),
                user: String::new(),
                attempt,
                is_held: true,
                takes_room: false,
                is_stopping: false,
                end: Some(end.clone()),
            };
            let pod = PodView {
                name: attempt.to_string(),
                driver: Some(driver.into()),
                ..PodView::from(&k8s_openapi::api::core::v1::Pod::default())
            };
            let run = Run { object: &object, status: &status, now: Timestamp::UNIX_EPOCH };
            assert_eq!(run.chore(&pod, false), None, "the pod is let go before its outcome is stored");
            run.next_status(Attempt::Started(&pod, Progress::default()), false)
        })
    }

    /// Stored names are spelt out, so that they cannot change with the code.
    #[test]
    fn a_run_that_an_earlier_operator_began_is_carried_on() {
        let object: Application = typed(json!({
            "metadata": {"name": "a", "uid": "u"},
            "spec": {"cluster": "etl", "main": "a.py", "retries": 1},
            "status": {"phase": "Running", "attempt": 2, "endedAttempts": 1, "failures": 1, "driverPod": "a-a103d-2"},
        }));
        let ended = json!({"name": "spark", "state": {"terminated": {"exitCode": 1}}});
        let pod: k8s_openapi::api::core::v1::Pod = typed(json!({
            "metadata": {"name": "a-a103d-2", "annotations": {"tidepool.dev/attempt": "2"}, "finalizers": ["tidepool.dev/outcome"]},
            "spec": {"containers": []},
            "status": {"phase": "Failed", "containerStatuses": [ended]},
        }));
        let (pod, now) = (PodView::from(&pod), Timestamp::UNIX_EPOCH);
        assert_eq!(crate::cluster::drivers::name("a", "u", 2), pod.name);
        let run = Run { object: &object, status: object.status.as_ref().unwrap(), now };
        let status = &run.next_status(Attempt::Started(&pod, Progress::default()), false);
        assert_eq!((status.phase, status.failures), (Phase::Failed, 2));
        assert_eq!(Run { status, ..run }.chore(&pod, false), Some(Chore::Release));
    }

    #[test]
    fn only_a_failure_that_another_try_could_cure_uses_a_retry() {
        let exit = |code, words: &str| End { exit_code: Some(code), words: words.into(), ..End::default() };
        let (evicted, killed) = (
            End { was_interrupted: true, ..exit(143, "") },
            End { reason: "OOMKilled".into(), ..exit(137, "") },
        );
        for (ends, phase, reason, says) in [
            (vec![exit(1, "Boom: no")], Phase::Waiting, "Retrying", "code 1: Boom: no"),
            (vec![exit(1, ""), exit(3, "Boom: no")], Phase::Failed, "DriverFailed", "code 3: Boom: no"),
            (vec![exit(1, ""), evicted.clone(), evicted.clone()], Phase::Waiting, "Interrupted", "attempt 3"),
            (vec![evicted.clone(), exit(1, ""), exit(0, "")], Phase::Succeeded, "Completed", ""),
            (vec![End { exit_code: Some(0), ..evicted }], Phase::Succeeded, "Completed", ""),
            (vec![killed.clone(), killed], Phase::Failed, "OOMKilled", "spark.driver.memoryOverhead"),
            (vec![exit(2, "tidepool: no main")], Phase::Failed, "MainNotFound", "a.jar"),
        ] {
            let status = after_ends(&ends);
            assert_eq!((status.phase, status.reason.as_str()), (phase, reason));
            assert!(
                status.message.contains(says) && status.end_time.is_some() == (phase != Phase::Waiting),
                "{status:?}"
            );
        }
    }
}

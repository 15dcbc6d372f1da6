//! Pure: why an attempt ended, and whether another may follow.

use jiff::Timestamp;
use tidepool_api::application::ApplicationSpec;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{End, Stop, StopCause};
use tidepool_launcher::failure::Kind as FailureKind;

/// What a shell reports for SIGKILL and SIGTERM.
const SIGNALLED: [i32; 2] = [137, 143];

#[derive(Debug)]
pub struct Outcome {
    pub why: Explanation,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Success,
    /// The driver failed by itself, and another may do better.
    Failure,
    /// Something outside the job ended a driver that may have run.
    Interruption,
    /// The driver never started, or a person suspended it. The next attempt uses no retry.
    Excused,
    /// A retry would fail in the same way, or could repeat a success.
    NoRetry,
    /// Not even `restart: Always` starts another.
    Final,
}

/// What is known of a driver that has ended.
pub struct Ended<'a> {
    pub end: &'a End,
    /// Why the operator stopped it, if it did.
    pub stop: Option<Stop>,
    /// A node that restarts can make a pod look as if it had never started.
    pub was_seen_running: bool,
    /// When `timeout` runs out, by the spec as it is now.
    pub deadline: Option<Timestamp>,
}

impl Outcome {
    fn new(kind: Kind, why: Explanation) -> Self {
        Self { why, kind }
    }

    pub fn of(ended: &Ended, spec: &ApplicationSpec, now: Timestamp) -> Self {
        if ended.end.exit_code == Some(0) {
            return Self::new(Kind::Success, Reason::Completed.because(""));
        }
        let may_have_run = ended.end.may_have_run || ended.was_seen_running;
        let why = match ended.stop_cause() {
            Some(StopCause::Timeout) if ended.deadline.is_some_and(|deadline| deadline <= now) => {
                return Self::timed_out(spec);
            }
            Some(StopCause::Suspended) => return Self::new(Kind::Excused, stopped(StopCause::Suspended)),
            Some(cause) => stopped(cause),
            None if ended.end.was_interrupted => interrupted(ended.end, may_have_run),
            None => return failed(ended.end, spec),
        };
        Self::new(if may_have_run { Kind::Interruption } else { Kind::Excused }, why)
    }

    pub fn timed_out(spec: &ApplicationSpec) -> Self {
        let timeout = spec.timeout.as_deref().unwrap_or_default();
        let message = format!("it took longer than {timeout}: raise spec.timeout");
        Self::new(Kind::Final, Reason::DeadlineExceeded.because(message))
    }

    pub fn cancelled() -> Self {
        Self::new(
            Kind::Final,
            Reason::Cancelled.because("`spark-submit` was killed, or lost its network, while it waited"),
        )
    }

    pub fn vanished() -> Self {
        let message =
            "its driver's pod was removed by force, so it may or may not have succeeded: check its output";
        Self::new(Kind::NoRetry, Reason::DriverLost.because(message))
    }
}

impl Ended<'_> {
    fn stop_cause(&self) -> Option<StopCause> {
        let Some(stop) = self.stop else {
            // A pod's template, or an earlier release, may have given the kubelet a deadline.
            return (self.end.reason == "DeadlineExceeded").then_some(StopCause::Timeout);
        };
        let ended_by_itself = self.end.exit_code.is_some_and(|code| !SIGNALLED.contains(&code))
            && self.end.at.is_some_and(|at| at < stop.since);
        (!ended_by_itself).then_some(stop.cause)
    }
}

fn stopped(cause: StopCause) -> Explanation {
    match cause {
        StopCause::Suspended => Reason::Suspended.because("its driver was stopped by spec.suspend"),
        StopCause::Timeout => Reason::DeadlineExceeded
            .because("its driver was stopped at an earlier deadline than spec.timeout now gives"),
        StopCause::Drain => Reason::Interrupted.because("its driver was stopped so that its node can be drained"),
        StopCause::MasterLost => Reason::MasterLost.because(
            "the Spark master lost its state, or what this job had asked of it (the Cluster's condition Recoverable \
             says whether it can keep its state)",
        ),
        StopCause::ClusterSuspended => {
            Reason::ClusterSuspended.because("its driver was stopped because its Cluster was suspended")
        }
        StopCause::ClusterDeleted => {
            Reason::ClusterDeleted.because("its driver was stopped because its Cluster was deleted")
        }
    }
}

fn interrupted(end: &End, may_have_run: bool) -> Explanation {
    let mut message = String::from(if may_have_run {
        "its driver was evicted or deleted"
    } else {
        "its driver's pod was removed before it started"
    });
    if !end.disruption.is_empty() {
        message += &format!(" ({})", end.disruption);
    }
    Reason::Interrupted.because(message)
}

fn failed(end: &End, spec: &ApplicationSpec) -> Outcome {
    let main = &spec.main;
    let exception = &end.message;
    match end.failure {
        FailureKind::NoMain => {
            let message =
                format!("spec.main: {main:?} is neither a key of spec.files nor a path in the image");
            Outcome::new(Kind::NoRetry, Reason::MainNotFound.because(message))
        }
        FailureKind::NoUpload => {
            let message = "its files were too large for a ConfigMap, and `tidepool submit` was no longer there to \
                           copy them: submit it again";
            Outcome::new(Kind::Final, Reason::UploadMissing.because(message))
        }
        FailureKind::NoMainClass => {
            let message = format!("spec.mainClass: is needed, since {main:?} names none. {exception}");
            Outcome::new(Kind::NoRetry, Reason::NoMainClass.because(message))
        }
        FailureKind::MainClassNotFound => {
            let message = format!("spec.mainClass: is not in {main:?}. {exception}");
            Outcome::new(Kind::NoRetry, Reason::NoMainClass.because(message))
        }
        _ if end.reason == "OOMKilled" => {
            let message = "its driver ran out of memory: raise spark.driver.memoryOverhead in spec.sparkConf, and \
                           any memory limit in spec.driver.podTemplate";
            Outcome::new(Kind::Failure, Reason::OOMKilled.because(message))
        }
        _ => Outcome::new(Kind::Failure, Reason::DriverFailed.because(exit_message(end))),
    }
}

fn exit_message(end: &End) -> String {
    let mut message = match end.exit_code {
        Some(code) => format!("its driver exited with code {code}"),
        None => format!("its driver's pod failed ({})", end.reason),
    };
    if !end.message.is_empty() {
        message += &format!(": {}", end.message);
    }
    // Spark's account of a failed task is long, so the advice comes before it.
    let advice = match end.failure {
        FailureKind::DriverOutOfHeap => return format!("{message}: raise spec.driver.memory"),
        FailureKind::DriverPythonOutOfMemory => {
            "Python ran out of memory in the driver: collect less, or raise spark.driver.memoryOverhead in spec.sparkConf"
        }
        FailureKind::ExecutorOutOfHeap => {
            "an executor ran out of heap: raise spark.executor.memory in spec.sparkConf"
        }
        FailureKind::ExecutorKilled => {
            "an executor was killed, most likely because its worker ran out of memory: raise memoryOverhead in the \
             Cluster's worker group"
        }
        FailureKind::ExecutorPythonOutOfMemory => {
            "Python ran out of memory in an executor: raise memoryOverhead in the Cluster's worker group, and any \
             spark.executor.pyspark.memory"
        }
        FailureKind::ExecutorPythonCrashed => {
            "Python crashed in an executor, or was killed for lack of memory: for that, raise memoryOverhead in the \
             Cluster's worker group"
        }
        _ => return message,
    };
    format!("{advice}; {message}")
}

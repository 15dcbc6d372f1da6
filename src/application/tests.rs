//! The life of one run, as tables: what its drivers' pods show, and what its status then says.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tidepool_api::application::{Application, ApplicationStatus, Phase};
use tidepool_api::reason::Reason;
use tidepool_client::pods::{PodView, StopCause};
use tidepool_testkit::{merged, typed};

use super::cleanup::PodCleanup;
use super::observe::{ClusterWord, Observed};
use super::plan::{StatusWrite, plan};
use super::run::{Attempt, Run};
use crate::cluster::drivers::{Answer, Progress};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn application(spec: Value) -> Application {
    let spec = merged(json!({"cluster": "etl", "main": "a.jar"}), spec);
    typed(json!({"metadata": {"name": "a", "uid": "u", "generation": 1}, "spec": spec}))
}

/// The pod of an attempt that its kubelet took on at second 0, with `rest` over that.
fn pod(attempt: u32, rest: &Value) -> PodView {
    let annotations = json!({"tidepool.dev/attempt": attempt.to_string(), "tidepool.dev/revision": "1"});
    let base = json!({
        "metadata": {"name": format!("a-{attempt}"), "annotations": annotations, "finalizers": ["tidepool.dev/outcome"]},
        "spec": {"nodeName": "n", "containers": []},
        "status": {"startTime": at(0)},
    });
    PodView::from(&typed::<Pod>(merged(base, rest.clone())))
}

fn in_state(phase: &str, state: Value) -> Value {
    json!({"status": {"phase": phase, "containerStatuses": [{"name": "spark", "state": state}]}})
}

fn running() -> Value {
    in_state("Running", json!({"running": {}}))
}

fn exits_at(second: i64, code: i32, output: &str) -> Value {
    let state = json!({"terminated": {"exitCode": code, "message": output, "finishedAt": at(second)}});
    in_state(if code == 0 { "Succeeded" } else { "Failed" }, state)
}

fn exits(code: i32, output: &str) -> Value {
    exits_at(10, code, output)
}

fn evicted() -> Value {
    let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"});
    let status =
        json!({"reason": "Evicted", "message": "The node was low on memory", "conditions": [condition]});
    merged(exits(137, ""), json!({"status": status}))
}

fn turned_away() -> Value {
    json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}})
}

/// What the operator's stop at second 9 adds to a pod.
fn stopped(cause: &str, pod: Value) -> Value {
    let stop = json!({"cause": cause, "since": at(9)}).to_string();
    let marks = json!({"metadata": {"annotations": {"tidepool.dev/stop": stop}}, "spec": {"activeDeadlineSeconds": 1}});
    merged(pod, marks)
}

/// The status after drivers that ended so, one after another.
fn after_ends(spec: Value, ends: &[Value]) -> ApplicationStatus {
    let (object, mut status) = (application(spec), ApplicationStatus::default());
    for (end, attempt) in ends.iter().zip(1..) {
        assert_eq!(status.end_time, None, "it had ended before attempt {attempt}");
        let (run, pod) = (Run { object: &object, status: &status, now: at(1000) }, pod(attempt, end));
        assert_eq!(
            run.cleanup(&pod, &Progress::default()),
            None,
            "the pod is let go before its outcome is stored"
        );
        status = run.next_status(Attempt::Started(&pod, &Progress::default()), false);
    }
    status
}

#[track_caller]
fn assert_says(status: &ApplicationStatus, phase: Phase, reason: &str, text: &str) {
    assert_eq!((status.phase, status.reason.as_str()), (phase, reason), "{status:?}");
    assert!(status.message.contains(text), "{status:?}");
    assert_eq!(status.end_time.is_some(), matches!(phase, Phase::Succeeded | Phase::Failed), "{status:?}");
}

#[test]
fn a_cancelled_run_ends_for_good_unless_its_driver_has_succeeded() {
    let mut object = application(json!({"retries": 5}));
    object.metadata.annotations = Some([(tidepool_api::names::CANCEL.into(), "true".into())].into());
    let (progress, no_status) = (Progress::default(), ApplicationStatus::default());
    let run = Run { object: &object, status: &no_status, now: at(20) };
    assert!(!run.wants_driver());
    assert_says(
        &run.next_status(Attempt::Waiting(None), false),
        Phase::Failed,
        "Cancelled",
        "tidepool cancel",
    );
    let succeeded = run.next_status(Attempt::Started(&pod(1, &exits(0, "")), &progress), false);
    assert_says(&succeeded, Phase::Succeeded, "Completed", "");

    let driver = pod(1, &running());
    let status = run.next_status(Attempt::Started(&driver, &progress), false);
    assert_says(&status, Phase::Failed, "Cancelled", "");
    assert_eq!(Run { status: &status, ..run }.cleanup(&driver, &progress), Some(PodCleanup::Stop(None)));
}

#[test]
fn a_failure_is_retried_only_if_another_try_could_do_better() {
    let killed = in_state("Failed", json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}));
    for (ends, phase, reason, text) in [
        (vec![exits(1, "Boom: no")], Phase::Waiting, "Retrying", "code 1: Boom: no"),
        (vec![exits(1, ""), exits(3, "Boom: no")], Phase::Failed, "DriverFailed", "code 3: Boom: no"),
        (vec![exits(1, ""), exits(0, "")], Phase::Succeeded, "Completed", ""),
        (vec![killed.clone(), killed], Phase::Failed, "OOMKilled", "spark.driver.memoryOverhead"),
        (vec![exits(2, "tidepool: no main")], Phase::Failed, "MainNotFound", "a.jar"),
    ] {
        assert_says(&after_ends(json!({"retries": 1}), &ends), phase, reason, text);
    }
}

#[test]
fn a_driver_that_had_started_uses_a_retry_whatever_ended_it() {
    for (end, reason, text) in [
        (evicted(), "Interrupted", "low on memory"),
        (stopped("Drain", exits(143, "")), "Interrupted", "drained"),
        (stopped("MasterLost", exits(143, "")), "MasterLost", "lost its state"),
        (stopped("ClusterSuspended", exits(143, "")), "ClusterSuspended", "suspended"),
        (stopped("ClusterDeleted", exits(143, "")), "ClusterDeleted", "deleted"),
    ] {
        let (once, twice) = ([end.clone()], [end.clone(), end]);
        assert_says(&after_ends(json!({}), &once), Phase::Failed, reason, text);
        assert_says(&after_ends(json!({"retries": 1}), &once), Phase::Waiting, reason, text);
        assert_says(&after_ends(json!({"retries": 1}), &twice), Phase::Failed, reason, "no retry left");
    }
}

#[test]
fn a_driver_that_never_started_or_was_suspended_uses_no_retry() {
    let ends = [turned_away(), stopped("Suspended", exits(143, "")), turned_away(), exits(0, "")];
    let status = after_ends(json!({}), &ends);
    assert_says(&status, Phase::Succeeded, "Completed", "");
    assert_eq!((status.attempt, status.failures), (4, 0));
}

#[test]
fn a_driver_that_ended_before_its_stop_keeps_its_own_outcome() {
    let succeeded = stopped("MasterLost", exits(0, ""));
    assert_says(&after_ends(json!({}), &[succeeded]), Phase::Succeeded, "Completed", "");
    let failed = stopped("Suspended", exits_at(8, 1, "Boom: no"));
    assert_says(&after_ends(json!({}), &[failed]), Phase::Failed, "DriverFailed", "Boom: no");
}

#[test]
fn a_driver_that_was_seen_running_is_not_excused_by_a_node_that_restarted() {
    let (object, progress) = (application(json!({})), Progress::default());
    let mut status = ApplicationStatus::default();
    for pod in [pod(1, &running()), pod(1, &turned_away())] {
        let run = Run { object: &object, status: &status, now: at(20) };
        status = run.next_status(Attempt::Started(&pod, &progress), false);
    }
    assert_says(&status, Phase::Failed, "Interrupted", "no retry left");
}

#[test]
fn restart_always_follows_any_end_with_a_pause_that_a_healthy_run_resets() {
    let ends = [exits(0, ""), exits(1, ""), evicted(), exits(2, "tidepool: no main"), exits_at(300, 1, "")];
    let pause_after = |count: usize| {
        let status = after_ends(json!({"restart": "Always"}), &ends[..count]);
        assert_eq!(status.phase, Phase::Waiting);
        status.retry_time.unwrap().0.as_second() - 1000
    };
    assert_eq!([1, 2, 3, 4, 5].map(pause_after), [2, 4, 8, 16, 2]);
}

#[test]
fn an_edit_between_attempts_can_take_the_next_away() {
    for (before, end, phase, reason) in [
        (json!({"retries": 3}), exits(1, ""), Phase::Failed, "NoRetryLeft"),
        (json!({"restart": "Always"}), evicted(), Phase::Failed, "NoRetryLeft"),
        (json!({"restart": "Always"}), exits(0, ""), Phase::Succeeded, "Completed"),
    ] {
        let status = after_ends(before, &[end]);
        let run = Run { object: &application(json!({})), status: &status, now: at(2000) };
        assert!(!run.wants_driver());
        assert_says(&run.next_status(Attempt::Waiting(None), false), phase, reason, "");
    }
}

#[test]
fn only_the_last_pods_of_an_endless_run_stay() {
    let status = typed(json!({"attempt": 6, "endedAttempts": 6}));
    let released = merged(exits(1, ""), json!({"metadata": {"finalizers": []}}));
    for (spec, attempt, cleanup) in [
        (json!({"restart": "Always"}), 1, Some(PodCleanup::Delete)),
        (json!({"restart": "Always"}), 2, None),
        (json!({"retries": 9}), 1, None),
    ] {
        let run = Run { object: &application(spec), status: &status, now: at(99) };
        assert_eq!(run.cleanup(&pod(attempt, &released), &Progress::default()), cleanup);
    }
}

#[test]
fn the_timeout_that_counts_is_the_latest_one() {
    let status = typed(json!({"phase": "Running", "attempt": 1, "driverPod": "a-1", "startTime": at(0)}));
    let cleanup = |timeout: &str| {
        let object = application(json!({"timeout": timeout}));
        Run { object: &object, status: &status, now: at(61) }
            .cleanup(&pod(1, &running()), &Progress::default())
    };
    assert_eq!([cleanup("60s"), cleanup("10h")], [Some(PodCleanup::Stop(Some(StopCause::Timeout))), None]);

    let end = [stopped("Timeout", exits(143, ""))];
    let status = after_ends(json!({"timeout": "9s", "retries": 3}), &end);
    assert_says(&status, Phase::Failed, "DeadlineExceeded", "longer than 9s");
    let status = after_ends(json!({"timeout": "10h", "retries": 3}), &end);
    assert_says(&status, Phase::Waiting, "DeadlineExceeded", "an earlier deadline");
}

#[test]
fn an_edit_that_the_running_driver_does_not_get_is_reported() {
    let digest = application(json!({})).spec.driver_digest();
    let pod = pod(
        1,
        &merged(running(), json!({"metadata": {"annotations": {"tidepool.dev/spec-digest": digest}}})),
    );
    for (edit, conditions) in
        [(json!({"arguments": ["b"]}), &["EditPending"][..]), (json!({"timeout": "1h"}), &[])]
    {
        let mut object = application(edit);
        object.metadata.generation = Some(2);
        let run = Run { object: &object, status: &ApplicationStatus::default(), now: at(5) };
        let status = run.next_status(Attempt::Started(&pod, &Progress::default()), false);
        assert_eq!(Vec::from_iter(status.conditions.iter().map(|it| &it.type_)), conditions);
        assert_eq!(run.cleanup(&pod, &Progress::default()), None, "an edit restarts no driver that runs");
    }
}

/// Stored names are spelt out, so that they cannot change with the code.
#[test]
fn a_run_that_an_earlier_operator_began_is_carried_on() {
    let object: Application = typed(json!({
        "metadata": {"name": "a", "uid": "u"},
        "spec": {"cluster": "etl", "main": "a.py", "retries": 1},
        "status": {"phase": "Running", "attempt": 2, "endedAttempts": 1, "failures": 1, "driverPod": "a-a103d-2"},
    }));
    let pod = pod(2, &merged(exits(1, ""), json!({"metadata": {"name": "a-a103d-2"}})));
    assert_eq!(tidepool_client::pods::driver_pod_name("a", "u", 2), pod.name);
    let run = Run { object: &object, status: object.status.as_ref().unwrap(), now: at(20) };
    let status = &run.next_status(Attempt::Started(&pod, &Progress::default()), false);
    assert_eq!((status.phase, status.failures), (Phase::Failed, 2));
    assert_eq!(Run { status, ..run }.cleanup(&pod, &Progress::default()), Some(PodCleanup::Release));
}

/// A new Application's first round at second 20, as the kind of its status write and the reason in it.
fn first_write(observed: &Observed) -> Option<(&'static str, String)> {
    let (object, status) = (application(json!({})), ApplicationStatus::default());
    match plan(&Run { object: &object, status: &status, now: at(20) }, observed).status? {
        StatusWrite::Outcome(status) => Some(("outcome", status.reason)),
        StatusWrite::Deferred(status) => Some(("deferred", status.reason)),
    }
}

fn with_pod(rest: &Value) -> Observed {
    Observed { pods: vec![Arc::new(pod(1, rest))], pod_name: "a-1".into(), ..Observed::default() }
}

#[test]
fn only_an_outcome_is_written_at_once_and_the_nearest_reason_is_told() {
    let queued = || ClusterWord::Answered(Answer::Wait(Reason::Queued.because("")));
    let no_files = || Some(Reason::ConfigMapMissing.because(""));
    let predecessor = Some(Reason::PreviousDriverRuns.because(""));
    let new = Observed::default;
    for (observed, expected) in [
        (new(), None),
        (Observed { cluster: queued(), ..new() }, Some(("deferred", "Queued"))),
        (Observed { cluster: ClusterWord::Missing, ..new() }, Some(("deferred", "ClusterMissing"))),
        (
            Observed { cluster: queued(), obstacle: no_files(), ..new() },
            Some(("deferred", "ConfigMapMissing")),
        ),
        (Observed { predecessor, obstacle: no_files(), ..new() }, Some(("deferred", "PreviousDriverRuns"))),
        (with_pod(&running()), Some(("deferred", ""))),
        (with_pod(&exits(0, "")), Some(("outcome", "Completed"))),
        (Observed { has_lost_submitter: true, ..new() }, Some(("outcome", "Cancelled"))),
    ] {
        assert_eq!(first_write(&observed), expected.map(|(kind, reason)| (kind, reason.to_owned())));
    }
}

#[test]
fn a_driver_whose_cluster_has_gone_is_stopped_and_looked_at_again() {
    let (object, status) = (application(json!({})), ApplicationStatus::default());
    let run = Run { object: &object, status: &status, now: at(20) };
    let at_rest = plan(&run, &with_pod(&running()));
    assert_eq!((at_rest.cleanups.len(), at_rest.next_round), (0, None));

    let orphaned = plan(&run, &Observed { cluster: ClusterWord::Missing, ..with_pod(&running()) });
    assert_eq!(orphaned.cleanups[0].1, PodCleanup::Stop(Some(StopCause::ClusterDeleted)));
    assert_eq!(orphaned.next_round, Some(at(25)));
}

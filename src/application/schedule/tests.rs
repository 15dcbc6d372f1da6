//! The rounds of an hourly schedule that made its last run at hour 1.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_api::application::{Application, ApplicationStatus, Phase, Timetable};
use tidepool_api::reason::Reason;
use tidepool_client::pods::PodView;
use tidepool_testkit::{merged, typed};

use super::manifest;
use super::plan::{Parent, plan};
use super::runs::RunView;
use super::status::{Booked, Creation, Report, report};

const POD: &str = "the-pod";

fn time(hour: f64) -> Timestamp {
    Timestamp::from_second((hour * 3600.0).round() as i64).unwrap()
}

fn hourly(spec: Value) -> Application {
    let base = json!({"cluster": "etl", "main": "a.py", "schedule": {"cron": "@hourly"}});
    Application::new("a", typed(merged(base, spec)))
}

fn with(concurrency: &str) -> Value {
    json!({"schedule": {"concurrency": concurrency}})
}

fn edited() -> Value {
    json!({"main": "corrected.py"})
}

/// A run that was made before any edit.
fn run(name: &str, status: Value) -> RunView {
    let object = manifest::run(&hourly(json!({})), name, None);
    RunView { object, status: typed(status), pod_name: POD.into(), pod: None }
}

fn ended(name: &str) -> RunView {
    run(name, json!({"phase": "Succeeded", "reason": "Completed", "endTime": time(1.0), "firstExecutors": 5}))
}

fn waiting(reason: &str) -> RunView {
    run("old", json!({"reason": reason}))
}

/// The same run with a pod that was made at that hour, whose container is in this state.
fn with_pod(run: RunView, hour: f64, state: Value) -> RunView {
    let pod: Pod = typed(json!({
        "metadata": {"name": POD, "creationTimestamp": time(hour)},
        "status": {"containerStatuses": [{"name": "spark", "state": state}]},
    }));
    RunView { pod: Some(Arc::new(PodView::from(&pod))), ..run }
}

fn running() -> RunView {
    with_pod(run("old", json!({"phase": "Running", "driverPod": POD})), 1.0, json!({"running": {}}))
}

fn unpullable(since_hour: f64) -> RunView {
    with_pod(waiting("DriverPending"), since_hour, json!({"waiting": {"reason": "ImagePullBackOff"}}))
}

struct Schedule {
    object: Application,
    status: ApplicationStatus,
    runs: Vec<RunView>,
    /// How many hours the wall clock has stepped.
    step: f64,
    is_refused: bool,
}

struct Round {
    /// What it does to runs, in order.
    writes: Vec<String>,
    report: Report,
}

impl Round {
    fn events(&self) -> Vec<&str> {
        self.report.notes.iter().map(|note| note.reason.as_str()).collect()
    }
}

impl Schedule {
    fn new(spec: Value, runs: Vec<RunView>) -> Self {
        let names: Vec<_> = runs.iter().map(RunView::name).collect();
        let status = typed(json!({"lastScheduleTime": time(1.0), "runs": names, "expectedExecutors": 2}));
        Self { object: hourly(spec), status, runs, step: 0.0, is_refused: false }
    }

    /// Decides, and then changes the runs and the status as the writes would.
    fn round(&mut self, hour: f64) -> Round {
        let schedule = self.object.spec.schedule.as_ref().unwrap();
        let timetable = Timetable::try_from(schedule);
        let parent = Parent {
            object: &self.object,
            status: &self.status,
            concurrency: schedule.concurrency,
            timetable: timetable.as_ref(),
            now: time(hour),
            wall: time(hour + self.step),
        };
        let plan = plan(&parent, &self.runs);
        let mut writes: Vec<_> = plan.expired.iter().map(|run| format!("delete {}", run.name())).collect();
        let mut changed = Vec::new();
        for abandoned in &plan.abandoned {
            writes.push(format!("{} {}", abandoned.why.reason.name(), abandoned.run.name()));
            let status = abandoned.run.ended_with(abandoned.why.clone(), parent.now);
            changed.push(run(&abandoned.run.name(), json!(status)));
        }
        let creation = match &plan.create {
            None => Creation::NotWanted,
            Some(_) if self.is_refused => Creation::Refused(Reason::CreateRefused.because("exceeded quota")),
            Some(new) => {
                writes.push(format!("create {}", new.object.name_any()));
                writes.extend(plan.replaced.iter().map(|run| format!("delete {}", run.name())));
                changed.push(RunView { object: new.object.clone(), ..waiting("Queued") });
                Creation::Made
            }
        };
        let report = report(&parent, &self.runs, &plan, &creation);

        self.status = report.status.clone();
        self.runs.retain(|run| changed.iter().all(|other| other.name() != run.name()));
        self.runs.extend(changed);
        self.runs.retain(|run| self.status.runs.contains(&run.name()));
        Round { writes, report }
    }

    /// The writes of as many rounds as it takes to come to rest.
    fn settle(&mut self, hour: f64) -> Vec<String> {
        let writes = (0..4).flat_map(|_| self.round(hour).writes).collect();
        assert_eq!(self.round(hour).writes, [""; 0], "it does not come to rest");
        writes
    }
}

#[test]
fn runs_are_made_once_when_due_and_kept_for_a_while() {
    let five = || ["v", "w", "x", "y", "z"].map(ended).into();
    for (hour, spec, runs, writes, phase) in [
        (1.9, json!({}), vec![ended("v")], &[][..], Phase::Scheduled),
        (9.5, json!({}), vec![ended("v")], &["create a-120"], Phase::Waiting),
        (2.0, json!({}), vec![running()], &[], Phase::Running),
        (2.0, with("Allow"), vec![running()], &["create a-120"], Phase::Waiting),
        (2.0, with("Replace"), vec![ended("v"), running()], &["create a-120", "delete old"], Phase::Waiting),
        (2.0, json!({"suspend": true}), vec![], &[], Phase::Suspended),
        (1.5, json!({}), five(), &["delete v", "delete w"], Phase::Scheduled),
        (1.5, json!({"ttl": "30m"}), vec![ended("v"), running()], &["delete v"], Phase::Running),
        (2.0, json!({"schedule": {"cron": "soon"}}), vec![], &[], Phase::Failed),
    ] {
        let mut schedule = Schedule::new(spec.clone(), runs);
        assert_eq!(schedule.settle(hour), writes, "{spec} at {hour}");
        assert_eq!(schedule.status.phase, phase, "{spec} at {hour}");
    }
}

#[test]
fn a_run_that_cannot_start_gives_way_to_the_next_time() {
    let never_mounts =
        with_pod(waiting("DriverPending"), 1.0, json!({"waiting": {"reason": "ContainerCreating"}}));
    let retry = run("old", json!({"reason": "ConfigMapMissing", "attempt": 1, "endedAttempts": 1}));
    let reasons = ["InvalidSpec", "ConfigMapMissing", "CreateRefused", "ExecutorTooLarge"];
    for run in reasons.map(waiting).into_iter().chain([unpullable(1.0), never_mounts, retry]) {
        let reason = run.status.reason.clone();
        let mut schedule = Schedule::new(json!({}), vec![run]);
        assert_eq!(schedule.settle(1.9), [""; 0], "{reason}");
        assert_eq!(schedule.settle(2.0), ["Superseded old", "create a-120"], "{reason}");
        let old = &schedule.runs[0].status;
        assert!(old.phase == Phase::Failed && old.message.contains(&reason), "{old:?}");
    }
}

#[test]
fn a_run_that_waits_for_its_turn_or_a_node_keeps_its_place() {
    for run in [waiting("Queued"), waiting("QueueLimit"), waiting(""), unpullable(1.95)] {
        let reason = run.status.reason.clone();
        assert_eq!(Schedule::new(json!({}), vec![run]).settle(2.0), [""; 0], "{reason}");
    }
}

#[test]
fn an_edit_makes_a_run_that_has_not_started_again_at_once() {
    let mut of_an_earlier_release = waiting("ConfigMapMissing");
    of_an_earlier_release.object.metadata.annotations = None;
    for run in [waiting("ConfigMapMissing"), waiting("NoNode"), unpullable(1.45), of_an_earlier_release] {
        let mut schedule = Schedule::new(merged(edited(), json!({"ttl": "1s"})), vec![run]);
        assert_eq!(schedule.round(1.5).writes, ["SpecChanged old"]);
        let successor = manifest::name_of_successor(&schedule.object, "old");
        assert_eq!(schedule.settle(1.6), [format!("create {successor}"), "delete old".into()]);
        assert_eq!(schedule.runs[0].object.spec.main, "corrected.py");
        assert_eq!(schedule.status.next_schedule_time.unwrap().0, time(2.0));
    }
}

#[test]
fn a_run_is_told_the_time_that_it_was_due_and_so_is_the_one_that_takes_its_place() {
    let told = |schedule: &Schedule| {
        schedule.runs[0].object.annotations()[tidepool_api::names::SCHEDULED_TIME].clone()
    };
    let mut schedule = Schedule::new(json!({}), Vec::new());
    schedule.settle(2.2);
    assert_eq!(told(&schedule), "1970-01-01T02:00:00+00:00");
    schedule.object = hourly(edited());
    schedule.runs[0].status = schedule.runs[0].ended_with(Reason::SpecChanged.because(""), time(2.3));
    schedule.settle(2.3);
    assert_eq!(
        (&*schedule.runs[0].object.spec.main, &*told(&schedule)),
        ("corrected.py", "1970-01-01T02:00:00+00:00")
    );
}

#[test]
fn only_an_edit_that_a_run_would_get_makes_it_again() {
    let mut changed_by_a_webhook = waiting("Queued");
    changed_by_a_webhook.object.spec.user = "someone".into();
    let spec = json!({"ttl": "1h", "schedule": {"cron": "0 */2 * * *"}});
    assert_eq!(Schedule::new(spec, vec![changed_by_a_webhook]).settle(1.5), [""; 0]);
    let suspended = merged(edited(), json!({"suspend": true}));
    assert_eq!(Schedule::new(suspended, vec![waiting("ConfigMapMissing")]).settle(1.5), [""; 0]);
}

#[test]
fn a_run_whose_driver_may_have_started_is_left_alone_whatever_its_status_says() {
    let lagging = |state| with_pod(waiting("ConfigMapMissing"), 1.0, state);
    let registered = run("old", json!({"driverPod": POD, "appId": "app-1"}));
    let mut suspended = waiting("ConfigMapMissing");
    suspended.object.spec.suspend = true;
    for (case, run) in [
        ("runs", lagging(json!({"running": {}}))),
        ("has ended", lagging(json!({"terminated": {"exitCode": 0}}))),
        ("is about to start", with_pod(waiting("DriverPending"), 1.9, json!({"waiting": {}}))),
        ("is known to Spark", with_pod(registered, 1.0, json!({"waiting": {}}))),
        ("has vanished", run("old", json!({"reason": "CreateRefused", "driverPod": POD}))),
        (
            "is retried",
            run(
                "old",
                json!({"reason": "Retrying", "endedAttempts": 1, "failures": 1, "retryTime": time(1.95)}),
            ),
        ),
        ("is suspended", suspended),
    ] {
        let mut schedule = Schedule::new(edited(), vec![run]);
        assert_eq!(schedule.settle(1.95), [""; 0], "its driver {case}");
        assert_eq!(schedule.settle(2.0), [""; 0], "its driver {case}");
    }
}

#[test]
fn a_run_that_has_had_a_driver_is_never_made_again_for_the_same_time() {
    let retry =
        run("old", json!({"reason": "NoNode", "endedAttempts": 1, "failures": 1, "retryTime": time(1.1)}));
    let mut schedule = Schedule::new(edited(), vec![retry]);
    assert_eq!(schedule.settle(1.9), [""; 0]);
    assert_eq!(schedule.settle(2.0), ["Superseded old", "create a-120"]);
}

#[test]
fn under_allow_runs_that_wait_do_not_pile_up() {
    let mut schedule = Schedule::new(with("Allow"), vec![running()]);
    let writes: Vec<_> = (2..20).flat_map(|hour| schedule.settle(hour.into())).collect();
    assert_eq!(writes, ["create a-120", "create a-180", "create a-240"]);
    assert_eq!(schedule.status.conditions[0].reason, "RunsWaiting");
}

#[test]
fn a_refused_run_is_reported_once_is_tried_again_and_replaces_nothing() {
    for (runs, phase) in
        [(vec![running()], Phase::Running), (vec![ended("v")], Phase::Waiting), (vec![], Phase::Waiting)]
    {
        let mut schedule = Schedule { is_refused: true, ..Schedule::new(with("Replace"), runs) };
        let names = schedule.status.runs.clone();
        assert_eq!(schedule.round(2.0).events(), ["CreateRefused"]);
        let refused = schedule.status.clone();
        assert_eq!((refused.phase, refused.reason.as_str(), &refused.runs), (phase, "CreateRefused", &names));

        let second = schedule.round(2.1);
        assert!(second.events().is_empty() && second.report.again.is_some());
        assert_eq!(schedule.status, refused);

        schedule.is_refused = false;
        assert_eq!(schedule.round(2.2).writes[0], "create a-120");
        assert!(schedule.status.reason.is_empty() && schedule.status.conditions.is_empty());
    }
}

#[test]
fn an_event_tells_when_a_run_is_held_back_and_another_how_many_were_merged() {
    let mut schedule = Schedule::new(json!({}), vec![running()]);
    assert_eq!(schedule.round(1.9).events(), [""; 0]);
    assert_eq!(schedule.round(2.0).events(), ["RunActive"]);
    assert_eq!(schedule.round(3.0).events(), [""; 0]);
    schedule.runs = vec![ended("old")];
    let late = schedule.round(4.5);
    assert_eq!(late.events(), ["RunsMissed"]);
    assert!(late.report.notes[0].text.starts_with("3 runs have been due since 1970-01-01T02:00:00Z"));
    schedule.runs = vec![ended("a-120")];
    let punctual = schedule.round(5.0);
    assert!(punctual.writes == ["create a-300"] && punctual.events().is_empty());
}

#[test]
fn cron_follows_the_wall_clock_through_steps_and_no_time_runs_twice() {
    let mut schedule = Schedule::new(json!({}), vec![]);
    let sleep = schedule.round(1.1).report.again.unwrap().duration_since(time(1.1));
    assert!(sleep.as_secs() <= 15, "a step would go unnoticed for {sleep}");

    schedule.step = 1.0;
    assert_eq!(schedule.settle(1.2), ["create a-120"]);
    assert_eq!(schedule.status.next_schedule_time.clone().unwrap().0, time(3.0));
    schedule.runs = vec![ended("a-120")];
    assert_eq!(schedule.round(1.9).report.booking, Some(Booked { due: time(2.0), executors: 5 }));

    schedule.step = 0.0;
    assert_eq!(schedule.settle(2.0), [""; 0]);
    assert_eq!(schedule.settle(3.0), ["create a-180"]);
}

#[test]
fn a_step_of_the_wall_clock_does_not_use_up_a_drivers_time_to_start() {
    let mut schedule = Schedule { step: 5.0, ..Schedule::new(json!({}), vec![unpullable(1.0)]) };
    assert_eq!(schedule.settle(1.01), [""; 0]);
}

#[test]
fn workers_are_booked_for_what_the_last_run_began_with_until_the_next_has_asked() {
    let booked = |hour, executors| Some(Booked { due: time(hour), executors });
    for (spec, runs, expected) in [
        (json!({}), vec![ended("v")], booked(2.0, 5)),
        (json!({}), vec![], booked(2.0, 2)),
        (json!({"suspend": true}), vec![ended("v")], None),
        (json!({}), vec![running()], None),
    ] {
        assert_eq!(Schedule::new(spec, runs).round(1.9).report.booking, expected);
    }
    let mut schedule = Schedule::new(json!({}), vec![ended("v")]);
    assert_eq!(schedule.round(2.0).report.booking, booked(2.0, 4));
    schedule.runs[1].status.first_executors = Some(3);
    assert_eq!(schedule.round(2.01).report.booking, booked(2.01, 2));
    assert_eq!(schedule.round(2.02).report.booking, None);
}

#[test]
fn a_run_has_its_parents_labels_but_none_by_which_a_tool_would_prune_it() {
    let mut parent = hourly(with("Allow"));
    parent.metadata.labels = typed(json!({
        "team": "a",
        "app.kubernetes.io/name": "etl",
        "overwhelm.sh/kept": "a",
        "app.kubernetes.io/instance": "jobs",
        "app.kubernetes.io/managed-by": "Helm",
        "helm.sh/chart": "jobs-1",
        "argocd.argoproj.io/instance": "jobs",
        "kustomize.toolkit.fluxcd.io/name": "jobs",
        "applyset.kubernetes.io/part-of": "jobs",
        "tidepool.dev/schedule": "other",
    }));
    let run = manifest::run(&parent, "a-1", None);
    let expected = json!({"team": "a", "app.kubernetes.io/name": "etl", "overwhelm.sh/kept": "a", "tidepool.dev/schedule": "a"});
    assert_eq!(json!(run.labels()), expected);
}

//! What the planner does so that no output is lost: for workers, for the gateway, and in the archive's census.

use tidepool_api::cluster::ValidHistory;
use tidepool_client::pods::{Fault, Role};
use tidepool_wire::exchange::GatewayReport;

use super::*;
use crate::cluster::gateway;
use crate::cluster::history::CensusTaker;
use crate::pods::OperatorConfig;
use crate::spark::application::{Executor, State};
use crate::spark::driver::{Settings, Work};

const DRIVER: &str = "night-job-a103d-1";
const RUNNING: ContainerState = ContainerState::Running { ready: true };

fn history() -> Option<ValidHistory> {
    let spec = json!({"image": "spark", "workerGroups": [{"name": "g", "max": 1}], "history": {}});
    let config = OperatorConfig { image: Some("tidepool".into()), ..OperatorConfig::default() };
    Desired::new(&stored_cluster(spec), Arc::new(config)).unwrap().cluster.history
}

fn one_worker(found: Found, has_history: bool) -> World {
    let mut world = World::new(0, 3, &[Start { found, outdated: false, intent: false }]);
    world.workers[0].0.agent = RUNNING;
    if has_history {
        world.desired.cluster.history = history();
    }
    world
}

/// It runs until it has an exit code. Its agent may run on after that, until the pod has a `phase` that says otherwise.
fn driver(exit_code: Option<i32>, phase: &str, now: Timestamp) -> PodView {
    let state = match exit_code {
        Some(code) => json!({"terminated": {"exitCode": code, "finishedAt": now}}),
        None => json!({"running": {}}),
    };
    PodView::from(&typed(json!({
        "metadata": {
            "name": DRIVER, "uid": "driver",
            "labels": {"tidepool.dev/role": "driver"}, "annotations": {"tidepool.dev/attempt": "1"},
        },
        "spec": {"nodeName": "node", "containers": []},
        "status": {"phase": phase, "containerStatuses": [{"name": "spark", "state": state}]},
    })))
}

fn add_pod(observed: &mut Observed, pod: PodView) {
    observed.kubernetes.pods.push(Arc::new(pod));
    observed.kubernetes.pods.sort_by(|a, b| a.name.cmp(&b.name));
}

/// Gives the driver's application an executor on the first worker.
fn add_executor(observed: &mut Observed) {
    let environment = tidepool_testkit::recording("4.1.2/driver-environment.json");
    let settings = Settings { pod: Some(DRIVER.into()), ..Settings::parse(environment.as_bytes()).unwrap() };
    let snapshot = observed.spark.as_mut().unwrap();
    snapshot.work.insert("app-1".into(), Work { settings: Some(settings), ..Work::default() });
    let executor = Executor {
        id: 7,
        worker: "pod-1".into(),
        cores: 4,
        profile: 0,
        state: State::Granted,
        is_removed: false,
    };
    snapshot.applications.entry("app-1".into()).or_default().executors = vec![executor];
}

/// Plans for the workers once a second, and says after how many rounds the last has gone. With `has_rival`, the
/// allocator withholds all headroom, as it does when another cluster needs the room.
fn rounds_until_gone(
    world: &mut World,
    rounds: u32,
    has_rival: bool,
    edit: impl Fn(&mut Observed),
) -> Option<u32> {
    (1..=rounds).find(|_| {
        world.now += Duration::from_secs(1);
        let mut observed = world.observed(Some(Duration::ZERO));
        edit(&mut observed);
        let state = world.planner.state(&world.desired, &observed, world.now);
        let grant = |group: &GroupRequest| {
            let slots = if has_rival { group.wanted - group.headroom } else { group.wanted };
            GroupGrant { slots, ..GroupGrant::default() }
        };
        let groups = world.planner.request(&state).request.groups.iter().map(grant).collect();
        let grant = Grant { groups, ..Grant::default() };
        for action in workers::plan(&state, &grant, &workers::WorkerTracker::default(), world.now) {
            world.apply(&action, 0);
        }
        world.workers.is_empty()
    })
}

#[test]
fn a_fenced_worker_waits_a_bounded_time_for_its_output_to_be_shipped() {
    for (case, has_history, agent, has_shipped, cause, rounds) in [
        ("it has shipped", true, RUNNING, true, Cause::Surplus, 1),
        ("it is behind", true, RUNNING, false, Cause::Surplus, 301),
        ("another cluster waits", true, RUNNING, false, Cause::GivenBack, 31),
        (
            "its agent is dead",
            true,
            ContainerState::Ended(Fault::new(Some("OOMKilled"), "OOMKilled".into())),
            false,
            Cause::Surplus,
            1,
        ),
        ("there is no archive", false, RUNNING, false, Cause::Surplus, 1),
    ] {
        let mut world = one_worker(Found::Listed { busy: false, fenced: true }, has_history);
        let pod = &mut world.workers[0].0;
        pod.agent = agent;
        pod.intent = Some(Intent::new(cause, world.now));
        let shipped = BTreeSet::from_iter(pod.ip.filter(|_| has_shipped));
        let gone = rounds_until_gone(&mut world, 400, false, |it| {
            it.spark.as_mut().unwrap().shipped = shipped.clone()
        });
        assert_eq!(gone, Some(rounds), "{case}");
    }
}

/// A world whose one worker has just run a job that ended with this code.
fn after_a_job(exit_code: i32, has_history: bool) -> World {
    let mut world = one_worker(Found::Listed { busy: true, fenced: false }, has_history);
    world.workers[0].0.agent = ContainerState::Waiting;
    let now = world.now;
    rounds_until_gone(&mut world, 1, false, |observed| {
        add_pod(observed, driver(None, "Running", now));
        add_executor(observed);
    });
    world.workers[0].1 = IDLE;
    rounds_until_gone(&mut world, 1, false, |observed| {
        add_pod(observed, driver(Some(exit_code), "Failed", now))
    });
    world
}

#[test]
fn without_an_archive_a_worker_keeps_a_failed_jobs_logs_for_ten_minutes() {
    let mut world = after_a_job(1, false);
    assert_eq!(rounds_until_gone(&mut world, 595, false, |_| {}), None);
    let (pod, found) = &world.workers[0];
    assert_eq!((pod.state, pod.protected, *found), (Some(WorkerState::KeepsLogs), false, IDLE));
    assert!(rounds_until_gone(&mut world, 10, false, |_| {}).is_some());

    for (exit_code, has_history) in [(0, false), (1, true)] {
        let gone = rounds_until_gone(&mut after_a_job(exit_code, has_history), 60, false, |_| {});
        assert!(gone.is_some(), "it stays after exit code {exit_code}, with history: {has_history}");
    }
}

#[test]
fn a_worker_that_keeps_logs_outlasts_the_operator_but_no_other_claim() {
    let goes_after = |has_rival: bool, change: fn(&mut World)| {
        let mut world = after_a_job(1, false);
        change(&mut world);
        rounds_until_gone(&mut world, 60, has_rival, |_| {}).is_some()
    };
    assert!(!goes_after(false, |world| world.planner = Planner::default()));
    assert!(goes_after(true, |_| {}));
    assert!(goes_after(false, |world| world.desired.cluster.suspend = true));
    assert!(goes_after(false, |world| world.desired.cluster.deleted_at = Some(world.now)));
    assert!(goes_after(false, |world| world.workers[0].0.drain = true));
}

#[test]
fn the_gateway_is_not_evicted_under_a_driver_until_a_drain_has_waited_half_its_time() {
    for (has_history, has_driver, cordoned_seconds, expected) in [
        (true, true, None, true),
        (true, true, Some(299), true),
        (true, true, Some(300), false),
        (true, false, None, false),
        (false, true, None, false),
    ] {
        let mut world = one_worker(IDLE, has_history);
        let set = ChildView {
            uid: "set".into(),
            owner: Some("cluster".into()),
            ..ChildView::from(&typed(json!({})))
        };
        world.children.0.push(NamedChild { kind: Kind::StatefulSet, name: "etl-gateway".into(), view: set });
        let mut observed = world.observed(Some(Duration::ZERO));
        let pod = PodView { name: "etl-gateway-0".into(), owner: Some("set".into()), ..world.master.clone() };
        add_pod(&mut observed, PodView { node: Some("node".into()), protected: !expected, ..pod });
        if has_driver {
            add_pod(&mut observed, driver(None, "Running", world.now));
        }
        if let Some(seconds) = cordoned_seconds {
            observed.cordons.insert("node".into(), world.now - Duration::from_secs(seconds));
        }
        let action = gateway::protect(&world.planner.state(&world.desired, &observed, world.now));
        assert!(
            matches!(action, Some(Action::SetState { protected, .. }) if protected == expected),
            "{has_history} {has_driver} {cordoned_seconds:?}: {action:?}"
        );
    }
}

#[test]
fn an_outcome_is_offered_from_when_its_pod_is_over_until_the_archive_confirms_it() {
    let mut world = one_worker(IDLE, true);
    let now = world.now;
    let mut taker = CensusTaker::default();
    let ended = |phase| Some(driver(Some(3), phase, now));
    for (case, pod, is_confirmed, is_running, is_offered) in [
        ("it runs", Some(driver(None, "Running", now)), false, true, false),
        ("its agent hands over", ended("Running"), false, true, false),
        ("it is over", ended("Failed"), false, false, true),
        ("it is deleted", None, false, false, true),
        ("it is confirmed", ended("Failed"), true, false, false),
        ("it stays confirmed", ended("Failed"), false, false, false),
    ] {
        let mut observed = world.observed(Some(Duration::ZERO));
        if let Some(pod) = pod {
            assert_eq!(pod.role, Some(Role::Driver));
            add_pod(&mut observed, pod);
        }
        if is_confirmed {
            observed.gateway = Some(GatewayReport {
                kept_outcomes: vec![DRIVER.parse().unwrap()],
                ..GatewayReport::default()
            });
        }
        let census = taker.take(&world.planner.state(&world.desired, &observed, now)).unwrap();
        assert_eq!(census.running.unwrap().contains(&DRIVER.parse().unwrap()), is_running, "{case}");
        let offered: Vec<_> = census.outcomes.iter().map(|it| (it.name.as_str(), it.end.exit_code)).collect();
        assert_eq!(offered, Vec::from_iter(is_offered.then_some(("night-job", Some(3)))), "{case}");
    }
}

#[test]
fn the_archive_hears_of_executors_on_a_worker_whose_agent_is_dead() {
    for (agent, expected) in [
        (RUNNING, vec![]),
        (ContainerState::Ended(Fault::new(Some("OOMKilled"), "OOMKilled".into())), vec![7]),
    ] {
        let mut world = one_worker(Found::Listed { busy: true, fenced: false }, true);
        world.workers[0].0.agent = agent;
        let mut observed = world.observed(Some(Duration::ZERO));
        add_executor(&mut observed);
        let state = world.planner.state(&world.desired, &observed, world.now);
        let census = CensusTaker::default().take(&state).unwrap();
        assert_eq!(Vec::from_iter(census.unwatched.iter().map(|executor| executor.number)), expected);
    }
}

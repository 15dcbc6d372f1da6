use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidepool_client::watch::Change;

use super::source::{Update, operator, whole, worker};
use super::*;

const EARLIER: &str = "2026-03-02T09:00:00Z";

fn now() -> Timestamp {
    "2026-03-02T09:03:00Z".parse().unwrap()
}

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": EARLIER})
}

fn cluster(name: &str, mut spec: Value, status: Value) -> Update {
    spec["image"] = json!("spark");
    if spec["workerGroups"].is_null() {
        spec["workerGroups"] = json!([{"name": "default", "max": 10}]);
    }
    let metadata = json!({"namespace": "data", "name": name, "uid": name, "generation": 1});
    let object = json!({"metadata": metadata, "spec": spec, "status": status});
    Update::Cluster(Box::new(Change::Put(whole(parse(object)))))
}

fn pod(name: &str, owner: &str, state: &str, status: Value) -> Update {
    Update::Worker(Box::new(Change::Put(worker(parse(json!({
        "metadata": {
            "namespace": "data", "name": name, "creationTimestamp": EARLIER,
            "labels": {"tidepool.dev/cluster": "etl", "tidepool.dev/group": "default"},
            "annotations": {"tidepool.dev/state": state},
            "ownerReferences": [{"apiVersion": "", "kind": "Cluster", "name": "etl", "uid": owner, "controller": true}],
        },
        "spec": {"containers": [], "nodeName": (state != "Pending").then_some("node-1")},
        "status": status,
    }))))))
}

fn queue(name: &str, spec: Value, status: Value) -> Update {
    let object = json!({"metadata": {"name": name}, "spec": spec, "status": status});
    Update::Queue(Box::new(Change::Put(whole(parse(object)))))
}

fn lease(namespaces: &str, renewed: &str) -> Update {
    let metadata = json!({"name": namespaces, "annotations": {"tidepool.dev/namespaces": namespaces}});
    let object =
        json!({"metadata": metadata, "spec": {"renewTime": format!("2026-03-02T{renewed}.000000Z")}});
    Update::Operator(Box::new(Change::Put(operator(parse(object)))))
}

fn report(updates: impl IntoIterator<Item = Update>, name: Option<&str>) -> Report {
    let mut objects = Objects { workers: Some([].into()), queues: Some([].into()), ..Objects::default() };
    updates.into_iter().for_each(|update| objects.apply(update));
    Report::new(&objects, name, now())
}

fn screen(report: &Report) -> String {
    screen::render(report, "namespace \"data\"", now())
}

fn at_its_queues_limit() -> Vec<Update> {
    let limit = "Queue \"analytics\" is at its limit of 20 cpu: raise its spec.limit, or wait for its other workers to finish";
    let etl = json!({
        "observedGeneration": 1, "masterUrl": "spark://etl-master.data.svc:7077",
        "workers": {"need": 5, "wanted": 6, "slots": 3, "ready": 3, "busy": 2},
        "conditions": [condition("Ready", "True", "Running", ""), condition("Limited", "True", "QueueLimit", limit)],
        "waiting": [{
            "appId": "app-20260302090000-0008", "user": "reports", "reason": "QueueLimit", "message": limit,
            "since": "2026-03-02T09:02:18Z",
        }],
        "applications": [{"appId": "app-20260302085500-0007", "name": "nightly-load", "user": "airflow", "cores": 8}],
        "stages": [{
            "appId": "app-20260302085500-0007", "id": 4, "name": "parquet at load.py:31", "tasks": 200, "done": 199, "running": 1,
            "straggler": {"task": 17, "executor": "1", "since": EARLIER, "usualSeconds": 4},
        }],
    });
    let notebooks = json!({"observedGeneration": 1, "workers": {"need": 2, "wanted": 2, "slots": 2, "ready": 2, "busy": 2}});
    let usage =
        json!({"used": {"cpu": "20", "memory": "50Gi", "pods": "5"}, "wanted": {"cpu": "32", "pods": "8"}});
    vec![
        cluster("etl", json!({"queue": "analytics"}), etl),
        cluster("notebooks", json!({"queue": "analytics"}), notebooks),
        pod("etl-default-1853d-0", "etl", "Busy", json!({})),
        pod("etl-default-1853d-1", "etl", "Busy", json!({})),
        pod("etl-default-1853d-2", "etl", "HoldsShuffle", json!({})),
        queue(
            "analytics",
            json!({"parent": "company", "weight": 2, "guarantee": {"cpu": 8}, "limit": {"cpu": "20"}}),
            usage.clone(),
        ),
        queue("company", json!({}), usage),
    ]
}

#[test]
fn the_screens_are_those_in_the_manual() {
    let manual = include_str!("../../../../docs/status.md");
    for name in [Some("etl"), None] {
        let screen = screen(&report(at_its_queues_limit(), name));
        assert!(manual.contains(&screen), "docs/status.md lacks:\n{screen}");
    }
}

#[test]
fn an_application_is_found_by_each_name_that_is_shown() {
    for name in ["nightly-load", "app-20260302085500-0007", "app-20260302090000-0008"] {
        assert_eq!(
            Vec::from_iter(report(at_its_queues_limit(), Some(name)).clusters.into_iter().map(|it| it.name)),
            ["etl"]
        );
    }
}

#[test]
fn a_queues_use_is_in_the_units_of_its_limit() {
    let queue =
        queue("default", json!({"limit": {"pods": 2}}), json!({"used": {"cpu": "105m", "pods": "1"}}));
    let screen = screen(&report([cluster("etl", json!({}), json!({})), queue], None));
    assert!(screen.contains("pods=1") && !screen.contains("cpu="), "{screen}");
}

#[test]
fn json_has_the_numbers_and_the_reasons() {
    let report = serde_json::to_value(report(at_its_queues_limit(), Some("etl"))).unwrap();
    let etl = &report["clusters"][0];
    assert_eq!([&etl["need"], &etl["wanted"], &etl["slots"]], [5, 6, 3]);
    assert_eq!([&etl["workers"][2]["state"], &etl["waiting"][0]["reason"]], ["HoldsShuffle", "QueueLimit"]);
    assert_eq!(report["queues"][1]["clusters"][1]["name"], "notebooks");
}

#[test]
fn an_idle_worker_names_the_setting_that_keeps_it() {
    for (spec, why) in [
        (json!({"autoscaler": {"paused": true}}), "the autoscaler is paused"),
        (json!({"workerGroups": [{"name": "default", "min": 2, "max": 4}]}), "its group has min: 2"),
        (json!({"autoscaler": {"minFreeWorkers": 1}}), "minFreeWorkers is 1"),
        (json!({"autoscaler": {"policy": "Step"}}), "the Step policy lets 1 stay free"),
        (
            json!({"autoscaler": {"window": "5m"}}),
            "goes once need has been lower for 5m, unless it is headroom",
        ),
    ] {
        let objects = [
            cluster("etl", spec, json!({})),
            pod("a", "etl", "Idle", json!({})),
            pod("b", "etl", "Busy", json!({})),
        ];
        assert_eq!(report(objects, None).clusters[0].workers[0].why, why);
    }
}

#[test]
fn a_pending_worker_quotes_the_scheduler() {
    let status =
        json!({"conditions": [condition("PodScheduled", "False", "Unschedulable", "1 Insufficient cpu")]});
    let report = report([cluster("etl", json!({}), json!({})), pod("a", "etl", "Pending", status)], None);
    assert_eq!(report.clusters[0].workers[0].why, "waits for a node: 1 Insufficient cpu");
}

#[test]
fn a_pod_that_only_has_the_label_is_not_shown() {
    let report =
        report([cluster("etl", json!({}), json!({})), pod("a", "an-earlier-etl", "Busy", json!({}))], None);
    assert_eq!(report.clusters[0].workers, []);
}

#[test]
fn what_jobs_say_cannot_act_on_the_terminal() {
    let text = "x\u{1b}[2J\r\nforged";
    let status = json!({
        "masterUrl": text, "conditions": [condition("Ready", "False", text, text)],
        "waiting": [{"appId": text, "user": text, "reason": text, "message": text, "since": EARLIER}],
        "applications": [{"appId": text, "name": text, "user": text, "cores": 1}],
    });
    for name in [Some("etl"), None] {
        let objects = ["etl", "other"].map(|name| cluster(name, json!({"queue": text}), status.clone()));
        let screen = screen(&report(objects, name));
        assert!(screen.contains(r"x\u{1b}[2J\r\nforged"), "{screen}");
        assert!(
            !screen.contains(['\u{1b}', '\r'])
                && screen.lines().all(|line| !line.trim().starts_with("forged"))
        );
    }
}

#[test]
fn every_queue_is_shown_once_also_in_a_loop_or_without_its_parent() {
    let parents = [("a", "b"), ("b", "a"), ("itself", "itself"), ("orphan", "gone"), ("below", "orphan")];
    let queues = parents.map(|(name, parent)| queue(name, json!({"parent": parent}), json!({})));
    let report = report(queues.into_iter().chain([cluster("etl", json!({}), json!({}))]), None);
    let tree: Vec<_> = report.queues.iter().map(|queue| (queue.name.as_str(), queue.depth)).collect();
    assert_eq!(tree, [("default", 0), ("orphan", 0), ("below", 1), ("a", 0), ("b", 1), ("itself", 0)]);
}

#[test]
fn a_cluster_is_attended_while_an_operator_for_its_namespace_renews_its_lease() {
    for (leases, attended) in [
        (vec![], None),
        (vec![lease("", "09:02:58")], Some(true)),
        (vec![lease("", "09:02:45")], Some(true)),
        (vec![lease("", "09:04:00")], Some(true)),
        (vec![lease("", "09:00:00"), lease("ci,data", "09:02:58")], Some(true)),
        (vec![lease("", "09:00:00")], Some(false)),
        (vec![lease("data", "09:00:00"), lease("ci,data-eu", "09:02:58")], Some(false)),
        (vec![Update::Operator(Box::new(Change::Listed(vec![])))], Some(false)),
    ] {
        let mut report = report(at_its_queues_limit().into_iter().chain(leases), None);
        assert_eq!(report.clusters[0].attended, attended);
        assert_eq!(screen(&report).contains("no operator is running"), attended == Some(false));
        report.clusters.truncate(1);
        assert_eq!(screen(&report).contains("No operator is running"), attended == Some(false));
    }
}

#[test]
fn what_is_unknown_is_said_to_be() {
    let mut objects = Objects::default();
    assert!(
        screen(&Report::new(&objects, None, now()))
            .starts_with("There are no Clusters in namespace \"data\".")
    );
    objects.apply(cluster("etl", json!({}), Value::Null));
    let screen = screen(&Report::new(&objects, None, now()));
    for note in ["The operator has not seen", "may not list pods", "may not list Queues"] {
        assert!(screen.contains(note), "{screen}");
    }
}

#[test]
fn a_dead_agent_is_shown_while_its_pod_goes_on() {
    let statuses = |spark: Value| {
        json!({"containerStatuses": [
            {"name": "spark", "state": spark},
            {"name": "agent", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}},
        ]})
    };
    let objects = [
        cluster("etl", json!({}), json!({})),
        pod("goes-on", "etl", "Busy", statuses(json!({"running": {}}))),
        pod("has-ended", "etl", "Ended", statuses(json!({"terminated": {"exitCode": 0}}))),
    ];
    let screen = screen(&report(objects, None));
    assert!(screen.contains("The agent of goes-on has ended (OOMKilled, exit code 137)"), "{screen}");
    assert!(!screen.contains("The agent of has-ended"), "{screen}");
}

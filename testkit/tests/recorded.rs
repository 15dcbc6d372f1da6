//! The model, put through what real masters went through, must say what they said.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tidepool_testkit::model::{App, Spark};
use tidepool_testkit::recordings;

fn parse(text: &str) -> Value {
    serde_json::from_str(text).expect("JSON")
}

fn get(spark: &mut Spark, target: &str) -> String {
    spark.ask_master("GET", target).expect("the master is up").body
}

/// Every path in a document, with the type found there.
fn shape(value: &Value, path: &str, found: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(k, v)| shape(v, &format!("{path}.{k}"), found)),
        Value::Array(items) => items.iter().for_each(|item| shape(item, &format!("{path}[]"), found)),
        other => drop(found.insert(format!("{path}: {}", if other.is_string() { "text" } else { "number" }))),
    }
}

fn shape_of(text: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    shape(&parse(text), "", &mut found);
    found
}

/// The figures and states of `/json/`, without ids, times and order.
fn gist(text: &str) -> Value {
    let page = parse(text);
    let rows = |list: &str, keys: &[&str]| {
        let row = |item: &Value| keys.iter().map(|key| item[key].to_string()).collect::<Vec<_>>().join(" ");
        let mut rows: Vec<_> = page[list].as_array().expect("a list").iter().map(row).collect();
        rows.sort();
        rows
    };
    json!({
        "totals": (["status", "aliveworkers", "cores", "coresused", "memory", "memoryused"].map(|key| &page[key])),
        "workers": rows("workers", &["state", "cores", "coresused", "coresfree", "memoryused"]),
        "applications": rows("activeapps", &["state", "cores", "memoryperexecutor"]),
        "drivers": rows("activedrivers", &["state", "cores", "memory"]),
    })
}

#[track_caller]
fn assert_overview(spark: &mut Spark, name: &str) {
    for recorded in recordings(name) {
        assert_eq!(gist(&get(spark, "/json/")), gist(&recorded), "{name}");
    }
}

#[track_caller]
fn assert_demand(spark: &mut Spark, app: &str, name: &str) {
    let demand = |page: &str| {
        ["<strong>Cores:</strong>", "<strong>Executor Limit: </strong>"].map(|label| {
            let value = page.split_once(label).expect("the label").1.split('<').next().expect("a value");
            value.split_whitespace().collect::<Vec<_>>().join(" ")
        })
    };
    for recorded in recordings(name) {
        assert_eq!(demand(&get(spark, &format!("/app/?appId={app}"))), demand(&recorded), "{name}");
    }
}

fn with_workers(count: usize, cores: u32) -> (Spark, Vec<String>) {
    let mut spark = Spark::alive(0);
    let ids = (0..count).map(|n| spark.start_worker(&format!("10.0.0.{n}"), cores, 2048)).collect();
    (spark, ids)
}

#[test]
fn replies_have_the_fields_and_types_of_real_ones() {
    let (mut spark, _) = with_workers(2, 2);
    let done = spark.submit(App::capped(1, 2));
    spark.finish(&done);
    let app = spark.submit(App::capped(20, 1));
    spark.submit_driver(1, 512);
    for recorded in recordings("cluster-driver-submitted.json") {
        assert_eq!(shape_of(&get(&mut spark, "/json/")), shape_of(&recorded));
    }
    let worker = shape_of(&spark.ask_worker("10.0.0.0", "/json/").expect("it runs").body);
    for (running, idle) in
        recordings("worker-running.json").iter().zip(recordings("worker-shuffle-only.json"))
    {
        assert_eq!(worker, &shape_of(running) | &shape_of(&idle));
    }
    for (page, name) in
        [("stages?status=active", "driver-stages.json"), ("allexecutors", "driver-allexecutors.json")]
    {
        let ours = shape_of(&get(&mut spark, &format!("/proxy/{app}/api/v1/applications/{app}/{page}")));
        for recorded in recordings(name) {
            assert!(!ours.is_empty() && ours.is_subset(&shape_of(&recorded)), "{name}");
        }
    }
}

#[test]
fn a_capped_application_waits_and_is_then_served_in_part() {
    let mut spark = Spark::alive(0);
    assert_overview(&mut spark, "empty.json");
    let app = spark.submit(App::capped(3, 2));
    assert_overview(&mut spark, "waiting-app.json");
    assert_demand(&mut spark, &app, "app-capped-waiting.html");
    spark.start_worker("10.0.0.1", 2, 2048);
    spark.start_worker("10.0.0.2", 2, 2048);
    assert_overview(&mut spark, "running-app.json");
    assert_demand(&mut spark, &app, "app-capped-partial.html");
    spark.finish(&app);
    assert_overview(&mut spark, "idle-workers.json");
}

#[test]
fn dynamic_allocation_passes_an_executor_that_never_fits() {
    let (mut spark, _) = with_workers(2, 2);
    let too_big = spark.submit(App::uncapped(2).memory_mb(8192));
    let dynamic = spark.submit(App::dynamic(0, 2));
    assert_overview(&mut spark, "waiting-never-fits-and-dynamic-zero.json");
    assert_demand(&mut spark, &too_big, "app-never-fits.html");
    assert_demand(&mut spark, &dynamic, "app-dynamic-zero.html");
    spark.finish(&too_big);
    spark.set_executor_limit(&dynamic, 8);
    assert_overview(&mut spark, "dynamic-backlog.json");
    assert_demand(&mut spark, &dynamic, "app-dynamic-backlog.html");
}

#[test]
fn the_remainder_of_a_cap_is_never_filled() {
    let (mut spark, _) = with_workers(3, 2);
    let app = spark.submit(App { max_cores: Some(5), ..App::dynamic(6, 2) });
    assert_demand(&mut spark, &app, "app-dynamic-capped-remainder.html");
    spark.set_executor_limit(&app, 0);
    assert_demand(&mut spark, &app, "app-running-zero.html");
    assert_overview(&mut spark, "running-zero-cores.json");
}

#[test]
fn an_uncapped_application_keeps_a_driver_waiting() {
    let (mut spark, _) = with_workers(2, 2);
    let app = spark.submit(App::uncapped(2));
    assert_demand(&mut spark, &app, "app-uncapped.html");
    spark.submit_driver(1, 512);
    assert_overview(&mut spark, "cluster-driver-submitted.json");
    spark.finish(&app);
    spark.submit(App::uncapped(2).memory_mb(8192));
    assert_overview(&mut spark, "cluster-driver.json");
    assert!(spark.fence("10.0.0.1"));
    assert_overview(&mut spark, "decommissioned-worker.json");
    spark.stop_worker(&spark.fenced[0].clone());
    assert_overview(&mut spark, "dead-worker.json");
    assert!(spark.fence("10.0.0.0"));
    assert_overview(&mut spark, "decommissioned-with-driver.json");
}

#[test]
fn a_lost_race_stalls_the_application_beside_idle_workers() {
    let (mut spark, workers) = with_workers(3, 1);
    spark.ambush = Some(App::capped(1, 1));
    assert_eq!(spark.ask_master("POST", "/workers/kill/?host=10.0.0.2").expect("up").status, 200);
    assert_overview(&mut spark, "race-lost-plain.json");
    assert_eq!(spark.stop_worker(&workers[2]).tasks, 1);
}

#[test]
fn fenced_and_dead_workers_keep_stale_cores() {
    let (mut spark, workers) = with_workers(3, 1);
    let app = spark.submit(App::capped(2, 1));
    spark.fence("10.0.0.0");
    assert_overview(&mut spark, "decommissioned-busy-worker.json");
    assert_demand(&mut spark, &app, "app-after-decommission.html");
    spark.stop_worker(&workers[1]);
    spark.finish(&app);
    assert_overview(&mut spark, "decommissioned-stale-coresused.json");
    assert_eq!(parse(&spark.ask_worker("10.0.0.0", "/json/").expect("it runs").body)["coresused"], 0);
}

#[test]
fn a_worker_with_only_shuffle_files_looks_idle() {
    let (mut spark, workers) = with_workers(2, 1);
    let app = spark.submit(App::dynamic(2, 1));
    spark.set_executor_limit(&app, 1);
    assert_overview(&mut spark, "shuffle-only-worker.json");
    assert_demand(&mut spark, &app, "app-removed-executor.html");
    assert_eq!(spark.stop_worker(&workers[1]).shuffles, [app]);
}

#[test]
fn a_restart_without_recovery_forgets_fences_and_kills_executors() {
    let (mut spark, workers) = with_workers(3, 1);
    spark.submit(App::capped(2, 1));
    spark.fence("10.0.0.0");
    spark.start_master(false);
    assert!(get(&mut spark, "/json/").starts_with("<!DOCTYPE html>"));
    spark.step();
    assert_overview(&mut spark, "standby.json");
    spark.step();
    assert_overview(&mut spark, "restart-no-recovery-first-poll.json");
    assert!(spark.is_busy(&workers[0]));
    spark.settle();
    assert_overview(&mut spark, "restart-no-recovery-settled.json");
}

#[test]
fn a_recovering_master_shows_busy_workers_as_empty() {
    let (mut spark, _) = with_workers(3, 2);
    spark.submit(App::capped(1, 2));
    spark.submit(App::dynamic(0, 2).memory_mb(8192));
    spark.start_master(true);
    spark.step();
    spark.step();
    assert_overview(&mut spark, "recovering.json");
    spark.step();
    spark.step();
    assert_overview(&mut spark, "recovering-missing-worker.json");
    spark.settle();
    assert_eq!(
        gist(&get(&mut spark, "/json/"))["workers"],
        gist(&recordings("recovered.json")[1])["workers"]
    );
}

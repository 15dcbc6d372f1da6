//! Which workers go, and which must not.

use crate::{ETL, assert_nothing_lost, running, uids};
use kube::ResourceExt;
use serde_json::{Value, json};
use std::time::Duration;
use tidepool_e2e::simulated::model::{App, Phase, Reply};
use tidepool_e2e::simulated::{Fault, World, condition, merged};

fn between(min: u32, max: u32) -> Value {
    json!({"workerGroups": [{"min": min, "max": max}]})
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn idle_workers_go_although_the_newest_are_busy() {
    let (world, _operator) = running("newest", between(5, 5), 5).await;
    world.spark(ETL, |spark| {
        let on_the_oldest = spark.submit(App::capped(3, 2));
        spark.submit(App::capped(2, 2));
        spark.finish(&on_the_oldest);
    });
    let busy = uids(world.busy_workers(ETL));
    world.apply(ETL, between(0, 5)).await;
    world.until_workers(ETL, 2).await;
    assert_eq!(uids(world.workers(ETL)), busy);
    assert_nothing_lost(&world);
}

async fn lose_the_race(name: &str, max: u32) {
    let (world, _operator) = running(name, between(1, max), 1).await;
    let victim = uids(world.workers(ETL)).remove(0);
    world.spark(ETL, |spark| spark.ambush = Some(App::capped(1, 2)));
    world.apply(ETL, between(0, max)).await;
    let granted = || world.spark(ETL, |spark| spark.applications.first().map(|app| app.granted_cores()));
    world.until("a replacement gives the application its cores back", || granted() == Some(2)).await;
    world.holds(ETL, 3, "the fenced worker stays", || uids(world.workers(ETL)).contains(&victim)).await;
    assert_eq!(world.status(ETL)["workers"]["draining"], 1);
    world.spark(ETL, |spark| spark.finish_all());
    world.until_workers(ETL, 0).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn work_that_lands_before_the_fence_keeps_its_worker() {
    lose_the_race("race", 5).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_lost_race_gets_its_replacement_even_at_max() {
    lose_the_race("race-at-max", 1).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn slow_deletes_cause_no_further_deletes() {
    let (world, operator) = running("slow-delete", between(6, 6), 6).await;
    world.set_delete_delay(Duration::from_secs(6));
    world.apply(ETL, between(4, 6)).await;
    world.until_workers(ETL, 4).await;
    assert_eq!(operator.proxy.pod_writes("DELETE").len(), 2);
    assert_eq!(world.spark(ETL, |spark| spark.fenced.len()), 2);
    assert_eq!(world.births(ETL).len(), 6);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn pending_workers_go_before_running_ones() {
    let world = World::without_nodes("pending").await;
    world.add_node("small", json!({"cpu": "5500m", "memory": "100Gi"})).await;
    let _operator = world.operator(&[]).await;
    world.apply(ETL, between(2, 10)).await;
    world.until_workers(ETL, 2).await;
    let running = uids(world.workers(ETL));
    world.apply(ETL, between(10, 10)).await;
    world.until("eight more are Pending", || world.workers(ETL).len() == 10).await;
    world.apply(ETL, between(2, 10)).await;
    world.until_workers(ETL, 2).await;
    assert_eq!(uids(world.workers(ETL)), running);
}

/// Two idle workers are no longer wanted, but the master cannot vouch for them until it is cured.
async fn outlast(name: &str, spoil: impl Fn(&World)) {
    let (world, _operator) = running(name, between(2, 2), 2).await;
    let before = uids(world.workers(ETL));
    spoil(&world);
    world.until("Observed is false", || condition(&world.status(ETL), "Observed")["status"] == "False").await;
    world.apply(ETL, between(0, 2)).await;
    assert_ne!(condition(&world.status(ETL), "Observed")["message"].as_str().unwrap_or_default(), "");
    world.holds(ETL, 6, "no worker goes", || uids(world.workers(ETL)) == before).await;
    assert_eq!(world.spark(ETL, |spark| spark.fenced.len()), 0);
    world.set_fault(ETL, Fault::None);
    world.spark(ETL, |spark| spark.phase = Phase::Alive);
    world.until("Observed clears", || world.is(ETL, "Observed")).await;
    world.until_workers(ETL, 0).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_worker_goes_while_the_master_gives_errors() {
    outlast("errors", |world| world.set_fault(ETL, Fault::Says(Reply::html(500, "Server Error")))).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_worker_goes_while_the_master_gives_html() {
    outlast("html", |world| world.spark(ETL, |spark| spark.phase = Phase::Starting)).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_worker_goes_while_the_master_is_silent() {
    outlast("silent", |world| world.set_fault(ETL, Fault::Silent)).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_worker_goes_while_the_master_recovers() {
    outlast("recovering", |world| world.spark(ETL, |spark| spark.phase = Phase::Recovering)).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_worker_goes_while_the_reply_is_huge() {
    outlast("huge", |world| world.set_fault(ETL, Fault::Endless)).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_worker_goes_while_the_reply_drips() {
    outlast("drips", |world| world.set_fault(ETL, Fault::Drips)).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_worker_goes_while_the_reply_lacks_its_lists() {
    let odd = Reply::json(r#"{"status": "ALIVE", "workers": null}"#.into());
    outlast("odd", |world| world.set_fault(ETL, Fault::Says(odd.clone()))).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn shuffle_files_of_a_live_application_keep_their_worker() {
    let (world, _operator) = running("shuffle", between(3, 3), 3).await;
    let app = world.spark(ETL, |spark| spark.submit(App::dynamic(2, 2)));
    let used = uids(world.busy_workers(ETL));
    world.spark(ETL, |spark| spark.set_executor_limit(&app, 1));
    world.apply(ETL, between(0, 3)).await;
    world.until_workers(ETL, 2).await;
    world.holds(ETL, 4, "the files' worker stays", || uids(world.workers(ETL)) == used).await;
    world.spark(ETL, |spark| spark.finish(&app));
    world.until_workers(ETL, 0).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn shuffle_files_keep_their_worker_although_the_spec_turns_the_service_off() {
    let (world, _operator) = running("service-off", between(2, 2), 2).await;
    let app = world.spark(ETL, |spark| spark.submit(App::dynamic(2, 2)));
    let used = uids(world.workers(ETL));
    world.spark(ETL, |spark| spark.set_executor_limit(&app, 1));
    world
        .apply(ETL, merged(between(0, 2), json!({"sparkConf": {"spark.shuffle.service.enabled": false}})))
        .await;
    world.until_seen(ETL).await;
    let is_kept = || used.iter().all(|uid| uids(world.workers(ETL)).contains(uid));
    world.holds(ETL, 4, "the files' worker stays", is_kept).await;
    world.spark(ETL, |spark| spark.finish(&app));
    world.until_workers(ETL, 0).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn zero_is_reached_although_a_chosen_worker_is_deleted_by_hand() {
    let (world, operator) = running("by-hand", between(0, 4), 0).await;
    world.spark(ETL, |spark| spark.submit(App::capped(4, 2)));
    world.until_workers(ETL, 4).await;
    let first = world.workers(ETL)[0].name_any();
    // With its view of the pods frozen, the operator chooses a worker that is no longer there.
    operator.proxy.stall_pod_watches(true);
    world.spark(ETL, |spark| spark.finish_all());
    world.delete_pod(&first).await;
    world.holds(ETL, 3, "at most that one is replaced", || world.births(ETL).len() <= 5).await;
    operator.proxy.stall_pod_watches(false);
    world.until_workers(ETL, 0).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn busy_workers_and_drivers_outlive_a_lower_max() {
    let (world, _operator) = running("lower-max", between(3, 3), 3).await;
    world.spark(ETL, |spark| (spark.submit_driver(2, 512), spark.submit(App::capped(1, 2))));
    let busy = uids(world.busy_workers(ETL));
    world.apply(ETL, between(0, 1)).await;
    world.until_workers(ETL, 2).await;
    world.holds(ETL, 3, "the busy ones stay", || uids(world.workers(ETL)) == busy).await;
    world.spark(ETL, |spark| spark.finish_all());
    world.until_workers(ETL, 0).await;
    assert_nothing_lost(&world);
}

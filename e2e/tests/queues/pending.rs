//! Workers for which no node has room.

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use serde_json::json;
use tidepool_e2e::simulated::model::App;
use tidepool_e2e::simulated::{Operator, World, condition, label, merged};

use crate::{add_node, cluster, on, queue, running, unbound, until_busy, until_limited, workers, world};

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_group_that_is_never_scheduled_is_bounded_explained_and_passed_over() {
    let world = world("unschedulable", 100).await;
    let _operator = world.operator(&["--max-pending", "3"]).await;
    let spot = merged(on("spot"), json!({"name": "spot", "startTimeout": "5s"}));
    cluster(&world, "a", json!({"workerGroups": [spot, merged(workers(6), json!({"name": "steady"}))]}))
        .await;
    world.spark("a", |spark| spark.submit(App::capped(6, 2)));

    let names_the_group = || {
        let limited = condition(&world.status("a"), "Limited");
        limited["status"] == "True" && limited["message"].to_string().contains("spot")
    };
    world.until("the status names the group", names_the_group).await;
    let in_group = |group| world.workers("a").iter().filter(|pod| label(pod, "group") == group).count();
    let mut most = 0;
    let has_fallen_through = || {
        most = most.max(in_group("spot"));
        world.busy_workers("a").len() == 6
    };
    world.until("the next group has stood in", has_fallen_through).await;
    assert_eq!((most, in_group("steady")), (3, 6));
}

/// The cluster `a` keeps one worker free, and no node suits its first group yet.
async fn with_a_stand_in(name: &str, most_pods: u32) -> (World, Operator) {
    let world = world(name, 100).await;
    queue(name, json!({"limit": {"pods": most_pods}})).await;
    let operator = world.operator(&[]).await;
    let spot = merged(on("spot"), json!({"name": "spot", "startTimeout": "3s"}));
    let groups = json!([spot, merged(workers(6), json!({"name": "steady"}))]);
    let spec = json!({"queue": name, "workerGroups": groups, "autoscaler": {"minFreeWorkers": 1}});
    cluster(&world, "a", spec).await;
    world.until("the next group has stood in", || alive(&world) == 1).await;
    (world, operator)
}

fn alive(world: &World) -> usize {
    world.spark("a", |spark| spark.alive_workers())
}

fn has_only_one_of(world: &World, group: &str) -> bool {
    world.workers("a").iter().map(|pod| label(pod, "group")).eq([group])
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_free_worker_stands_in_until_the_preferred_group_has_one() {
    let (world, _operator) = with_a_stand_in("stand-in", 2).await;
    let born = |group| world.births("a").iter().filter(|(name, _)| name.contains(group)).count();
    let only = |group| {
        assert!(alive(&world) >= 1, "no worker is free");
        has_only_one_of(&world, group)
    };
    let tries = born("spot");
    world.until("spot has been tried again in vain", || only("steady") && born("spot") > tries).await;
    add_node(&world, "cheap", "spot", 8).await;
    world.until("spot has taken over", || only("spot")).await;
    assert_eq!(born("steady"), 1);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_stand_in_makes_way_in_a_queue_that_has_no_room_for_both() {
    let (world, _operator) = with_a_stand_in("make-way", 1).await;
    add_node(&world, "cheap", "spot", 8).await;
    world.until("spot has taken over", || has_only_one_of(&world, "spot") && alive(&world) == 1).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn pending_pods_are_shared_and_become_workers_as_room_appears() {
    let world = world("pending", 9).await;
    let container = json!({"name": "web", "image": "web", "resources": {"requests": {"cpu": "8"}}});
    let spec = json!({"nodeName": format!("{}-first", world.namespace), "containers": [container]});
    let web = serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec})).unwrap();
    world.api::<Pod>().create(&PostParams::default(), &web).await.unwrap();
    let _operator = world.operator(&["--max-pending", "4"]).await;
    tokio::join!(cluster(&world, "a", json!({})), cluster(&world, "b", json!({})));
    let until = async |what, running_and_unbound: [(usize, usize); 2]| {
        let counts = || ["a", "b"].map(|name| (running(&world, name), unbound(&world, name)));
        world.until(what, || counts() == running_and_unbound).await;
    };

    world.spark("a", |spark| spark.submit(App::capped(8, 2)));
    until("a has all the Pending pods", [(0, 4), (0, 0)]).await;
    world.spark("b", |spark| spark.submit(App::capped(8, 2)));
    until("they have half each", [(0, 2), (0, 2)]).await;
    world.delete_pod("web").await;
    until("the stranger's room is shared", [(2, 2), (2, 2)]).await;
    add_node(&world, "second", "workers", 40).await;
    until_busy(&world, "a", 8).await;
    until_busy(&world, "b", 8).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_group_whose_nodes_another_cluster_holds_is_passed_over_without_pending_pods() {
    let world = world("held", 100).await;
    add_node(&world, "cheap", "spot", 4).await;
    let _operator = world.operator(&["--max-pending", "0"]).await;
    let with_timeout = |timeout| {
        let spot = merged(on("spot"), json!({"name": "spot", "startTimeout": timeout}));
        json!({"workerGroups": [spot, merged(workers(6), json!({"name": "steady"}))]})
    };
    let holder = json!({"workerGroups": [on("spot")]});
    tokio::join!(cluster(&world, "a", holder), cluster(&world, "b", with_timeout("1h")));
    world.spark("a", |spark| spark.submit(App::capped(2, 2)));
    until_busy(&world, "a", 2).await;
    world.spark("b", |spark| spark.submit(App::capped(1, 2)));
    until_limited(&world, "b", "FairShare").await;

    cluster(&world, "b", with_timeout("2s")).await;
    until_busy(&world, "b", 1).await;
    assert_eq!((label(&world.busy_workers("b")[0], "group"), running(&world, "a")), ("steady", 2));
}

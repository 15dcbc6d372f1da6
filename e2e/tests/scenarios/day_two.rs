//! Node drains, updates, and pods that only look like ours.

use crate::{ETL, assert_nothing_lost, running, uids};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::{Value, from_value, json};
use std::collections::{BTreeMap, BTreeSet};
use tidepool_e2e::simulated::model::App;
use tidepool_e2e::simulated::{World, label};

fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

/// Everything runs on one node, and one of two workers is busy, when `disruption` is put on that node.
async fn leave_the_node(name: &str, disruption: Value) {
    let world = World::without_nodes(name).await;
    let room = json!({"cpu": "32", "memory": "128Gi"});
    let old = world.add_node("old", room.clone()).await;
    let _operator = world.operator(&[]).await;
    world.apply(ETL, json!({"workerGroups": [{"min": 2, "max": 2}]})).await;
    world.until_workers(ETL, 2).await;
    world.spark(ETL, |spark| spark.submit(App::capped(1, 2)));
    let busy = uids(world.busy_workers(ETL));
    let new = world.add_node("new", room).await;
    world.patch_node(&old, disruption).await;
    let on = |node: &str| world.pods(ETL).into_iter().filter(|pod| node_of(pod) == node).collect::<Vec<_>>();
    world
        .until("two replacements run, and the idle one has gone", || {
            on(&new).len() == 2 && on(&old).len() == 2
        })
        .await;
    let wait = || on(&old).len() == 2 && uids(on(&old)).contains(&busy[0]);
    world.holds(ETL, 3, "the busy worker and the master wait", wait).await;
    world.spark(ETL, |spark| spark.finish_all());
    world.until("the node is empty", || on(&old).is_empty()).await;
    world.until_workers(ETL, 2).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_cordon_moves_the_workers_and_then_the_master() {
    leave_the_node("cordon", json!({"spec": {"unschedulable": true}})).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn karpenters_taint_moves_the_workers_and_then_the_master() {
    let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
    leave_the_node("karpenter", json!({"spec": {"taints": [taint]}})).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn pods_that_tolerate_a_cordon_are_replaced_at_most_once() {
    let world = World::without_nodes("tolerant").await;
    let node = world.add_node("only", json!({"cpu": "32", "memory": "128Gi"})).await;
    let operator = world.operator(&[]).await;
    // A master waits for its workers to move, so one of the two has none.
    let clusters = [(ETL, 1), ("empty", 0)];
    let template = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    for (name, workers) in clusters {
        let group = json!({"min": workers, "max": workers, "podTemplate": template});
        world.apply(name, json!({"master": {"podTemplate": template}, "workerGroups": [group]})).await;
        world.until_workers(name, workers).await;
    }
    let pods = || clusters.iter().flat_map(|(name, _)| world.pods(name)).collect::<Vec<_>>();
    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    let mut count_pods = || {
        for pod in pods() {
            let kind = format!("{}'s {}", label(&pod, "cluster"), label(&pod, "role"));
            let uids = seen.entry(kind.clone()).or_default();
            uids.insert(pod.uid());
            assert!(uids.len() <= 2, "{kind} was replaced twice");
        }
    };
    count_pods();
    world.patch_node(&node, json!({"spec": {"unschedulable": true}})).await;
    world.until_at_rest(ETL, &operator.proxy, &mut count_pods).await;
    for (name, workers) in clusters {
        world.until_workers(name, workers).await;
    }
    world.stop(operator).await;
    let operator = world.operator(&[]).await;
    world.until_at_rest(ETL, &operator.proxy, &mut count_pods).await;
    assert_eq!(operator.proxy.pod_writes("DELETE").len(), 0);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_new_template_replaces_idle_workers_now_and_busy_ones_later() {
    let spec = |colour: &str| json!({"workerGroups": [{"min": 3, "max": 3, "podTemplate": {"metadata": {"labels": {"colour": colour}}}}]});
    let (world, _operator) = running("roll", spec("blue"), 3).await;
    let green = || world.workers(ETL).iter().filter(|pod| pod.labels()["colour"] == "green").count();
    world.spark(ETL, |spark| spark.submit(App::capped(1, 2)));
    let busy = uids(world.busy_workers(ETL));
    world.apply(ETL, spec("green")).await;
    world.until("two have rolled", || green() == 2 && world.status(ETL)["workers"]["outdated"] == 1).await;
    world.holds(ETL, 2, "the busy one stays", || uids(world.busy_workers(ETL)) == busy).await;
    assert!(world.is(ETL, "Progressing"));
    world.spark(ETL, |spark| spark.finish_all());
    world.until("all have rolled", || green() == 3 && !world.is(ETL, "Progressing")).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_new_image_waits_until_no_application_is_left() {
    let spec = |image: &str| json!({"image": image, "workerGroups": [{"min": 2, "max": 3}]});
    let (world, _operator) = running("image", spec("spark:3"), 2).await;
    let with = |image: &str| {
        let runs = |pod: &Pod| pod.spec.as_ref().unwrap().containers[0].image.as_deref() == Some(image);
        world.pods(ETL).iter().filter(|pod| runs(pod)).count()
    };
    world.spark(ETL, |spark| spark.submit(App::capped(1, 2)));
    let pods = uids(world.pods(ETL));
    world.apply(ETL, spec("spark:4")).await;
    world.holds(ETL, 3, "no pod changes", || uids(world.pods(ETL)) == pods).await;
    world.spark(ETL, |spark| spark.submit(App::capped(2, 2)));
    world.until_workers(ETL, 3).await;
    assert_eq!(with("spark:3"), 4, "versions of Spark do not mix");
    world.spark(ETL, |spark| spark.finish_all());
    world.until("all have the new image", || with("spark:3") == 0 && with("spark:4") == 3).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_pod_that_only_copies_our_labels_is_neither_counted_nor_deleted() {
    let (world, operator) = running("lookalike", json!({"workerGroups": [{"min": 1}]}), 1).await;
    let real = world.workers(ETL).remove(0);
    let copy = json!({
        "metadata": {"name": "etl-copy", "labels": real.labels(), "annotations": real.annotations()},
        "spec": {"nodeName": node_of(&real), "containers": [{"name": "spark", "image": "other:1"}]},
    });
    world.api::<Pod>().create(&PostParams::default(), &from_value(copy).unwrap()).await.unwrap();
    world.apply(ETL, json!({"workerGroups": [{"min": 2}]})).await;
    let ready = || world.status(ETL)["workers"]["ready"].clone();
    world.until("two real workers run beside it", || world.workers(ETL).len() == 3 && ready() == 2).await;
    world.delete(ETL).await;
    world.until("only the copy is left", || world.cluster(ETL).is_null() && world.pods(ETL).len() == 1).await;
    assert_eq!(label(&world.workers(ETL)[0], "cluster"), ETL);
    assert!(operator.proxy.writes().iter().all(|write| !write.path.contains("etl-copy")));
}

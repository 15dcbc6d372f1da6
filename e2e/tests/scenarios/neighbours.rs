//! What node autoscalers, the standard alerts and the node controller see of a cluster, and it of them.

use crate::{ETL, assert_nothing_lost, running, uids};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::json;
use tidepool_e2e::simulated::World;
use tidepool_e2e::simulated::model::App;

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Waits until the budget is met exactly, by the master and `busy` workers, and the idle workers may be evicted.
async fn until_protected(world: &World, busy: usize, idle: usize) {
    let told =
        |word| world.workers(ETL).iter().filter(|pod| pod.annotations()[SAFE_TO_EVICT] == word).count();
    world.until("the cluster autoscaler is told", || (told("false"), told("true")) == (busy, idle)).await;
    let is_met = async || {
        let status = world.api::<PodDisruptionBudget>().get("etl-protected").await.unwrap().status.unwrap();
        json!([status.desired_healthy, status.current_healthy, status.disruptions_allowed])
            == json!([busy + 1, busy + 1, 0])
    };
    world.eventually("the budget is met, and spares no pod", is_met).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn only_idle_workers_are_safe_to_evict_and_the_budget_is_always_just_met() {
    let (world, _operator) = running("budget", json!({"workerGroups": [{"min": 3, "max": 3}]}), 3).await;
    until_protected(&world, 0, 3).await;
    world.spark(ETL, |spark| spark.submit(App::capped(2, 2)));
    until_protected(&world, 2, 1).await;
    // Nobody watches the workers of a spec that is refused, so all are protected.
    world.apply(ETL, json!({"sparkConf": {"spark.ui.filters": "a"}})).await;
    until_protected(&world, 3, 0).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_templates_own_word_to_the_cluster_autoscaler_stays() {
    let template = json!({"metadata": {"annotations": {SAFE_TO_EVICT: "false"}}});
    let (world, operator) =
        running("pinned", json!({"workerGroups": [{"min": 1, "podTemplate": template}]}), 1).await;
    world.until_at_rest(ETL, &operator.proxy, || ()).await;
    assert_eq!(world.workers(ETL)[0].annotations()[SAFE_TO_EVICT], "false");
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn pods_that_still_answer_outlive_the_loss_of_their_kubelet() {
    let (world, _operator) = running("no-kubelet", json!({"workerGroups": [{"min": 1}]}), 1).await;
    world.spark(ETL, |spark| spark.submit(App::capped(1, 2)));
    let before = uids(world.pods(ETL));
    let taints = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]);
    world.patch_node(&format!("{}-big", world.namespace), json!({"spec": {"taints": taints}})).await;
    world.holds(ETL, 12, "the pods stay", || uids(world.pods(ETL)) == before && world.is(ETL, "Ready")).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn ipv6_is_refused_by_name() {
    let (world, _operator) = running("ipv6", json!({}), 0).await;
    let patch = Patch::Merge(json!({"status": {"podIP": "::1", "podIPs": [{"ip": "::1"}]}}));
    world.api::<Pod>().patch_status("etl-master-0", &Default::default(), &patch).await.unwrap();
    world.until("Ready says so", || world.reason(ETL, "Ready") == "UnsupportedNetwork").await;

    let mut operator = tidepool_e2e::command::cluster_tool(tidepool_e2e::paths::tidepool()).unwrap();
    let refusal =
        tidepool_e2e::command::output(operator.arg("operator").env("TIDEPOOL_POD_IP", "::1"), "").await;
    assert!(refusal.unwrap_err().to_string().contains("has an IPv6 address"));
}

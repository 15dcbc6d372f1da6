//! Quotas, limit ranges and policies: pods adapt where they can, and the status has the server's words where not.

use crate::admission::{HOUSE_RULE, admit_only, allow_only};
use crate::{ETL, running, uids};
use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::{Value, json};
use tidepool_e2e::simulated::World;

async fn quota(world: &World, hard: Value) {
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}});
    world.kubectl_apply(quota).await;
    let counted =
        async || json!(world.api::<ResourceQuota>().get("team").await.unwrap())["status"]["hard"] == hard;
    world.eventually("the quota is counted", counted).await;
}

async fn limit_range(world: &World, limits: Value) {
    let spec = json!({"limits": [tidepool_e2e::simulated::merged(json!({"type": "Container"}), limits)]});
    world
        .kubectl_apply(
            json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": spec}),
        )
        .await;
}

fn workers(count: u32) -> Value {
    json!({"workerGroups": [{"min": count}]})
}

/// Those of the newest worker's container.
fn resources(world: &World, container: usize) -> Value {
    json!(world.workers(ETL).last().unwrap().spec)["containers"][container]["resources"].take()
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_quota_that_comes_later_restarts_nothing_and_new_pods_state_their_limits() {
    let (world, operator) = running("late-quota", workers(1), 1).await;
    assert_eq!(resources(&world, 0)["limits"], Value::Null);
    let before = uids(world.pods(ETL));
    quota(&world, json!({"limits.cpu": "100", "limits.memory": "100Gi"})).await;
    world.spark(ETL, |spark| spark.submit(tidepool_e2e::simulated::model::App::capped(2, 2)));
    world.until_workers(ETL, 2).await;
    assert_eq!(resources(&world, 0)["limits"], json!({"cpu": "2", "memory": "2816Mi"}));
    assert!(before.iter().all(|uid| uids(world.pods(ETL)).contains(uid)), "a pod was replaced");

    // The next leader finds the same out before it writes.
    world.until_at_rest(ETL, &operator.proxy, || ()).await;
    world.stop(operator).await;
    let next = world.operator(&[]).await;
    world.holds(ETL, 3, "nothing is written", || next.proxy.writes().is_empty()).await;
    world.delete_pod("etl-master-0").await;
    let is_limited = |pod: &_| json!(pod)["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "1";
    world.until("the next master has limits", || world.master(ETL).is_some_and(|pod| is_limited(&pod))).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_master_that_a_full_quota_keeps_out_is_reported_in_the_servers_words() {
    let world = World::start("full-quota").await;
    quota(&world, json!({"pods": "1"})).await;
    let _operator = world.operator(&[]).await;
    world.apply("first", json!({})).await;
    world.until_workers("first", 0).await;
    world.apply(ETL, json!({})).await;
    world
        .until("Ready tells of the quota", || world.message(ETL, "Ready").contains("exceeded quota: team"))
        .await;
    assert_eq!(world.reason(ETL, "Ready"), "CreateRefused");
    world.delete("first").await;
    world.until_workers(ETL, 0).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn the_agent_suits_a_least_request_a_ratio_and_a_ban_on_limits() {
    let with_agent = async |world: &World| {
        let _operator = world.operator(&["--agent-image", "tidepool:1"]).await;
        world.apply(ETL, workers(1)).await;
        world.until_workers(ETL, 1).await;
        resources(world, 1)
    };
    let (range, ban) = tokio::join!(World::start("ratio"), World::start("no-limits"));
    limit_range(&range, json!({"min": {"memory": "64Mi"}, "maxLimitRequestRatio": {"cpu": "2"}})).await;
    admit_only(
        &ban,
        "has(object.metadata.ownerReferences) && object.spec.containers.all(c, !has(c.resources.limits))",
        "Forbidden",
    )
    .await;
    let (range, ban) = tokio::join!(with_agent(&range), with_agent(&ban));
    let size = json!({"cpu": "500m", "memory": "256Mi"});
    assert_eq!(range, json!({"requests": size, "limits": size}));
    assert_eq!(ban, json!({"requests": {"cpu": "5m", "memory": "16Mi"}}));
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_group_above_the_namespaces_maximum_is_told_so_and_no_template_is_blamed() {
    let world = World::start("maximum").await;
    limit_range(&world, json!({"max": {"memory": "2Gi"}})).await;
    let _operator = world.operator(&[]).await;
    world.apply(ETL, workers(1)).await;
    world.until("the spec is refused", || world.reason(ETL, "Ready") == "InvalidSpec").await;
    let message = world.message(ETL, "Ready");
    assert!(
        message.starts_with("spec.workerGroups[0]: ") && message.contains("maximum memory usage"),
        "{message}"
    );
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn the_allocator_counts_the_overhead_and_the_tolerations_that_admission_adds() {
    let world = World::without_nodes("admitted").await;
    world.add_node("masters", json!({"cpu": "1", "memory": "100Gi"})).await;
    let node = world.add_node("tainted", json!({"cpu": "7", "memory": "100Gi"})).await;
    world
        .patch_node(&node, json!({"spec": {"taints": [{"key": "sandboxed", "effect": "NoSchedule"}]}}))
        .await;
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": world.namespace}, "handler": "a",
        "overhead": {"podFixed": {"cpu": "1"}}, "scheduling": {"tolerations": [{"key": "sandboxed", "operator": "Exists"}]},
    });
    world.kubectl_apply(class).await;
    let _operator = world.operator(&["--max-pending", "0"]).await;
    let group = json!({"min": 3, "podTemplate": {"spec": {"runtimeClassName": world.namespace}}});
    world.apply(ETL, json!({"workerGroups": [group]})).await;
    world.until_workers(ETL, 2).await;
    world.holds(ETL, 2, "no third worker is tried", || world.births(ETL).len() == 2).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_refusal_to_change_a_pod_reaches_the_status() {
    let (world, _operator) = running("no-deletes", workers(1), 1).await;
    allow_only(&world, "DELETE", "false", "Forbidden").await;
    let (pods, dry_run) =
        (world.api::<k8s_openapi::api::core::v1::Pod>(), kube::api::DeleteParams::default().dry_run());
    world
        .eventually("the policy is enforced", async || pods.delete("etl-master-0", &dry_run).await.is_err())
        .await;
    world.apply(ETL, workers(0)).await;
    world.until("Ready tells of the policy", || world.message(ETL, "Ready").contains(HOUSE_RULE)).await;
}

//! What a Cluster owns beside its pods: made in a safe order, and kept as it should be.

use crate::{ETL, running, uids};
use futures::future::join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde_json::{Value, from_value, json};
use tidepool_e2e::kubectl;
use tidepool_e2e::simulated::World;

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn nothing_starts_before_the_network_policies_that_guard_it() {
    let (world, _operator) = running("guarded", json!({}), 0).await;
    let clients = |cidr| json!([{"ipBlock": {"cidr": cidr}}]);
    let spec = |cidr| json!({"networkPolicy": {"clients": clients(cidr)}, "workerGroups": [{"min": 1}]});
    let policy = json!({"metadata": {"name": "trial"}, "spec": {"podSelector": {}, "ingress": [{"from": clients("10.0.0.5")}]}});
    let trial =
        world.api::<NetworkPolicy>().create(&PostParams::default(), &from_value(policy).unwrap()).await;
    let Err(kube::Error::Api(refusal)) = trial else { panic!("a bare address is not refused: {trial:?}") };
    let (_, words) = refusal.message.split_once("Invalid value: ").expect(&refusal.message);

    world.apply("open", spec("10.0.0.5")).await;
    world.until("Ready has the server's words", || world.message("open", "Ready").contains(words)).await;
    world.holds(ETL, 2, "it has no pod", || world.pods("open").is_empty()).await;
    assert!(!world.is("open", "Ready"));
    assert_eq!(world.api::<StatefulSet>().get_opt("open-master").await.unwrap(), None);
    world.apply("open", spec("10.0.0.5/32")).await;
    world.until_workers("open", 1).await;
}

/// An object's API group, kind and name.
type Child = (&'static str, &'static str, &'static str);

/// JSON patch operations, each for an object of its own.
fn edits() -> [(Child, Value); 7] {
    let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let policy = |name| ("networking.k8s.io", "NetworkPolicy", name);
    let defaults = "/data/spark-defaults.conf";
    [
        (("", "Service", "etl-master"), set("/spec/selector/tidepool.dev~1role", json!("worker"))),
        (("", "Service", "other-master"), set("/spec/selector/colour", json!("blue"))),
        (("", "ConfigMap", "etl-client"), set(defaults, json!("spark.master=local"))),
        (("", "ConfigMap", "other-client"), json!({"op": "remove", "path": defaults})),
        (policy("etl-master"), set("/spec/ingress/-", json!({}))),
        (policy("etl-workers"), set("/spec/podSelector/matchLabels/colour", json!("blue"))),
        (
            ("apps", "StatefulSet", "etl-master"),
            set("/spec/template/spec/containers/0/image", json!("other:1")),
        ),
    ]
}

async fn content(world: &World, (group, kind, name): Child) -> Value {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let api = Api::<DynamicObject>::namespaced_with(world.client.clone(), &world.namespace, &resource);
    api.get_opt(name)
        .await
        .unwrap()
        .map(|found| json!([found.data["spec"], found.data["data"]]))
        .unwrap_or_default()
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_new_operator_undoes_edits_made_while_none_ran_and_otherwise_writes_nothing() {
    let (world, first) = running("drift", json!({"workerGroups": [{"min": 1}]}), 1).await;
    world.apply("other", json!({})).await;
    world.until_workers("other", 0).await;
    world.until_at_rest(ETL, &first.proxy, || ()).await;
    let pods = uids(world.pods(ETL));
    let before = join_all(edits().map(|(child, _)| content(&world, child))).await;

    world.stop(first).await;
    let second = world.operator(&[]).await;
    world.until_at_rest(ETL, &second.proxy, || ()).await;
    assert!(second.proxy.writes().is_empty(), "{:?}", second.proxy.writes());

    world.stop(second).await;
    for ((_, kind, name), edit) in edits() {
        let patch = json!([edit]).to_string();
        kubectl(&["-n", &world.namespace, "patch", kind, name, "--type=json", "-p", &patch]).await.unwrap();
    }
    let third = world.operator(&[]).await;
    for ((child, edit), before) in edits().into_iter().zip(before) {
        let is_undone = async || content(&world, child).await == before;
        world.eventually(&format!("{edit} of {child:?} is undone"), is_undone).await;
    }
    world.until_at_rest(ETL, &third.proxy, || ()).await;
    assert_eq!(uids(world.pods(ETL)), pods);
}

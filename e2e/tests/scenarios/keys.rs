//! A Cluster's generated Secrets, which the operator writes and never reads.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::simulated::model::App;
use tidepool_e2e::simulated::{World, merged};

use crate::{ETL, running, says, uids};

fn one_worker() -> Value {
    json!({"workerGroups": [{"min": 1}]})
}

async fn token(world: &World) -> Option<Vec<u8>> {
    let secret = world.api::<Secret>().get_opt("etl-client").await.unwrap()?;
    Some(secret.data?.remove("token")?.0)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn keys_outlive_the_operator_and_rotate_only_when_no_application_is_left() {
    let (world, operator) = running("rotate", one_worker(), 1).await;
    let (first, pods) = (token(&world).await, uids(world.pods(ETL)));
    assert!(first.is_some() && world.is(ETL, "Authenticated"));
    world.stop(operator).await;
    let _operator = world.operator(&[]).await;

    let application = world.spark(ETL, |spark| spark.submit(App::capped(1, 1)));
    world.until("the worker is busy", || world.busy_workers(ETL).len() == 1).await;
    let annotate = ["annotate", "tpc", ETL, "tidepool.dev/rotated-at=now", "--namespace", &world.namespace];
    tidepool_e2e::kubectl(&annotate).await.unwrap();
    world.until("it waits", || world.reason(ETL, "Progressing") == "WaitingForIdle").await;
    assert_eq!((token(&world).await, uids(world.pods(ETL))), (first.clone(), pods.clone()));

    world.spark(ETL, |spark| spark.finish(&application));
    world.eventually("the token changes", async || token(&world).await != first).await;
    let are_new = |now: Vec<String>| now.len() == 2 && now.iter().all(|uid| !pods.contains(uid));
    world.until("the pods are new", || are_new(uids(world.pods(ETL)))).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_deleted_secret_comes_back_for_a_pod_that_waits_for_it() {
    let (world, _operator) = running("restore", one_worker(), 1).await;
    let first = token(&world).await;
    world.api::<Secret>().delete("etl-client", &Default::default()).await.unwrap();
    // The simulated kubelet knows nothing of Secrets, but leaves a pod with this image Pending.
    let container =
        json!({"name": "a", "image": "missing", "envFrom": [{"secretRef": {"name": "etl-client"}}]});
    let spec = json!({"nodeName": world.workers(ETL)[0].spec.as_ref().unwrap().node_name, "containers": [container]});
    world
        .kubectl_apply(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "notebook"}, "spec": spec}),
        )
        .await;
    world.eventually("it is back as it was", async || token(&world).await == first).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_secret_of_someone_elses_is_left_alone_and_named() {
    let world = World::start("taken-secret").await;
    let theirs = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "etl-client"}, "stringData": {"token": "theirs"}});
    world.kubectl_apply(theirs).await;
    let _operator = world.operator(&[]).await;
    world.apply(ETL, one_worker()).await;
    world.until("it is named", || says(&world, ETL, "the Secret etl-client is someone else's")).await;
    assert_eq!((token(&world).await.unwrap(), world.pods(ETL).len()), (b"theirs".to_vec(), 0));

    world.api::<Secret>().delete("etl-client", &Default::default()).await.unwrap();
    world.until_workers(ETL, 1).await;
    let ours = world.api::<Secret>().get("etl-client").await.unwrap();
    assert_eq!(ours.owner_references()[0].name, ETL);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_pod_gets_the_operators_account_or_its_root_key() {
    let world = World::start("way-up").await;
    let user = format!("system:serviceaccount:{}:operator", world.namespace);
    let bind =
        ["create", "clusterrolebinding", &world.namespace, "--clusterrole=cluster-admin", "--user", &user];
    tidepool_e2e::kubectl(&bind).await.unwrap();
    let _operator = world.operator_behind(world.proxy().await, Some(&user), &[]);
    let template = json!({"podTemplate": {"spec": {"serviceAccountName": "operator"}}});
    world.apply("other", json!({"master": template})).await;
    world
        .until("the Cluster is refused", || {
            says(&world, "other", "spec.master.podTemplate.spec.serviceAccountName")
        })
        .await;

    world.apply(ETL, one_worker()).await;
    for (name, spec) in
        [("account", json!({"driver": template})), ("key", json!({"files": {"secret": "tidepool-root-key"}}))]
    {
        world.submit(name, merged(spec, json!({"cluster": ETL}))).await;
        let status = world.until_application(name, json!({"reason": "InvalidSpec"})).await;
        assert!(status.to_string().contains("the operator's own"), "{status}");
    }
    assert_eq!(world.pods(ETL).len(), 2);
}

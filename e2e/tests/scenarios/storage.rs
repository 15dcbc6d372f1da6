//! The master's claim: whose it is, when it goes, and what `Recoverable` says meanwhile.

use crate::{ETL, assert_nothing_lost, running};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, from_value, json};
use tidepool_e2e::simulated::model::App;
use tidepool_e2e::simulated::{World, pod_ip};

/// A storage class whose claims can grow, with volumes to spare.
pub async fn storage_class(world: &World) -> String {
    let name = format!("class-{:08x}", fastrand::u32(..));
    let class = json!({"metadata": {"name": name}, "provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": true});
    let params = PostParams::default();
    Api::<StorageClass>::all(world.client.clone())
        .create(&params, &from_value(class).unwrap())
        .await
        .unwrap();
    for n in 0..4 {
        let volume = json!({"metadata": {"name": format!("{name}-{n}")}, "spec": {
            "storageClassName": name, "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nowhere"},
        }});
        let volumes = Api::<PersistentVolume>::all(world.client.clone());
        volumes.create(&params, &from_value(volume).unwrap()).await.unwrap();
    }
    name
}

fn with_storage(class: &str) -> Value {
    json!({"master": {"storage": {"size": "1Gi", "storageClassName": class}}})
}

fn mounts_a_claim(pod: &Pod) -> bool {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.any(|volume| volume.persistent_volume_claim.is_some())
}

/// Whether a master runs that has a claim, or has none, and the status says so.
fn runs_recoverable(world: &World, recoverable: bool) -> bool {
    world.master(ETL).is_some_and(|pod| !pod_ip(&pod).is_empty() && mounts_a_claim(&pod) == recoverable)
        && world.is(ETL, "Recoverable") == recoverable
        && world.reason(ETL, "Recoverable") == if recoverable { "Storage" } else { "NoStorage" }
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn no_master_mounts_a_claim_that_only_has_the_right_name() {
    let (world, _operator) = running("foreign-claim", json!({}), 0).await;
    let class = storage_class(&world).await;
    world.apply("old", json!({})).await;
    world.until_workers("old", 0).await;
    let clusters = ["old", "new"];
    for name in clusters {
        let claim = json!({"metadata": {"name": format!("{name}-recovery")}, "spec": {
            "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
        }});
        let claims = world.api::<PersistentVolumeClaim>();
        claims.create(&PostParams::default(), &from_value(claim).unwrap()).await.unwrap();
        world.apply(name, with_storage(&class)).await;
    }
    let is_told = || clusters.iter().all(|name| world.reason(name, "Ready") == "NameTaken");
    world.until("both say that the name is taken", is_told).await;
    let is_unused = || !clusters.iter().flat_map(|name| world.pods(name)).any(|pod| mounts_a_claim(&pod));
    world.holds(ETL, 3, "no pod mounts either claim", is_unused).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn new_storage_makes_a_cluster_recoverable_only_once_its_master_has_it() {
    let (world, _operator) = running("add-storage", json!({}), 0).await;
    world.spark(ETL, |spark| spark.submit(App::capped(1, 2)));
    world.until_workers(ETL, 1).await;
    world.apply(ETL, with_storage(&storage_class(&world).await)).await;
    world.until_seen(ETL).await;
    world.holds(ETL, 2, "the old master is not called recoverable", || runs_recoverable(&world, false)).await;
    world.spark(ETL, |spark| spark.finish_all());
    world.until("the new one is", || runs_recoverable(&world, true)).await;
    assert_nothing_lost(&world);
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn removed_storage_stays_until_its_master_has_gone() {
    let world = World::start("drop-storage").await;
    let _operator = world.operator(&[]).await;
    world.apply(ETL, with_storage(&storage_class(&world).await)).await;
    world.until("it is recoverable", || runs_recoverable(&world, true)).await;
    world.spark(ETL, |spark| spark.submit(App::capped(1, 2)));
    world.until_workers(ETL, 1).await;
    let claim = async || world.api::<PersistentVolumeClaim>().get_opt("etl-recovery").await.unwrap();

    world.apply(ETL, json!({})).await;
    world.until_seen(ETL).await;
    let is_kept = async || claim().await.is_some_and(|claim| claim.metadata.deletion_timestamp.is_none());
    assert!(is_kept().await, "the claim is deleted under its master");
    world.holds(ETL, 2, "the old master is still recoverable", || runs_recoverable(&world, true)).await;
    assert!(is_kept().await, "the claim is deleted under its master");

    world.spark(ETL, |spark| spark.finish_all());
    world.until("the new one is not", || runs_recoverable(&world, false)).await;
    world.eventually("the claim is gone", async || claim().await.is_none()).await;
    assert_nothing_lost(&world);
}

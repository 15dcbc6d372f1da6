//! Objects as earlier releases stored them open whole. `e2e/tests/scenarios/stored.rs` shows the same of the CRDs.
//!
//! `objects-d08c9f8.json` was read from the API server while that release ran the upgrade test's Cluster. Its pods
//! are without their commands and volumes.
//! `objects-fcf4d01.json` was written from that release's CRDs, and has each of their fields.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tidepool_api::application::{Application, ValidApplication};
use tidepool_api::cluster::Cluster;
use tidepool_api::queue::Queue;
use tidepool_api::reason::Cause;
use tidepool_client::pods::{PodView, Role};
use tidepool_testkit::{lost_field, stored_objects, typed};

use crate::cluster::desired::Desired;
use crate::cluster::master::MasterPlan;
use crate::cluster::{connect, gateway};
use crate::pods::OperatorConfig;

fn of_kind(release: &str, kind: &str) -> Vec<Value> {
    let mut objects = stored_objects(release);
    objects.retain(|object| object["kind"] == kind);
    assert!(!objects.is_empty(), "{release} has no sample of a {kind}");
    objects
}

fn desired(cluster: &Cluster) -> Desired {
    let config = OperatorConfig { image: Some("tidepool".into()), ..Default::default() };
    let mut desired = Desired::new(cluster, Arc::new(config)).unwrap();
    desired.remember(cluster);
    desired
}

fn pods() -> Vec<PodView> {
    of_kind("d08c9f8", "Pod").into_iter().map(|pod| PodView::from(&typed::<Pod>(pod))).collect()
}

#[test]
fn clusters_and_queues_open_whole() {
    for stored in ["fcf4d01", "d08c9f8"].into_iter().flat_map(|release| of_kind(release, "Cluster")) {
        let cluster: Cluster = typed(stored.clone());
        assert_eq!(lost_field(&stored, &json!(cluster)), None);
        assert_eq!(desired(&cluster).cluster.groups.len(), cluster.spec.worker_groups.len());
    }
    for stored in of_kind("fcf4d01", "Queue") {
        assert_eq!(lost_field(&stored, &json!(typed::<Queue>(stored.clone()))), None);
    }
}

#[test]
fn applications_and_schedules_open_whole() {
    for stored in of_kind("d08c9f8", "Application") {
        let application: Application = typed(stored.clone());
        assert_eq!(lost_field(&stored, &json!(application)), None);
        ValidApplication::try_from(&application).unwrap();
    }
}

#[test]
fn no_stored_pod_is_outdated() {
    let desired = desired(&typed(of_kind("d08c9f8", "Cluster").remove(0)));
    // `planner/keys.rs` shows that these stay in force.
    let master = pods().into_iter().find(|pod| pod.role == Some(Role::Master)).unwrap();
    let context = desired.build_context(master.image_and_auth.as_ref().unwrap(), MasterPlan::READY, 1);
    let gateway: Pod = typed(json!(gateway::template(&context).unwrap()));
    let server = connect::pod(&context).unwrap().unwrap();
    for (role, revision) in [
        (Role::Master, desired.cluster.master.revision.clone()),
        (Role::Worker, desired.cluster.groups[0].revision.clone()),
        (Role::Gateway, PodView::from(&gateway).revision),
        (Role::Connect, PodView::from(&server).revision),
    ] {
        let stored = pods().into_iter().find(|pod| pod.role == Some(role)).unwrap();
        assert_eq!(stored.revision, revision, "{role:?}");
    }
    assert_eq!(desired.proven, desired.records);
}

#[test]
fn stored_pods_keep_their_attempt_their_outcome_and_their_drain() {
    let pods = pods();
    let driver = |application: &str| {
        pods.iter().filter_map(|pod| pod.driver.as_ref()).find(|it| it.application == application).unwrap()
    };
    let running = driver("report");
    assert!(running.attempt == 1 && running.is_held && running.end.is_none(), "{running:?}");
    assert_eq!(driver("minutely").end.as_ref().unwrap().exit_code, Some(0));
    let fenced = pods.iter().find(|pod| pod.intent.is_some_and(|it| it.cause == Cause::Drain)).unwrap();
    assert!(pods.iter().any(|pod| pod.replaces == Some(fenced.latest_fence())));
}

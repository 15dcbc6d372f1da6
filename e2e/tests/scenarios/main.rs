//! The real operator and a real API server, in worlds where the kubelet and Spark are simulated.
//!
//! The tests mostly wait, so they are run many at a time: see `make/world.mk`.

mod admission;
mod ahead;
mod api_server;
mod applications;
mod attempts;
mod bad_input;
mod children;
mod day_two;
mod governed;
mod growing;
mod keys;
mod lifecycle;
mod messages;
mod namespaces;
mod neighbours;
mod process;
mod schedules;
mod shrinking;
mod storage;
mod stored;
mod transitions;
mod yaml;

use serde_json::Value;
use tidepool_e2e::simulated::{Operator, World};

/// The name of the Cluster, in tests that have only one.
const ETL: &str = "etl";

/// A world with an operator and the Cluster [`ETL`], once that has `workers` workers.
async fn running(name: &str, spec: Value, workers: usize) -> (World, Operator) {
    let world = World::start(name).await;
    let operator = world.operator(&[]).await;
    world.apply(ETL, spec).await;
    world.until_workers(ETL, workers).await;
    (world, operator)
}

/// The uids of pods: names are used again, so only a uid shows that a pod is still the same.
fn uids(pods: Vec<std::sync::Arc<k8s_openapi::api::core::v1::Pod>>) -> Vec<String> {
    pods.iter().filter_map(|pod| pod.metadata.uid.clone()).collect()
}

#[track_caller]
fn assert_nothing_lost(world: &World) {
    assert_eq!(world.spark(ETL, |spark| spark.losses.clone()), []);
}

/// Whether some condition of the Cluster mentions this, in its reason or its message.
fn says(world: &World, cluster: &str, text: &str) -> bool {
    world.status(cluster)["conditions"].to_string().contains(text)
}

//! Operators that look after different namespaces, and share a Queue.

use serde_json::json;
use tidepool_e2e::install_crds;
use tidepool_e2e::simulated::{Operator, World, merged};

use crate::{cluster, queue, queue_status, running, workers, world};

/// A namespace with its own operator, whose cluster wants `wanted` workers and has room for two.
async fn tenant(name: &str, wanted: u32) -> (World, Operator) {
    let world = world(name, 4).await;
    let operator = world.operator(&[]).await;
    let group = merged(workers(wanted), json!({"min": wanted}));
    cluster(&world, "a", json!({"queue": "common", "workerGroups": [group]})).await;
    world.until("two workers run", || running(&world, "a") == 2).await;
    (world, operator)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn two_operators_agree_on_the_sum_in_a_shared_queue_and_then_rest() {
    install_crds().await.unwrap();
    queue("common", json!({})).await;
    let ((world, first), (_other, second)) = tokio::join!(tenant("east", 2), tenant("west", 3));
    let has_the_sum = async || {
        let status = queue_status("common").await;
        status["used"]["pods"] == "4" && status["used"]["cpu"] == "8" && status["wanted"]["pods"] == "5"
    };
    world.eventually("the Queue counts both namespaces", has_the_sum).await;
    let is_left_alone = || {
        let writes = [first.proxy.writes(), second.proxy.writes()].concat();
        writes.iter().all(|write| !write.path.contains("/queues/common") || write.at.elapsed().as_secs() >= 4)
    };
    world.until("neither writes it any more", is_left_alone).await;
    assert!(has_the_sum().await, "{}", queue_status("common").await);
}

//! Shared jobs, shuffle files on a shared path, and a master that sleeps, on real Spark.

mod shared;
mod shuffle;
mod sleep;

use anyhow::Result;
use serde_json::{Value, json};
use tidepool_e2e::index::Index;
use tidepool_e2e::{Chart, Namespace, example};
use tidepool_testkit::merged;

const CLUSTER: &str = "quickstart";

/// It has one worker at most, a volume at `/data` that all of its pods share, and its shuffle files there.
fn cluster(spec: Value) -> Result<Value> {
    let mut template = Index::pod_template_with_claim(("data", "/data"));
    template["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100m"}});
    let ours = json!({
        "podTemplate": template,
        "connect": {"enabled": true, "idleTimeout": "15s", "memory": "1Gi"},
        "client": {"sparkConf": {"spark.storage.decommission.fallbackStorage.path": "/data/shuffle/"}},
    });
    let mut cluster = merged(example::small_cluster("cluster.yaml")?, json!({"spec": merged(ours, spec)}));
    cluster["spec"]["workerGroups"][0]["max"] = json!(1);
    Ok(cluster)
}

async fn with_cluster(spec: Value, test: impl AsyncFnOnce(&Namespace) -> Result<()>) -> Result<()> {
    Chart::install(json!({})).await?;
    let _index = Index::start().await?;
    Namespace::scope("idle", async |namespace| {
        namespace.provide_default_storage().await?;
        namespace.provide_claim("data").await?;
        namespace.apply(cluster(spec)?).await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        test(namespace).await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_a_master_wakes_for_jobs_that_leave_nothing_behind() -> Result<()> {
    with_cluster(json!({"master": {"sleepAfter": "15s"}}), async |namespace| {
        sleep::until_only_the_gateway_is_left(namespace).await?;
        shared::python_and_sql_jobs_run_apart(namespace).await?;
        shared::cancelling_stops_the_query(namespace).await?;
        // The server's executor has the only worker.
        namespace.edit_cluster(CLUSTER, json!({"connect": null})).await?;
        shuffle::outlives_its_worker_and_not_its_driver(namespace, false).await
    })
    .await
}

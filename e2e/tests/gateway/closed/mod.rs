//! A busy Cluster with every feature on and nothing set for its safety, on a network that enforces no policy.

mod login;
mod ports;
mod secrets;

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::command::output;
use tidepool_e2e::index::Index;
use tidepool_e2e::{Chart, Driver, Namespace, SPARK_3, SPARK_4, example, http, paths, wait};
use tidepool_testkit::merged;
use tokio::process::Command;

use crate::{CLUSTER, pages};

const SUM: &str = "SparkSession.builder.getOrCreate().sql('select sum(id) from range(100)').collect()[0][0]";

/// One worker, which has a core for a job and one for Connect.
async fn start_cluster(namespace: &Namespace, image: &str) -> Result<()> {
    let mut cluster = example::small_cluster("notebook/cluster.yaml")?;
    let group = &mut cluster["spec"]["workerGroups"][0];
    *group = merged(group.take(), json!({"min": 1, "max": 1, "cores": 2}));
    let one_executor = json!({"spark.cores.max": 1, "spark.executor.memory": "512m"});
    let spec = json!({
        "image": image, "master": {"storage": null, "sleepAfter": "1h"}, "speedUps": null, "history": {}, "client": {"sparkConf": one_executor},
        "connect": {"enabled": image == SPARK_4}, "warehouse": {"metastore": {"idleTimeout": "1h"}},
        "python": {"requirements": ["greeting"]}, "podTemplate": Index::pod_template(),
    });
    namespace.provide_default_storage().await?;
    namespace.apply(merged(cluster, json!({"spec": spec}))).await?;
    namespace.cluster_is(CLUSTER, "History").await?;
    namespace.cluster_is(CLUSTER, "Authenticated").await?;
    namespace.class_data(CLUSTER, "worker").await?;
    // The other archive would take minutes of the processor.
    namespace.exec("shared-master-0", &["pkill", "-f", "make-archives|tidepool.practice"]).await.map(drop)
}

/// A page of the UI, as a script with the token gets it.
async fn page(namespace: &Namespace, path: &str) -> Result<String> {
    let address = format!("{}:80", namespace.service_ip("shared-ui").await?);
    let bearer = format!("Bearer {}", namespace.secret("shared-client").await?["token"]);
    http::get_with(&address, path, ("authorization", &bearer)).await
}

async fn wake_history_server(namespace: &Namespace, application: &str) -> Result<()> {
    wait::until("the history server to show the job", 180, async || {
        Ok(page(namespace, &format!("/proxy/{application}/jobs/")).await?.contains("Completed Jobs"))
    })
    .await
}

async fn connect_needs_nothing_typed(namespace: &Namespace) -> Result<()> {
    let notebook = Driver::start_client(namespace, CLUSTER).await?;
    ensure!(notebook.eval::<u32>(SUM).await? == 4950);
    let (_forward, address) = pages::forward(namespace, "connect").await?;
    let mut python = Command::new("/usr/bin/python3");
    python.env("PYTHONPATH", paths::cache().join("connect-client")).env("SPARK_REMOTE", address);
    // The client of Spark 4.3 takes a program that is given with `-c` for one of its own tests.
    let said =
        output(python.arg("-"), &format!("from pyspark.sql import SparkSession; print({SUM})")).await?;
    ensure!(said.trim() == "4950", "{said}");
    namespace.note("Connect has answered a notebook, and through `tidepool connect`");
    Ok(())
}

async fn nothing_gets_in_or_out(namespace: &Namespace, image: &str) -> Result<()> {
    let _index = Index::start().await?;
    start_cluster(namespace, image).await?;
    let finished = secrets::submit_with_passwords(namespace).await?;
    wake_history_server(namespace, &finished).await?;
    let running = secrets::start_written_application(namespace).await?;
    if image == SPARK_4 {
        connect_needs_nothing_typed(namespace).await?;
    }
    ports::each_refuses_a_stranger(namespace, image == SPARK_4).await?;
    secrets::show_nowhere(namespace, &[&finished, &running]).await?;
    login::works_in_a_browser(namespace, &running).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_a_stranger_gets_nothing_and_a_viewer_no_secret() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("closed", async |namespace| nothing_gets_in_or_out(namespace, SPARK_4).await).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn the_same_holds_on_spark_3() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("closed", async |namespace| nothing_gets_in_or_out(namespace, SPARK_3).await).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_job_outlives_a_lost_root_key_and_the_next_runs_with_rotated_keys() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("rotation", async |namespace| {
        let _index = Index::start().await?;
        start_cluster(namespace, SPARK_4).await?;
        let job = Driver::submit(namespace, "long", CLUSTER).await?;
        job.connect(json!({})).await?;
        job.hold("held", 1).await?;
        job.started("held", 1).await?;
        let token = async || anyhow::Ok(namespace.secret("shared-client").await?.remove("token"));
        let first = token().await?;

        let mut system = namespace.clone();
        system.name = Chart::NAMESPACE.into();
        system.kubectl(&["delete", "secret", "tidepool-root-key"]).await?;
        system.kubectl(&["delete", "pod", "--selector", tidepool_e2e::operator::OPERATOR_PODS]).await?;
        wait::until("the master to refuse the new operator", 60, async || {
            Ok(namespace.condition(CLUSTER, "Observed").await?["status"] == "False")
        })
        .await?;
        namespace.cluster_is(CLUSTER, "Observed").await?;
        namespace.cluster_is(CLUSTER, "Gateway").await?;
        namespace.tidepool("restart shared --rotate").await?;
        job.finish("held").await?;
        ensure!(token().await? == first, "the token changed under a job");
        job.exit().await?;

        wait::until("the token to change", 60, async || Ok(token().await? != first)).await?;
        namespace.run_job(CLUSTER, SPARK_4).await?;
        wait::until("the UI to take the new token", 60, async || {
            Ok(page(namespace, "/").await?.contains("job-"))
        })
        .await
    })
    .await
}

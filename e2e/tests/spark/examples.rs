//! The examples whose drivers no other test runs as they are written. Nobody makes or copies a secret for them.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::command::kubectl_with_input;
use tidepool_e2e::{Chart, Namespace, example, wait};

async fn with_cluster(file: &str, test: impl AsyncFnOnce(&Namespace) -> Result<()>) -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("example", async |namespace| {
        namespace.provide_volume().await?;
        let cluster = example::small_cluster(file)?;
        namespace.apply(&cluster).await?;
        namespace
            .cluster_is(cluster["metadata"]["name"].as_str().unwrap_or_default(), "Authenticated")
            .await?;
        test(namespace).await
    })
    .await
}

async fn apply(namespace: &Namespace, file: &str) -> Result<()> {
    namespace.kubectl(&["apply", "--filename", &format!("examples/{file}")]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn the_quickstart_counts_its_primes() -> Result<()> {
    with_cluster("cluster.yaml", async |namespace| {
        apply(namespace, "job.yaml").await?;
        let (status, log) = namespace.ended_application("primes").await?;
        ensure!(status["phase"] == "Succeeded" && log.contains("There are 148933 primes"), "{status}\n{log}");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn drivers_of_ones_own_run_and_one_is_kept_in_the_archive() -> Result<()> {
    with_cluster("history/cluster.yaml", async |namespace| {
        apply(namespace, "history/own-driver.yaml").await?;
        ensure!(namespace.finished_pod("own", 180).await?.0, "the driver failed");
        wait::until("the archive to have its output", 60, async || {
            Ok(namespace.tidepool("logs own").await?.contains("The sum is 4950"))
        })
        .await?;
        apply(namespace, "own-driver/job.yaml").await?;
        namespace
            .kubectl(&["wait", "job", "--all", "--for=condition=Complete", "--timeout=4m"])
            .await
            .map(drop)
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_shell_in_a_pod_of_ones_own_has_a_session() -> Result<()> {
    with_cluster("notebook/cluster.yaml", async |namespace| {
        apply(namespace, "own-driver/session.yaml").await?;
        namespace.ready_pod("notebook").await?;
        // Without a terminal, Python runs the shell's start-up file only if it is told to.
        let exec = ["--namespace", &namespace.name, "exec", "--stdin", "notebook", "--"];
        let shell = [&exec[..], &["env", "PYSPARK_DRIVER_PYTHON_OPTS=-i", "/opt/spark/bin/pyspark"]].concat();
        let said = kubectl_with_input(&shell, "print('SUM', sc.range(100).sum())\n").await?;
        ensure!(said.contains("SUM 4950"), "{said}");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_driver_of_ones_own_with_an_agent_runs_on_the_cluster_and_is_watched() -> Result<()> {
    with_cluster("cluster.yaml", async |namespace| {
        apply(namespace, "profiling/driver.yaml").await?;
        wait::until("the agents to show its driver and an executor", 180, async || {
            Ok(!namespace.watched_jvms("driver").await?.is_empty()
                && !namespace.watched_jvms("executor").await?.is_empty())
        })
        .await
    })
    .await
}

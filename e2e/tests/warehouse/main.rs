//! Tables, SQL jobs and Python packages, on real Spark.

mod clients;
mod faults;
mod packages;
mod postgresql;
mod tables;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::index::Index;
use tidepool_e2e::submit::among_files;
use tidepool_e2e::{Chart, Driver, Namespace, example, paths, wait};
use tidepool_testkit::merged;

const CLUSTER: &str = "lake";
const METASTORE: &str = "lake-metastore";

/// The example's Cluster with `spec` over it. All of its pods request a fraction of a core, and use the tests' index.
fn cluster(spec: Value) -> Result<Value> {
    let mut template = Index::pod_template();
    template["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100m"}});
    let quick = json!({
        "podTemplate": template,
        "warehouse": {"metastore": {"idleTimeout": "10s"}},
        "connect": {"idleTimeout": "15s"},
        "autoscaler": {"shuffleHold": "1s"},
        "client": {"sparkConf": {"spark.cores.max": 1, "spark.sql.shuffle.partitions": 4}},
    });
    let small = merged(example::small_cluster("warehouse/cluster.yaml")?, json!({"spec": quick}));
    Ok(merged(small, json!({"spec": spec})))
}

async fn in_namespace(test: impl AsyncFnOnce(&Namespace) -> Result<()>) -> Result<()> {
    Chart::install(json!({})).await?;
    let _index = Index::start().await?;
    Namespace::scope("lake", async |namespace| {
        namespace.provide_default_storage().await?;
        test(namespace).await
    })
    .await
}

/// Waits until the condition `Warehouse` has this reason, and returns its message.
async fn warehouse_is(namespace: &Namespace, reason: &str, seconds: u64) -> Result<String> {
    let message = wait::value(&format!("the warehouse to be {reason}"), seconds, async || {
        let condition = namespace.condition(CLUSTER, "Warehouse").await?;
        ensure!(condition["reason"] == reason, "it is {condition}");
        Ok(condition["message"].as_str().map(String::from))
    })
    .await?;
    namespace.note(&format!("{reason}: {message}"));
    Ok(message)
}

async fn metastore_sleeps(namespace: &Namespace) -> Result<()> {
    wait::until("the metastore to sleep", 180, async || {
        let is_asleep = namespace.condition(CLUSTER, "Warehouse").await?["reason"] == "Asleep";
        Ok(is_asleep && namespace.pods("tidepool.dev/role=metastore").await?.is_empty())
    })
    .await
}

/// `tidepool submit` of a file with this text.
async fn submit(namespace: &Namespace, name: &str, text: &str, arguments: &[&str]) -> Result<String> {
    among_files(namespace, CLUSTER, &[(name, text)], &[&["--timeout=10m", name], arguments].concat()).await
}

/// The last line that `tidepool submit` says of a job that must fail.
async fn failure_of(namespace: &Namespace, name: &str, text: &str) -> Result<String> {
    let error = submit(namespace, name, text, &[])
        .await
        .err()
        .with_context(|| format!("{name} succeeded"))?
        .to_string();
    let last = error.lines().last().unwrap_or_default();
    namespace.note(last);
    Ok(last.into())
}

async fn load_orders(namespace: &Namespace) -> Result<()> {
    let script = std::fs::read_to_string(paths::repo("examples/warehouse/load.sql"))?;
    submit(namespace, "load.sql", &script, &["rows=1000"]).await.map(drop)
}

/// Applies one of the examples, and returns the log of its Application, which must succeed.
async fn run_example(namespace: &Namespace, name: &str) -> Result<String> {
    namespace.kubectl(&["apply", "--filename", &format!("examples/warehouse/{name}.yaml")]).await?;
    let (status, log) = namespace.ended_application(name).await?;
    ensure!(status["phase"] == "Succeeded", "{status}\n{log}");
    Ok(log)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_jobs_and_a_session_share_a_table_and_their_packages() -> Result<()> {
    in_namespace(async |namespace| {
        namespace.apply(cluster(json!({"python": {"requirements": ["greeting==1.0"]}}))?).await?;
        warehouse_is(namespace, "Awake", 180).await?;
        packages::fail_before_any_worker(namespace, json!({"python": {"requirements": ["no-such-package"]}}), "no-such-package").await?;
        metastore_sleeps(namespace).await?;

        packages::run_with_greeting(namespace, "inline", "2.0").await?;
        ensure!(namespace.pods("tidepool.dev/role=metastore").await?.is_empty(), "a job with no table woke the metastore");

        load_orders(namespace).await?;
        let script = "\u{feff}SELECT count(*) AS orders, ';' AS sign FROM orders;\r\n\r\n-- It is not there.\r\nSELECT *\r\nFROM nowhere;";
        let error = submit(namespace, "second.sql", script, &[]).await.err().context("it succeeded")?.to_string();
        let outcome = error.lines().last().unwrap_or_default();
        ensure!(error.contains("orders\tsign\n1000\t;\n"), "{error}");
        ensure!(outcome.contains("second.sql, line 4") && outcome.contains("`nowhere`"), "{error}");

        let notebook = Driver::start_client(namespace, CLUSTER).await?;
        let code = "from pyspark.sql.functions import udf\n\
                    version = udf(lambda: __import__('greeting').VERSION, useArrow=False)\n\
                    list(SparkSession.builder.getOrCreate().table('orders').groupBy(version()).count().first())";
        let found: Value = notebook.eval(code).await?;
        ensure!(found == json!(["1.0", 1000]), "the session has {found}");
        Ok(())
    })
    .await
}

//! Jobs that Spark alone would let lose their rows or hang, each brought to its true outcome on real Spark.

mod causes;
mod host_network;
mod writes;

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tidepool_e2e::command::output;
use tidepool_e2e::{Chart, Namespace, SPARK_3, SPARK_4, example, paths};
use tidepool_testkit::merged;
use tokio::process::Command;

const CLUSTER: &str = "quickstart";
const SUM: &str =
    "from pyspark import SparkContext\nprint(f'ANSWER {SparkContext().range(5).sum()}\\n', end='')";

/// A Cluster of one two-core worker that stays, with `group` over that group.
fn cluster(image: &str, group: Value) -> Result<Value> {
    let mut cluster = example::small_cluster("cluster.yaml")?;
    cluster["spec"]["image"] = json!(image);
    let ours = &mut cluster["spec"]["workerGroups"][0];
    *ours = merged(merged(ours.take(), json!({"min": 1, "max": 1, "cores": 2})), group);
    Ok(cluster)
}

/// Puts `writes.py`, and `job.jar` with the Java classes of this directory, into the ConfigMap `files`.
async fn provide_files(namespace: &Namespace) -> Result<()> {
    let directory = TempDir::new()?;
    let build = r#"javac --release 11 -d . "$0"/*.java && jar -cfe job.jar ThreadLeft *.class"#;
    let sources = paths::repo("e2e/tests/outcomes");
    output(Command::new("sh").current_dir(&directory).args(["-c", build]).arg(sources), "").await?;
    let from_file = |path: &Path| format!("--from-file={}", path.display());
    let jar = from_file(&directory.path().join("job.jar"));
    let script = from_file(&paths::repo("e2e/tests/outcomes/writes.py"));
    namespace.kubectl(&["create", "configmap", "files", &jar, &script]).await.map(drop)
}

/// An Application of a program from [`provide_files`].
async fn submit(namespace: &Namespace, name: &str, spec: Value) -> Result<()> {
    let spark = json!({"name": "spark", "resources": {"requests": {"cpu": "100m"}}});
    let base = json!({
        "cluster": CLUSTER,
        "files": {"configMap": "files"},
        "driver": {"podTemplate": {"spec": {"containers": [spark]}}},
    });
    namespace.apply(example::application(name, merged(base, spec))).await.map(drop)
}

fn message_has(status: &Value, parts: &[&str]) -> Result<()> {
    let message = status["message"].as_str().unwrap_or_default();
    ensure!(parts.iter().all(|part| message.contains(part)), "no {parts:?} in {status}");
    Ok(())
}

/// Waits until an Application has failed with these words, and returns its driver's log.
async fn fails_with(namespace: &Namespace, name: &str, parts: &[&str]) -> Result<String> {
    let (status, log) = namespace.ended_application(name).await?;
    ensure!(status["phase"] == "Failed", "{status}\n{log}");
    message_has(&status, parts)?;
    namespace.note(&format!("{name} failed: {}", status["message"]));
    Ok(log)
}

async fn a_main_that_has_thrown_ends_its_driver(namespace: &Namespace) -> Result<()> {
    let no_executor = json!({"spark.dynamicAllocation.initialExecutors": 0});
    submit(namespace, "thread-left", json!({"main": "job.jar", "sparkConf": no_executor})).await?;
    fails_with(namespace, "thread-left", &["IllegalStateException: no input today"]).await.map(drop)
}

async fn a_cap_below_one_executor_runs_or_says_why_not(namespace: &Namespace) -> Result<()> {
    namespace.submit_script("capped", CLUSTER, SUM, json!({"sparkConf": {"spark.cores.max": 1}})).await?;
    let (status, log) = namespace.ended_application("capped").await?;
    ensure!(status["phase"] == "Succeeded" && log.contains("ANSWER 10\n"), "{status}\n{log}");

    let both = json!({"sparkConf": {"spark.cores.max": 1, "spark.executor.cores": 2}});
    namespace.submit_script("refused", CLUSTER, SUM, both).await?;
    let status = namespace.application_has("refused", "reason", "InvalidSpec").await?;
    message_has(&status, &["spark.cores.max", "spark.executor.cores"])?;

    let in_code = "from pyspark import SparkConf, SparkContext\n\
                   SparkContext(conf=SparkConf().set('spark.cores.max', '1')).range(5).sum()";
    namespace.submit_script("in-code", CLUSTER, in_code, json!({})).await?;
    let status = namespace.application_has("in-code", "reason", "ExecutorTooLarge").await?;
    message_has(&status, &["its cap of 1"])?;
    namespace.note("small caps ran, or were named");
    namespace.kubectl(&["delete", "tpa", "in-code"]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_an_unshared_table_and_a_thrown_main_fail_their_jobs() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("outcomes", async |namespace| {
        namespace.apply(cluster(SPARK_4, json!({}))?).await?;
        provide_files(namespace).await?;
        let capped = json!({"spark.cores.max": 1});
        submit(
            namespace,
            "table",
            json!({"main": "writes.py", "arguments": ["table:orders"], "sparkConf": capped}),
        )
        .await?;
        fails_with(namespace, "table", &["spark-warehouse/orders", writes::ADVICE]).await?;
        a_main_that_has_thrown_ends_its_driver(namespace).await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn every_outcome_is_true_on_spark_4() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("outcomes", async |namespace| {
        let connect = json!({"spec": {"connect": example::small_cluster("notebook/cluster.yaml")?["spec"]["connect"]}});
        namespace.apply(merged(cluster(SPARK_4, writes::worker_volumes(namespace)?)?, connect)).await?;
        provide_files(namespace).await?;
        writes::only_shared_writes_succeed(namespace, "rocksdb:/tmp/last").await?;
        a_cap_below_one_executor_runs_or_says_why_not(namespace).await?;

        let raises = "import threading\nthreading.Thread(target=threading.Event().wait).start()\nraise KeyError('no input')";
        namespace.submit_script("python-thread", CLUSTER, raises, json!({})).await?;
        fails_with(namespace, "python-thread", &["KeyError: 'no input'"]).await?;
        writes::connect_is_guarded(namespace).await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn every_outcome_is_true_on_spark_3_without_the_agent() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("outcomes", async |namespace| {
        let no_agent = json!({"spec": {"agent": {"enabled": false}}});
        namespace.apply(merged(cluster(SPARK_3, writes::worker_volumes(namespace)?)?, no_agent)).await?;
        provide_files(namespace).await?;
        writes::only_shared_writes_succeed(namespace, "rdd:/tmp/last").await?;
        a_main_that_has_thrown_ends_its_driver(namespace).await?;
        writes::own_driver_is_guarded(namespace, SPARK_3).await
    })
    .await
}

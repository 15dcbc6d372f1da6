//! One job, whose methods are timed while it runs and whose whole profile is read once it has gone.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use tidepool_e2e::command::run;
use tidepool_e2e::namespace::pod_ip;
use tidepool_e2e::{Chart, Namespace, SPARK_3, SPARK_4, http, paths, wait};

use super::{CLUSTER, cluster};
use crate::browser::Browser;

/// Each query has two tasks, and there are two executors of one core.
const JOB: &str = r#"
import os, time
from pyspark.sql import SparkSession, functions
def slow_python(n):
    end = time.time() + 0.1
    while time.time() < end: pass
    return n
spark = SparkSession.builder.getOrCreate()
def rows(count): return spark.range(count, numPartitions=2)
def opens(count):
    path = "case when id % 6 = 0 then 'missing' when id % 6 < 3 then 'b.csv' else 'a.csv' end"
    rows(count).selectExpr(f"java_method('demo.Disk', 'tryOpen', {path})").collect()
while spark._jsc.sc().getExecutorMemoryStatus().size() < 3: time.sleep(0.2)
rows(80).select(functions.udf(slow_python)('id')).collect()
rows(80).selectExpr("java_method('demo.Disk', 'slowScala', id)").collect()
opens(100)
print('WAITING', flush=True)
while not os.path.exists('/tmp/go'): time.sleep(0.2)
opens(60000)
"#;

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_calls_are_counted_exactly_and_a_whole_profile_outlives_the_workers() -> Result<()> {
    profiled(SPARK_4, &format!("{}.", std::env::var("TIDEPOOL_JAVA").unwrap_or("21".into()))).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn java_11_and_17_do_the_same() -> Result<()> {
    let archive = paths::cache().join("images/spark-4.0.1.tar");
    run("ctr", &["--namespace", "k8s.io", "images", "import", &archive.to_string_lossy()]).await?;
    profiled(SPARK_3, "11.").await?;
    profiled("apache/spark:4.0.1", "17.").await
}

async fn profiled(image: &str, java: &str) -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("profile", async |namespace| {
        let mut cluster = cluster(json!({}))?;
        cluster["spec"]["image"] = json!(image);
        let history = cluster["spec"]["history"].take();
        namespace.provide_volume().await?;
        namespace.apply(cluster).await?;
        namespace.submit_script("early", CLUSTER, "", json!({"profile": true})).await?;
        let status = namespace.application_has("early", "reason", "InvalidSpec").await?;
        ensure!(status["message"].to_string().contains("set spec.history"), "{status}");
        namespace.kubectl(&["delete", "tpa", "early"]).await?;
        submit(namespace).await?;
        namespace.edit_cluster(CLUSTER, json!({"history": history})).await?;
        namespace.cluster_is(CLUSTER, "History").await?;

        calls_are_counted(namespace, java).await?;
        namespace.application_has("slow", "phase", "Succeeded").await?;
        namespace.kubectl(&["delete", "tpa", "slow"]).await?;
        wait::until("the driver and the workers to go", 90, async || {
            Ok(namespace.pods("tidepool.dev/role in (driver, worker)").await?.is_empty())
        })
        .await?;
        the_profile_is_kept(namespace).await
    })
    .await
}

/// Spark's jars have Scala's compiler.
async fn submit(namespace: &Namespace) -> Result<()> {
    let compile = r#"cd /tmp && echo "$0" >Disk.scala && ${JAVA_HOME:+$JAVA_HOME/bin/}java -XX:TieredStopAtLevel=1 \
        -cp '/opt/spark/jars/*' scala.tools.nsc.Main -usejavacp -d disk.jar Disk.scala >&2 && base64 -w0 disk.jar"#;
    let jar = namespace.exec("etl-master-0", &["sh", "-c", compile, include_str!("Disk.scala")]).await?;
    let settings =
        json!({"spark.dynamicAllocation.minExecutors": 2, "spark.dynamicAllocation.maxExecutors": 2});
    let spec = json!({"profile": true, "suspend": true, "jars": ["disk.jar"], "sparkConf": settings});
    namespace.submit_script("slow", CLUSTER, JOB, spec).await?;
    let patch = json!({"binaryData": {"disk.jar": jar.trim()}}).to_string();
    namespace.kubectl(&["patch", "configmap", "slow", "--patch", &patch]).await.map(drop)
}

async fn calls_are_counted(namespace: &Namespace, java: &str) -> Result<()> {
    namespace
        .kubectl(&["patch", "tpa", "slow", "--type=merge", r#"--patch={"spec": {"suspend": false}}"#])
        .await?;
    let status = namespace.application_has("slow", "phase", "Running").await?;
    let driver = status["driverPod"].as_str().context("no driver")?;
    wait::until("the job to wait", 300, async || {
        Ok(namespace.kubectl(&["logs", driver]).await?.contains("WAITING\n"))
    })
    .await?;
    let versions = namespace.watched_jvms("executor").await?;
    ensure!(versions.len() == 2 && versions.iter().all(|it| it.starts_with(java)), "{versions:?}");
    let workers = namespace.workers(CLUSTER).await?;
    let agent = format!("{}:9405", pod_ip(&workers[0]).context("no IP")?);
    wait::until("the executor's further series", 60, async || {
        let metrics = http::get(&agent, "/metrics").await?;
        let names =
            ["python_memory_bytes", "python_cpu_seconds_total", "buffer_bytes", "code_cache_used_bytes"];
        Ok(names.iter().all(|name| metrics.contains(&format!("{name}{{role=\"executor\""))))
    })
    .await?;

    let go = async {
        for pod in &workers {
            let look = ["sh", "-c", "grep -qs tidepool-timing /proc/*/task/*/comm"];
            wait::until("the timing to start", 60, async || {
                namespace.exec(&pod.name_any(), &look).await.map(|_| true)
            })
            .await?;
        }
        namespace.exec(driver, &["touch", "/tmp/go"]).await
    };
    let (report, _) = tokio::try_join!(
        namespace.tidepool("profile slow --method demo.Disk.op* --argument 1 --duration 10m"),
        go
    )?;
    println!("{report}");
    let (words, open) = (Vec::from_iter(report.split_whitespace()).join(" "), "demo.Disk$.open(String)");
    let values = format!("30000 {open} a.csv 20000 {open} b.csv 10000 {open} missing");
    ensure!(words.matches(&format!("{open} 30000 ")).count() == 2, "each executor should have had half");
    ensure!(
        words.contains(&format!("all {open} 60000 ")) && words.ends_with(&values),
        "the counts are wrong"
    );
    Ok(())
}

async fn the_profile_is_kept(namespace: &Namespace) -> Result<()> {
    let file = paths::target().join("slow.folded");
    let summary = namespace.tidepool(&format!("profile slow --output {}", file.display())).await?;
    println!("{summary}");
    for words in ["3 JVMs", "spec.driver.memory: ", "spark.executor.memory: "] {
        ensure!(summary.contains(words), "{words:?} is missing");
    }
    // Each takes eight seconds in all.
    for (role, name) in [("executor;Python;", "slow.py:slow_python"), ("executor;", "demo.Disk$.slowScala")] {
        let folded = std::fs::read_to_string(&file)?;
        let stacks = folded.lines().filter(|line| line.starts_with(role) && line.contains(name));
        let millis: u64 = stacks.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum();
        namespace.note(&format!("{name} has {millis} ms"));
        ensure!(millis > 0, "{name} is not in the profile");
    }
    ensure!(!namespace.tidepool("logs slow").await?.contains(" profile] "), "the profile is in the logs");

    let browser = Browser::start().await?;
    let tour = async {
        browser.open(&format!("http://{}/", namespace.service_ip("etl-ui").await?)).await?;
        for (link, words) in [("a[href*='?run=']", "0.stderr"), ("a[href*='show=profile']", "WOULD FIT")] {
            browser.follow(link).await?;
            browser.shows(words).await?;
        }
        wait::until("the graph to have both", 60, async || {
            let graph = "return document.querySelector('object').contentDocument.documentElement.textContent";
            let text = browser.script(graph).await?.to_string();
            Ok(text.contains("slow.py:slow_python") && text.contains("demo.Disk$.slowScala"))
        })
        .await?;
        browser.screenshot(&paths::target().join("history-profile.png")).await
    };
    let toured = tour.await;
    browser.quit().await.and(toured)
}

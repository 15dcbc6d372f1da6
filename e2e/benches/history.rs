//! What history costs a job, and how the archive bears many runs and a large log. The image must hold a release build.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tidepool_e2e::command::{cluster_tool, output};
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::{Chart, Namespace, example, http, paths};
use tidepool_testkit::merged;
use tidepool_wire::http::{Connection, Route};

const PAIRS: usize = 10;
const PORT: u16 = 9408;
/// Of many short tasks, which is the most events and output for the time.
const JOB: &str = "
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
for _ in range(3):
    assert len(spark.range(0, 20_000_000, 1, 100).selectExpr('id % 100 as key').groupBy('key').count().collect()) == 100
";
const PRINTS: &str = "
import time
for _ in range(MEGABYTES):
    print(('x' * 999 + '\\n') * 1000, end='', flush=True)
time.sleep(999)
";

#[tokio::main]
async fn main() -> Result<()> {
    Chart::install(json!({})).await?;
    let met = Namespace::scope("history", async |namespace| {
        let mut cluster = example::small_cluster("history/cluster.yaml")?;
        cluster["spec"]["client"] = json!({});
        // This program writes runs and reads them, which in a closed cluster only agents and port-forwards may.
        cluster["spec"]["authentication"] = json!({"enabled": false});
        (cluster["spec"]["workerGroups"][0]["min"], cluster["spec"]["workerGroups"][0]["max"]) =
            (json!(1), json!(1));
        namespace.provide_volume().await?;
        namespace
            .apply(merged(cluster.clone(), json!({"metadata": {"name": "plain"}, "spec": {"history": null}})))
            .await?;
        namespace.apply(cluster).await?;
        namespace.cluster_is("etl", "History").await?;
        Ok(job(namespace).await? & large_log(namespace).await? & many_runs(namespace).await?)
    });
    ensure!(met.await?, "a target was missed");
    Ok(())
}

async fn job(namespace: &Namespace) -> Result<bool> {
    let (clusters, mut times) = (["etl", "plain"], [Vec::new(), Vec::new()]);
    for cluster in clusters {
        namespace.settled_workers(cluster, 1).await?;
    }
    // The first pair warms the workers and the page cache.
    for pair in 0..=PAIRS {
        for side in [pair % 2, 1 - pair % 2] {
            let (name, start) = (format!("job-{pair}-{side}"), Instant::now());
            namespace.submit_script(&name, clusters[side], JOB, json!({})).await?;
            namespace.application_has(&name, "phase", "Succeeded").await?;
            times[side].extend((pair > 0).then(|| start.elapsed().as_secs_f64()));
        }
    }
    println!("seconds with and without: {times:.1?}");
    Ok(compare("a job's seconds with history", times.map(median), "without", 1.03))
}

/// The peaks of the agent that ships it, the gateway, and `tidepool logs`.
async fn large_log(namespace: &Namespace) -> Result<bool> {
    let mut peaks = Vec::new();
    for megabytes in [50, 1000] {
        let name = format!("prints-{megabytes}");
        let script = PRINTS.replace("MEGABYTES", &megabytes.to_string());
        namespace.submit_script(&name, "etl", &script, json!({})).await?;
        let status = namespace.application_has(&name, "phase", "Running").await?;
        let (pod, (address, runs)) =
            (status["driverPod"].as_str().context("no pod")?, archive(namespace).await?);
        tidepool_e2e::wait::until("all to be shipped", 600, async || {
            Ok(http::get_json(&address, &format!("{runs}/{pod}")).await?["runs"][0]["bytes"].as_u64()
                >= Some(megabytes * 1_000_000))
        })
        .await?;
        let agent = namespace.usage(pod, "agent").await?[0];
        namespace.kubectl(&["delete", "tpa", &name, "--cascade=foreground"]).await?;
        let mut logs = cluster_tool("sh")?;
        logs.args(["-c", "{ /usr/bin/time -f %M \"$@\" | wc -c; } 2>&1", "sh"]).arg(paths::tidepool());
        let figures = output(logs.args(["logs", &name, "-n", &namespace.name]), "").await?;
        let figures: Vec<f64> =
            figures.lines().map(str::parse).collect::<Result<_, _>>().with_context(|| figures.clone())?;
        ensure!(figures[1] >= megabytes as f64 * 1e6, "{figures:?}");
        peaks.push([agent, namespace.usage("etl-gateway-0", "gateway").await?[0], figures[0] / 1024.0]);
    }
    let each = ["the agent", "the gateway", "tidepool logs"].into_iter().enumerate();
    Ok(each.fold(true, |met, (at, who)| {
        met & compare(
            &format!("peak MiB of {who} with 1 GB"),
            [peaks[1][at], peaks[0][at]],
            "with 50 MB",
            1.25,
        )
    }))
}

/// Its address, and the path of its runs.
async fn archive(namespace: &Namespace) -> Result<(String, String)> {
    let uid: Value = namespace.cluster("etl").await?["metadata"]["uid"].take();
    Ok((
        format!("{}:{PORT}", namespace.service_ip("etl-archive").await?),
        format!("/{}/runs", uid.as_str().context("no UID")?),
    ))
}

async fn many_runs(namespace: &Namespace) -> Result<bool> {
    let ((address, runs), ui) = (archive(namespace).await?, namespace.service_ip("etl-ui").await?);
    let (now, mut figures) = (Timestamp::now(), Vec::new());
    let post = async |path: String, body: String| {
        http::request("POST", &address, &format!("{runs}{path}"), &body, Duration::from_secs(60)).await
    };
    let add = async |number: u64| {
        let (driver, application, at) =
            (format!("run-{number}-1"), format!("app-{number}"), now - Duration::from_secs(20_000 - number));
        let common = json!({"started": at, "seen": at, "end": {"exitCode": 0}});
        post(
            String::new(),
            merged(
                common.clone(),
                json!({"id": driver, "name": format!("run-{number}"), "applications": [application]}),
            )
            .to_string(),
        )
        .await?;
        post(
            String::new(),
            merged(common, json!({"id": application, "driver": driver, "coreSeconds": {"0": 60}}))
                .to_string(),
        )
        .await?;
        post(format!("/{driver}/driver?offset=0"), "a line\n".repeat(100)).await?;
        post(format!("/{application}/0.stderr?offset=0"), "a line\n".repeat(100)).await.map(drop)
    };
    for numbers in [0..100, 100..10_000] {
        stream::iter(numbers).map(Ok).try_for_each_concurrent(16, add).await?;
        let (mut page, mut logs) = (Vec::new(), Vec::new());
        let mut connection = Connection::new(Route::Direct(ui.parse()?), 80);
        for round in 0..500 {
            let start = Instant::now();
            connection.fetch("GET".parse()?, "/", 1 << 20, Duration::from_secs(9)).await?;
            page.push(start.elapsed().as_secs_f64() * 1e3);
            if round % 10 == 0 {
                // The oldest, which a search by name finds last.
                let start = Instant::now();
                ensure!(namespace.tidepool("logs run-0").await?.lines().count() == 200);
                logs.push(start.elapsed().as_secs_f64() * 1e3);
            }
        }
        figures.push([median(page), median(logs)]);
    }
    println!("the gateway's peak: {:.1} MiB", namespace.usage("etl-gateway-0", "gateway").await?[0]);
    let each = ["the first page", "logs"].into_iter().enumerate();
    Ok(each.fold(true, |met, (at, what)| {
        met & compare(
            &format!("ms for {what} with 10,000 runs"),
            [figures[1][at], figures[0][at]],
            "with 100",
            2.0,
        )
    }))
}

//! What a job leaves behind, on a volume and in a real S3 server.

mod agents;
mod bucket;
mod faults;
mod profile;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::driver::QUICK_JVM;
use tidepool_e2e::{Chart, Namespace, example, paths, wait};
use tidepool_testkit::merged;

use crate::browser::Browser;

const CLUSTER: &str = "etl";
const SECRET: &str = "ZQZQ";
const RAISES: &str = "
from pyspark.sql import SparkSession, functions
def price(row):
    raise ValueError('no price for <row> %d' % row)
print('about to fail')
SparkSession.builder.getOrCreate().range(1, numPartitions=1).select(functions.udf(price)('id')).collect()
";

fn cluster(history: Value) -> Result<Value> {
    let client = json!({"sparkConf": {"spark.dynamicAllocation.maxExecutors": 1}});
    let spec = json!({"history": history, "ui": {"login": "None"}, "client": client});
    Ok(merged(example::small_cluster("history/cluster.yaml")?, json!({"spec": spec})))
}

async fn with_volume(name: &str, test: impl AsyncFnOnce(&Namespace) -> Result<()>) -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope(name, async |namespace| {
        namespace.provide_volume().await?;
        namespace.apply(cluster(json!({}))?).await?;
        namespace.cluster_is(CLUSTER, "History").await?;
        test(namespace).await
    })
    .await
}

/// Waits until the condition `History` has these words.
async fn says(namespace: &Namespace, words: &str) -> Result<()> {
    wait::until(&format!("History to say {words:?}"), 150, async || {
        let condition = namespace.condition(CLUSTER, "History").await?;
        ensure!(condition.to_string().contains(words), "it is {condition}");
        Ok(true)
    })
    .await
}

async fn a_failure_can_be_read_once_all_has_gone(namespace: &Namespace) -> Result<()> {
    let options = format!("{QUICK_JVM} -Ddb.password={SECRET}");
    let settings = json!({"spark.executor.extraJavaOptions": options, "spark.task.maxFailures": 1});
    namespace.submit_script("night", CLUSTER, RAISES, json!({"sparkConf": settings})).await?;
    let (status, _) = namespace.ended_application("night").await?;
    namespace.kubectl(&["delete", "tpa", "night"]).await?;
    wait::until("the driver and the workers to go", 90, async || {
        Ok(namespace.pods("tidepool.dev/role in (driver, worker)").await?.is_empty())
    })
    .await?;
    namespace.note("the job has failed, and gone with its workers");

    let logs = namespace.tidepool("logs night").await?;
    for line in
        ["[driver] about to fail\n", "[0 stderr] ValueError: no price for <row> 0\n", "password=<hidden>"]
    {
        ensure!(
            logs.contains(line) && !logs.contains(SECRET),
            "{line:?} is missing, or the secret is not:\n{logs}"
        );
    }
    let id = status["appId"].as_str().unwrap_or_default();
    let last = namespace.tidepool(&format!("logs --app {id} --executor 0 --tail 1")).await?;
    ensure!(last.lines().count() == 1 && logs.ends_with(&last), "{last}");
    let shown = namespace.tidepool("status night").await?;
    ensure!(shown.contains("Failed with exit code 1. ") && shown.contains(id), "{shown}");
    let report: Value = serde_json::from_str(&namespace.tidepool("status night -o json").await?)?;
    let seconds = 3600.0 * report["coreHours"].as_f64().unwrap_or(0.0);
    ensure!(seconds > 0.0 && Some(seconds) < report["seconds"].as_f64(), "{report}");
    says(namespace, "Asleep").await?;

    let (browser, first) =
        (Browser::start().await?, format!("http://{}/", namespace.service_ip("etl-ui").await?));
    let tour = async {
        browser.open(&first).await?;
        browser.shows("Failed with exit code 1").await?;
        browser.screenshot(&paths::target().join("history-first.png")).await?;
        for (name, link, words) in [
            ("run", "a[href*='?run=']", "0.stderr"),
            ("driver", "a[href*='driverId']", "about to fail"),
            ("home", "a", "Core-hours"),
            ("jobs", "a[href*='proxy/app-']", "Failed Jobs"),
            ("stages", ".navbar a[href$='/stages/']", "Failed Stages"),
            ("stage", "#failedStage-table a.name-link", "FAILED"),
            ("log", "#active-tasks-table a[href*='logType=stderr']", "ValueError: no price for <row> 0"),
        ] {
            browser.follow(link).await?;
            browser.shows(words).await?;
            browser.screenshot(&paths::target().join(format!("history-{name}.png"))).await?;
            ensure!(!browser.script("return document.body.innerHTML").await?.to_string().contains(SECRET));
        }
        for page in ["environment/".to_owned(), format!("api/v1/applications/{id}/logs")] {
            ensure!(crate::pages::fetch("GET", &format!("{first}proxy/{id}/{page}")).await?.0 == 403);
        }
        Ok(())
    };
    let toured = tour.await;
    browser.quit().await?;
    namespace.note("its pages have been read");
    toured.and(says(namespace, "Awake").await)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_a_failed_job_can_be_read_after_it_its_workers_and_its_cluster_have_gone() -> Result<()> {
    with_volume("history", async |namespace| {
        a_failure_can_be_read_once_all_has_gone(namespace).await?;
        namespace.kubectl(&["delete", "tpc", CLUSTER, "--cascade=foreground"]).await?;
        wait::until("its pods to go", 90, async || Ok(namespace.pods("").await?.is_empty())).await?;
        namespace.apply(cluster(json!({}))?).await?;
        namespace.cluster_is(CLUSTER, "History").await?;
        ensure!(namespace.tidepool("logs night").await?.contains("[0 stderr] ValueError"));
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_driver_of_ones_own_and_a_connect_server_are_kept_once_history_is_turned_on() -> Result<()> {
    let spec = json!({"workerGroups": [merged(cluster(json!({}))?["spec"]["workerGroups"][0].take(), json!({"min": 1}))]});
    crate::with_notebook("others", spec, async |notebook| {
        let (namespace, name) = (notebook.namespace, crate::CLUSTER);
        let before = namespace.settled_workers(name, 1).await?.remove(0).metadata.uid;
        namespace.provide_volume().await?;
        namespace.edit_cluster(name, json!({"history": {}})).await?;
        namespace.cluster_is(name, "History").await?;
        wait::until("the worker to be replaced", 120, async || {
            Ok(namespace.settled_workers(name, 1).await?[0].metadata.uid != before)
        })
        .await?;

        for object in example::load("history/own-driver.yaml")? {
            namespace.apply(object.to_string().replace("\"etl", &format!("\"{name}"))).await?;
        }
        ensure!(namespace.finished_pod("own", 180).await?.0, "the driver failed");
        namespace.kubectl(&["delete", "pod", "own"]).await?;
        notebook.expect("total(session())", json!(4950)).await?;
        notebook.sleeps().await?;

        let ui = namespace.service_ip("shared-ui").await?;
        for (run, line, outcome) in
            [("own", "The sum is 4950", "Succeeded"), (crate::SERVER, "Connect server", "Stopped")]
        {
            let logs = namespace.tidepool(&format!("logs {run}")).await?;
            ensure!(logs.contains(line) && logs.contains("[0 stderr]"), "{logs}");
            let report: Value =
                serde_json::from_str(&namespace.tidepool(&format!("status {run} -o json")).await?)?;
            ensure!(report["outcome"] == outcome, "{report}");
            let jobs =
                format!("http://{ui}/proxy/{}/jobs/", report["appIds"][0].as_str().unwrap_or_default());
            wait::until("its jobs to be shown", 120, async || {
                Ok(crate::pages::fetch("GET", &jobs).await?.1.contains("Completed Jobs"))
            })
            .await?;
        }
        Ok(())
    })
    .await
}

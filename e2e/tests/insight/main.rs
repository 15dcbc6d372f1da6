//! A real job waits at its queue's limit, while `tidepool status` and a real Prometheus look on.

mod chart;
mod monitoring;
mod prometheus;
mod status;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tidepool_e2e::{Chart, Driver, Namespace, SPARK_4, example, wait};

use self::prometheus::Prometheus;

const CLUSTER: &str = "quickstart";
const QUEUE: &str = "narrow";

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn status_dashboards_and_alerts_explain_a_real_job() -> Result<()> {
    prometheus::install_crds().await?;
    Chart::install(json!({
        "devicePlugin": {"enabled": true, "withoutRdma": true, "units": 2},
        "monitoring": {"podMonitors": {"interval": "1s"}},
    }))
    .await?;
    let (prometheus, start) = (Prometheus::start().await?, jiff::Timestamp::now().as_second());

    Namespace::scope("insight", async |namespace| {
        let mut watch = status::Watch::start(namespace)?;
        watch.until("There are no Clusters").await?;
        let (driver, application) = start_job(namespace).await?;
        let worker = driver.started("job", 1).await?.remove(0);
        namespace.note("one task runs, and one waits");

        status::explains_the_wait(namespace, &application, &worker).await?;
        status::works_for_a_user_who_may_only_list_clusters(namespace).await?;
        watch.until("runs an executor").await?;
        prometheus.until(r#"rate(tidepool_jvm_code_cache_used_bytes{role="executor"}[20s])"#).await?;
        monitoring::every_target_passes_promtool(&prometheus).await?;
        let alerts = wait::until("the alerts to see the wait, and nothing else", 30, async || {
            let mut active = monitoring::active_alerts(&prometheus).await?;
            // One write that lost a race keeps it pending for minutes, and never makes it fire.
            active.remove("TidepoolWritesFailing");
            // The sandbox's pods write to the host's own disk, however full that is.
            active.remove("TidepoolScratchNearlyFull");
            ensure!(active.iter().eq(["TidepoolApplicationsWaiting"]), "{active:?}");
            Ok(true)
        })
        .await;

        driver.finish("job").await?;
        driver.disconnect().await?;
        namespace.settled_workers(CLUSTER, 0).await?;
        match (alerts, monitoring::every_panel_has_data(&prometheus, &namespace.name, start).await) {
            (Ok(()), Ok(queries)) => namespace.note(&format!("{queries} dashboard queries ran")),
            (alerts, panels) => bail!("alerts: {alerts:?}\npanels: {panels:?}"),
        }

        let series =
            format!(r#"{{namespace="{}", cluster="{CLUSTER}", job="tidepool-operator"}}"#, namespace.name);
        prometheus.until(&series).await?;
        namespace.kubectl(&["delete", "tpa", "yearly"]).await?;
        namespace.kubectl(&["delete", "tpc", CLUSTER, "--wait=false"]).await?;
        prometheus.until(&format!("absent({series})")).await?;
        watch.until("There are no Clusters").await
    })
    .await
}

/// Starts an application that asks for two workers, in a queue that allows one.
async fn start_job(namespace: &Namespace) -> Result<(Driver, String)> {
    let queue = json!({
        "apiVersion": "tidepool.dev/v1alpha1", "kind": "Queue", "metadata": {"name": QUEUE},
        "spec": {"guarantee": {"cpu": "100m"}, "limit": {"pods": 1, "cpu": 1}},
    });
    let mut cluster = example::small_cluster("cluster.yaml")?;
    cluster["spec"]["connect"] = json!({"enabled": true});
    cluster["spec"]["queue"] = json!(QUEUE);
    cluster["spec"]["workerGroups"][0]["mempool"] = json!("64Mi");
    let yearly =
        json!({"cluster": CLUSTER, "main": "a.py", "schedule": {"cron": "0 0 29 2 *"}, "suspend": true});
    namespace.apply(example::list([queue, cluster, example::application("yearly", yearly)])).await?;
    let driver = Driver::start(namespace, "driver", CLUSTER, SPARK_4).await?;
    namespace.cluster_is(CLUSTER, "Ready").await?;
    let settings = json!({"spark.app.name": "red\u{1b}[31m", "spark.dynamicAllocation.enabled": false, "spark.cores.max": 2});
    let application = driver.connect(settings).await?;
    driver.hold("job", 2).await?;
    Ok((driver, application))
}

//! From the last release to the working tree, under a running job. `make e2e-upgrade` builds that release in
//! the folder TIDEPOOL_RELEASED. Stored names are spelt out here, so that they cannot change with the code.

use std::collections::BTreeMap;
use std::env;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::command::run;
use tidepool_e2e::driver::impatient;
use tidepool_e2e::namespace::pod_ip;
use tidepool_e2e::operator::OPERATOR_PODS;
use tidepool_e2e::{Chart, Driver, Namespace, SPARK_4, example, http, wait};

const CLUSTER: &str = "quickstart";
const INTENT: &str = "tidepool.dev/intent";
const STORED: [&str; 3] = ["tidepool.dev/revision", "tidepool.dev/lockstep", INTENT];
/// What `make/upgrade.mk` calls the release, to tell its build from the working tree's.
const RELEASED_VERSION: &str = "0.0.0";
/// Three of the autoscaler's windows.
const A_WHILE: u64 = 9;

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn an_upgrade_restarts_no_pod_loses_no_task_and_finishes_a_drain() -> Result<()> {
    install_the_release().await?;
    Namespace::scope("upgrade", async |namespace| {
        // A fixed size leaves the operator no reason of its own to start or stop a worker.
        let mut cluster = example::small_cluster("cluster.yaml")?;
        cluster["spec"].as_object_mut().context("no spec")?.remove("speedUps");
        cluster["spec"]["workerGroups"][0]["min"] = json!(2);
        cluster["spec"]["workerGroups"][0]["max"] = json!(2);
        namespace.apply(cluster).await?;
        let driver = Driver::start(namespace, "driver", CLUSTER, SPARK_4).await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        driver.connect(impatient()).await?;
        driver.hold("job", 2).await?;
        let fenced = driver.started("job", 2).await?.remove(0);
        fence(namespace, &fenced).await?;
        operator_leads(namespace, RELEASED_VERSION).await?;
        let mut pods = snapshot(namespace).await?;
        ensure!(pods.len() == 4, "expected a master, two workers and a replacement: {pods:#?}");
        namespace.note("the release has one worker busy and one fenced");

        Chart::install(json!({})).await?;
        operator_leads(namespace, env!("CARGO_PKG_VERSION")).await?;
        pods_stay(namespace, &pods).await?;
        namespace.note("the new operator leads, and has changed no pod");

        driver.finish("job").await?;
        let gone = async || Ok(namespace.api::<Pod>().get_opt(&fenced).await?.is_none());
        wait::until("the fenced worker to go", 180, gone).await?;
        pods.remove(&fenced);
        namespace.note("the job lost no task, and the fenced worker went");

        // Until now the application has kept even an outdated master or worker from being replaced.
        driver.disconnect().await?;
        wait::until("the application to end", 60, async || {
            Ok(namespace.master_state(CLUSTER).await?["activeapps"] == json!([]))
        })
        .await?;
        pods_stay(namespace, &pods).await?;
        let workers = &namespace.cluster(CLUSTER).await?["status"]["workers"];
        ensure!(workers["busy"] == 0 && workers["outdated"] == 0, "the workers are not at rest: {workers}");
        namespace.note("no pod was replaced when it was free to be");
        Ok(())
    })
    .await
}

async fn install_the_release() -> Result<()> {
    let folder = env::var("TIDEPOOL_RELEASED").context("run `make e2e-upgrade`")?;
    run("ctr", &["--namespace", "k8s.io", "images", "import", &format!("{folder}/image.tar")]).await?;
    let chart = format!("{folder}/source/charts/tidepool");
    Chart::install_from(chart.as_ref(), json!({"image": {"tag": "released"}})).await
}

/// Drains a busy worker, and waits for its replacement, which is the last thing that its intent records.
async fn fence(namespace: &Namespace, worker: &str) -> Result<()> {
    namespace.kubectl(&["annotate", "pod", worker, "tidepool.dev/drain=true"]).await?;
    wait::until("the worker to be fenced and replaced", 120, async || {
        let pod: Pod = namespace.api().get(worker).await?;
        let intent: Value = serde_json::from_str(pod.annotations().get(INTENT).context("no intent")?)?;
        let master = namespace.master_state(CLUSTER).await?;
        let mut listed = master["workers"].as_array().into_iter().flatten();
        let fenced =
            listed.any(|each| each["host"].as_str() == pod_ip(&pod) && each["state"] == "DECOMMISSIONED");
        Ok(fenced && intent["replaced"] == true)
    })
    .await
}

/// Waits until the only operator is of this version, holds the lease, and has taken up the Cluster.
async fn operator_leads(namespace: &Namespace, version: &str) -> Result<()> {
    let mut system = namespace.clone();
    system.name = Chart::NAMESPACE.into();
    wait::until(&format!("the operator of version {version} to lead"), 90, async || {
        let pods = system.pods(OPERATOR_PODS).await?;
        let [pod] = &pods[..] else { return Ok(false) };
        let lease: Lease = system.api().get("tidepool").await?;
        let holder = lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
        ensure!(holder.starts_with(&pod.name_any()), "the lease is held by {holder:?}");
        let shown = system.exec(&pod.name_any(), &["tidepool", "--version"]).await?;
        ensure!(shown.split_whitespace().any(|word| word == version), "it is {shown}");
        let metrics =
            http::get(&format!("{}:8080", pod_ip(pod).context("it has no IP")?), "/metrics").await?;
        ensure!(metrics.contains(CLUSTER), "its metrics do not name the Cluster");
        Ok(true)
    })
    .await
}

/// What an upgrade must leave alone in a pod.
#[derive(Debug, PartialEq)]
struct Kept {
    uid: Option<String>,
    restarts: i32,
    terminating: bool,
    annotations: [Option<String>; STORED.len()],
}

async fn snapshot(namespace: &Namespace) -> Result<BTreeMap<String, Kept>> {
    let kept = |pod: &Pod| {
        let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        Kept {
            uid: pod.uid(),
            restarts: containers.map(|each| each.restart_count).sum(),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            annotations: STORED.map(|name| pod.annotations().get(name).cloned()),
        }
    };
    let pods = namespace.pods(&format!("tidepool.dev/cluster={CLUSTER}")).await?;
    Ok(pods.iter().map(|pod| (pod.name_any(), kept(pod))).collect())
}

async fn pods_stay(namespace: &Namespace, before: &BTreeMap<String, Kept>) -> Result<()> {
    wait::throughout("the pods are as the release left them", A_WHILE, async || {
        let now = snapshot(namespace).await?;
        ensure!(now == *before, "they were {before:#?}\nand are {now:#?}");
        Ok(true)
    })
    .await
}

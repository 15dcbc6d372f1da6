//! Two real nodes. The operator and the drivers stay on the first, and the second is drained and then lost.
//! Losing a node takes Kubernetes a minute to notice, so one loss serves three clusters.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::device_plugin::{succeeds, tenant};
use tidepool_e2e::driver::impatient;
use tidepool_e2e::sandbox::{NODE_NAME, SecondNode};
use tidepool_e2e::{Chart, Driver, Namespace, SPARK_4, TIDEPOOL_IMAGE, example, kubectl, wait};

/// Its worker is on the second node.
const WORKER: &str = "worker";
/// Their masters are, with and without `master.storage`.
const STORED: &str = "stored";
const PLAIN: &str = "plain";

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_drained_node_costs_nothing_and_a_lost_one_costs_only_a_retry() -> Result<()> {
    let plugin = json!({
        "enabled": true, "withoutRdma": true, "units": 1, "spares": 0,
        "nodeSelector": {"kubernetes.io/hostname": SecondNode::NAME},
        "kubeletDir": SecondNode::KUBELET_ROOT, "devicePluginDir": "/var/lib/kubelet/device-plugins",
    });
    Chart::install(json!({"devicePlugin": plugin})).await?;
    Namespace::scope("nodes", async |namespace| {
        namespace.apply(cluster(WORKER, NODE_NAME, SecondNode::NAME)?).await?;
        let driver = Driver::start(namespace, "driver", WORKER, SPARK_4).await?;
        let node = SecondNode::start().await?;
        namespace.apply(tenant("tenant", TIDEPOOL_IMAGE, 1, &["mempool-selftest", "--without-rdma"])).await?;
        namespace.cluster_is(WORKER, "Ready").await?;
        driver.connect(impatient()).await?;
        succeeds(namespace, "tenant", &[]).await.context("under a moved kubelet root")?;

        a_drain_waits_for_the_task(namespace, &driver).await?;
        the_node_is_lost(namespace, &driver, node).await
    })
    .await
}

/// A cluster of one worker, whose pods prefer these nodes.
fn cluster(name: &str, master: &str, worker: &str) -> Result<Value> {
    let prefer = |node: &str| {
        let on = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on}]}})
    };
    let mut cluster = example::small_cluster("cluster.yaml")?;
    cluster["metadata"]["name"] = json!(name);
    cluster["spec"]["master"]["podTemplate"]["spec"]["affinity"] = prefer(master);
    let group = &mut cluster["spec"]["workerGroups"][0];
    (group["max"], group["podTemplate"]["spec"]["affinity"]) = (json!(1), prefer(worker));
    Ok(cluster)
}

async fn on_second_node(namespace: &Namespace, pod: &str) -> Result<Pod> {
    let pod: Pod = namespace.api().get(pod).await?;
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    ensure!(node == Some(SecondNode::NAME), "{} is on {node:?}", pod.name_any());
    Ok(pod)
}

async fn a_drain_waits_for_the_task(namespace: &Namespace, driver: &Driver) -> Result<()> {
    driver.hold("drained", 1).await?;
    let busy = on_second_node(namespace, &driver.started("drained", 1).await?[0]).await?;
    let drain =
        ["drain", SecondNode::NAME, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=300s"];
    let work = async {
        wait::until("the busy worker to be fenced and replaced", 120, async || {
            let counts = &namespace.cluster(WORKER).await?["status"]["workers"];
            Ok(counts["draining"] == 1 && counts["ready"] == 1)
        })
        .await?;
        let still = on_second_node(namespace, &busy.name_any()).await?;
        ensure!(still.uid() == busy.uid() && still.metadata.deletion_timestamp.is_none(), "it was evicted");
        driver.finish("drained").await
    };
    tokio::try_join!(kubectl(&drain), work)?;
    namespace.note("the drain ended, with the right answer and no failed task");
    kubectl(&["uncordon", SecondNode::NAME]).await?;
    namespace.settled_workers(WORKER, 0).await.map(drop)
}

async fn the_node_is_lost(namespace: &Namespace, driver: &Driver, node: SecondNode) -> Result<()> {
    namespace.provide_volume().await?;
    for name in [STORED, PLAIN] {
        let mut cluster = cluster(name, SecondNode::NAME, NODE_NAME)?;
        cluster["spec"]["workerGroups"][0]["min"] = json!(1);
        if name == STORED {
            cluster["spec"]["master"]["storage"] = json!({"size": "1Gi"});
        }
        namespace.apply(cluster).await?;
    }
    driver.hold("retried", 1).await?;
    let doomed = on_second_node(namespace, &driver.started("retried", 1).await?[0]).await?;
    let survivor = Driver::start_on(namespace, "survivor", STORED, SPARK_4, Some(NODE_NAME)).await?;
    for name in [STORED, PLAIN] {
        namespace.settled_workers(name, 1).await?;
        on_second_node(namespace, &format!("{name}-master-0")).await?;
    }
    survivor.connect(json!({})).await?;
    survivor.hold("kept", 1).await?;
    survivor.started("kept", 1).await?;

    // To everyone else this is a power cut, but the old master still has its volume.
    let cut = Instant::now();
    node.cut_off().await?;
    for name in [PLAIN, STORED] {
        wait::until("the status to tell of the node", 120, async || {
            let ready = namespace.condition(name, "Ready").await?;
            Ok(ready["reason"] == "NodeLost" && ready["message"].to_string().contains(SecondNode::NAME))
        })
        .await?;
    }
    namespace.note(&format!("the status told of it after {:.0?}", cut.elapsed()));
    let log = ["logs", "--pod-running-timeout=1s", "--request-timeout=2s", "stored-master-0"];
    let waited = wait::value("the new master to wait for the volume", 120, async || {
        let log = namespace.kubectl(&log).await?;
        Ok((log.matches("Waiting: another master").count() >= 3).then_some(log))
    })
    .await?;
    ensure!(
        waited.lines().all(|line| line.starts_with("Waiting")),
        "Spark started beside the old master:\n{waited}"
    );
    node.kill().await?;

    namespace.cluster_is(STORED, "Ready").await?;
    wait::until("the new master to have the application and its worker", 120, async || {
        let master = namespace.master_state(STORED).await?;
        Ok(master["status"] == "ALIVE" && master["activeapps"][0]["cores"] == 1)
    })
    .await?;
    survivor.finish("kept").await?;
    namespace.note("with storage, the running job lost no task");

    let replacement = wait::value("the lost worker to be replaced", 180, async || {
        let (serving, others) = namespace.serving_workers(WORKER).await?;
        Ok(serving.into_iter().find(|pod| pod.uid() != doomed.uid() && others.is_empty()))
    })
    .await?;
    ensure!(json!(replacement)["spec"]["nodeName"] == NODE_NAME);
    ensure!(driver.eval::<Vec<u32>>("finish('retried')").await? == [0], "the job gave a wrong answer");
    ensure!(driver.failed_tasks().await? == 1, "the loss should cost one retry");
    namespace.note("the lost worker cost one retry");

    // Its only worker still waits for the old master.
    namespace.run_job(PLAIN, SPARK_4).await?;
    namespace.note(&format!("a new job had ended {:.0?} after the loss", cut.elapsed()));
    Ok(())
}

//! What goes wrong around a query, and what is changed under one.

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tidepool_e2e::operator::OPERATOR_PODS;
use tidepool_e2e::{Chart, SPARK_3, SPARK_4, kubectl, wait};

use crate::{CLUSTER, GATEWAY, IDLE_SECONDS, SERVER, with_notebook};

/// Those in the containers of the sandbox's pods with these labels.
pub async fn processes(namespace: &str, pods: &str) -> Result<Vec<Pid>> {
    let ids = kubectl(&[
        "-n",
        namespace,
        "get",
        "pods",
        "-l",
        pods,
        "-o=jsonpath={..containerStatuses[*].containerID}",
    ])
    .await?;
    let ids: Vec<_> = ids.split(' ').filter_map(|id| id.strip_prefix("containerd://")).collect();
    let pids =
        std::fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_theirs = |pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/cgroup"))
            .is_ok_and(|groups| ids.iter().any(|id| groups.contains(id)))
    };
    let pids: Vec<_> = pids.filter(is_theirs).filter_map(Pid::from_raw).collect();
    ensure!(!pids.is_empty(), "{pods} has no process");
    Ok(pids)
}

pub fn kill_all(pids: Vec<Pid>) {
    pids.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
}

/// SIGKILL, as their runtime would send it.
pub async fn kill(namespace: &str, pods: &str) -> Result<()> {
    processes(namespace, pods).await.map(kill_all)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_query_outlasts_the_idle_timeout_the_operator_and_the_gateway_but_is_never_run_twice() -> Result<()>
{
    with_notebook("faults", json!({}), async |notebook| {
        let (namespace, tasks) = (notebook.namespace, 2 * IDLE_SECONDS + 5);
        notebook.run("spark = session()").await?;
        notebook.start_long_query(tasks).await?;
        let (server, gateway) = (notebook.uid(SERVER).await?, notebook.uid(GATEWAY).await?);
        namespace
            .edit_cluster(
                CLUSTER,
                json!({"gateway": {"podTemplate": {"metadata": {"labels": {"edited": "yes"}}}}}),
            )
            .await?;
        wait::throughout("a call keeps its gateway", IDLE_SECONDS, async || {
            Ok(notebook.uid(GATEWAY).await? == gateway)
        })
        .await?;
        notebook.expect("job.result()", json!(tasks)).await?;
        wait::until("the gateway to be replaced", 60, async || {
            Ok(notebook.uid(GATEWAY).await?.is_some_and(|uid| Some(uid) != gateway))
        })
        .await?;

        notebook.start_long_query(40).await?;
        kill(Chart::NAMESPACE, OPERATOR_PODS).await?;
        kill(&namespace.name, "tidepool.dev/role=gateway").await?;
        notebook.expect("[job.done(), job.result()]", json!([false, 40])).await?;
        ensure!(notebook.uid(SERVER).await? == server, "the server was replaced");
        namespace.note("the query has outlived the operator and the gateway");

        // A session's first call is the one that a client would send to the next server again.
        notebook.run("spark = session()").await?;
        notebook.start_long_query(1000).await?;
        kill(&namespace.name, "tidepool.dev/role=connect").await?;
        notebook.refuses("job.result()", "make a new session").await?;
        notebook.is("ServerFailed").await.map(drop)
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn callers_hear_why_no_server_comes_and_a_busy_one_makes_way_for_a_new_image() -> Result<()> {
    with_notebook("images", json!({"image": SPARK_3, "drainTimeout": "5s", "queue": "tight"}), async |notebook| {
        let namespace = notebook.namespace;
        let queue = |pods: u32| json!({"apiVersion": "tidepool.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "tight"}, "spec": {"limit": {"pods": pods}}});
        namespace.apply(queue(1)).await?;
        notebook.run("held = calls(130)").await?;
        notebook.is("QueueLimit").await?;
        notebook.expect("[call.code().name for call in held if call.done()]", json!(["RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED"])).await?;
        notebook.run("for call in held: call.cancel()").await?;
        notebook.is("Asleep").await?;
        namespace.apply(queue(3)).await?;
        notebook.refuses("total(session())", "has no Connect server").await?;
        ensure!(notebook.is("NoConnectServer").await?.contains(SPARK_3));

        let master_has = async |image: &str| {
            let found = namespace.kubectl(&["get", "pod", "shared-master-0", "-o=jsonpath={.spec.containers[0].image}"]).await?;
            Ok(found == image)
        };
        namespace.edit_cluster(CLUSTER, json!({"image": SPARK_4})).await?;
        wait::until("the master to have Spark 4", 60, async || master_has(SPARK_4).await).await?;
        notebook.expect("spark = session()\ntotal(spark)", json!(4950)).await?;
        namespace.edit_cluster(CLUSTER, json!({"image": SPARK_3})).await?;
        // Never quiet for its idleTimeout.
        notebook.run("keeper = background.submit(lambda: all(spark.version and not time.sleep(4) for _ in range(999)))").await?;
        wait::until("the update to go through", 120, async || master_has(SPARK_3).await).await?;

        namespace.edit_cluster(CLUSTER, json!({"connect": null, "ui": null})).await?;
        wait::until("the gateway to go", 180, async || {
            let left = namespace.kubectl(&["get", "pods,services,statefulsets,networkpolicies", "-o=name"]).await?;
            ensure!(!["gateway", "connect", "-ui"].iter().any(|word| left.contains(word)), "there is {left}");
            Ok(true)
        })
        .await
    })
    .await
}

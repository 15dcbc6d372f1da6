//! From the last release to the working tree, under a running job, a schedule, a Connect session and an archive.
//! `make e2e-upgrade` builds that release in the folder TIDEPOOL_RELEASED. Stored names are spelt out here, so that
//! they cannot change with the code.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::namespace::pod_ip;
use tidepool_e2e::operator::OPERATOR_PODS;
use tidepool_e2e::{Chart, Driver, Namespace, TIDEPOOL_IMAGE, example, http, released, wait};
use tidepool_testkit::merged;
use tokio::time::timeout;

const CLUSTER: &str = "shared";
const GATEWAY: &str = "shared-gateway-0";
const SERVER: &str = "shared-connect";
const JOB: &str = "report";
const SCHEDULE: &str = "minutely";
const INTENT: &str = "tidepool.dev/intent";
const STORED: [&str; 3] = ["tidepool.dev/revision", "tidepool.dev/lockstep", INTENT];
/// What `make/upgrade.mk` calls the release, to tell its build from the working tree's.
const RELEASED_VERSION: &str = "0.0.0";
/// Two of the autoscaler's windows.
const A_WHILE: u64 = 6;

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn an_upgrade_restarts_no_pod_and_jobs_sessions_and_the_archive_go_on() -> Result<()> {
    install_the_release().await?;
    Namespace::scope("upgrade", async |namespace| {
        namespace.provide_default_storage().await?;
        namespace.apply(cluster()?).await?;
        let every_minute = json!({"schedule": {"cron": "* * * * *"}});
        namespace.submit_script(SCHEDULE, CLUSTER, "print('a run of the schedule')", every_minute).await?;
        let ((job, fenced), session) = tokio::try_join!(start_a_job(namespace), open_a_session(namespace))?;
        has_its_view(&session).await?;
        let old_run = a_run_succeeds(namespace, Timestamp::MIN).await?;
        operator_leads(namespace, RELEASED_VERSION).await?;
        let mut pods = snapshot(namespace).await?;
        ensure!(pods.len() == 6, "expected a master, a gateway, two workers and two drivers: {pods:#?}");
        namespace.note("the release has a job on a fenced worker, a session, and a run in its archive");

        Chart::install(json!({})).await?;
        operator_leads(namespace, env!("CARGO_PKG_VERSION")).await?;
        let upgraded = Timestamp::now();
        pods_stay(namespace, &pods).await?;
        has_its_view(&session).await?;
        namespace.note("the new operator leads, and has changed no pod");

        finish_the_job(namespace, &job).await?;
        let gone = async || Ok(namespace.api::<Pod>().get_opt(&fenced).await?.is_none());
        wait::until("the fenced worker to go", 180, gone).await?;
        namespace.note("the job has succeeded with no lost task, and the fenced worker went");
        let new_run = a_run_succeeds(namespace, upgraded).await?;
        let runs = [old_run.as_str(), new_run.as_str()];
        can_be_read(namespace, &runs).await?;
        pods.retain(|name, _| *name != fenced && !name.starts_with(JOB));
        let mut now = snapshot(namespace).await?;
        now.retain(|name, _| !name.starts_with(JOB));
        ensure!(now == pods, "the pods were {pods:#?}\nand are {now:#?}");
        namespace.note("the schedule has made a further run, and the old gateway has archived it");

        // With their pods gone, only the archive has the runs' output.
        namespace.kubectl(&["delete", "tpa", "--all", "--cascade=foreground"]).await?;
        can_be_read(namespace, &runs).await?;
        replace_the_gateway(namespace).await?;
        can_be_read(namespace, &runs).await?;
        has_its_view(&session).await?;
        namespace.note("the new gateway serves the session, and all runs");

        // Until now an application has kept even an outdated master or worker from being replaced.
        namespace.kubectl(&["delete", "pod", SERVER]).await?;
        wait::until("the applications to end", 60, async || {
            Ok(namespace.master_state(CLUSTER).await?["activeapps"] == json!([]))
        })
        .await?;
        pods.remove(SERVER);
        pods.extend(snapshot(namespace).await?.remove_entry(GATEWAY));
        pods_stay(namespace, &pods).await?;
        let workers = &namespace.cluster(CLUSTER).await?["status"]["workers"];
        ensure!(workers["busy"] == 0 && workers["outdated"] == 0, "the workers are not at rest: {workers}");
        namespace.note("no pod was replaced when it was free to be");

        ensure!(namespace.condition(CLUSTER, "Recoverable").await?["status"] == "False");
        let open = namespace.condition(CLUSTER, "Authenticated").await?;
        ensure!(open["status"] == "False" && open["reason"] == "Open", "{open}");
        namespace.replace_master(CLUSTER).await?;
        namespace.cluster_is(CLUSTER, "Recoverable").await?;
        namespace.note("the next master has a recovery claim");
        it_closes(namespace, &session).await?;
        can_be_read(namespace, &runs).await
    })
    .await
}

/// The `session` has no token.
async fn it_closes(namespace: &Namespace, session: &Driver) -> Result<()> {
    namespace.cluster_is(CLUSTER, "Authenticated").await?;
    let ui = format!("{}:80", namespace.service_ip("shared-ui").await?);
    wait::until("the gateway to close", 60, async || {
        // A connection to a pod that has just gone is never answered.
        let reply = timeout(Duration::from_secs(5), http::exchange("GET", &ui, "/", "")).await??;
        Ok(reply.0 == 401)
    })
    .await?;
    let refusal = has_its_view(session).await.err().context("Connect is still open")?;
    ensure!(format!("{refusal:#}").contains("the token is wrong or missing"), "{refusal:#}");
    namespace.settled_workers(CLUSTER, 1).await?;
    namespace.note("it has closed, and has a worker again");
    Ok(())
}

/// A fixed size leaves the operator no reason of its own to start or stop a worker.
fn cluster() -> Result<Value> {
    let mut cluster = example::small_cluster("notebook/cluster.yaml")?;
    // A driver is admitted only once a worker has a place for its first executor, and there are three drivers.
    let size = json!({"min": 1, "max": 1, "cores": 3, "memory": "1536Mi"});
    let group = &mut cluster["spec"]["workerGroups"][0];
    *group = merged(group.take(), size);
    let one_executor =
        json!({"spark.cores.max": 1, "spark.executor.cores": 1, "spark.executor.memory": "512m"});
    // The session's executor must not start on the worker that is to be drained.
    let connect = json!({"sparkConf": {"spark.dynamicAllocation.initialExecutors": 0}});
    let spec =
        json!({"master": null, "history": {}, "connect": connect, "client": {"sparkConf": one_executor}});
    Ok(merged(cluster, json!({"spec": spec})))
}

/// Starts an Application that holds one task, and drains the worker under it. Returns that worker's name too.
async fn start_a_job(namespace: &Namespace) -> Result<(Driver, String)> {
    let job = Driver::submit(namespace, JOB, CLUSTER).await?;
    job.connect(json!({})).await?;
    job.hold("held", 1).await?;
    let worker = job.started("held", 1).await?.remove(0);
    job.eval::<()>("print('before the upgrade', flush=True)").await?;
    fence(namespace, &worker).await?;
    Ok((job, worker))
}

async fn finish_the_job(namespace: &Namespace, job: &Driver) -> Result<()> {
    job.eval::<()>("print('after the upgrade', flush=True)").await?;
    job.finish("held").await?;
    job.exit().await?;
    let (status, _) = namespace.ended_application(JOB).await?;
    ensure!(status["phase"] == "Succeeded" && status["attempt"] == 1, "the job ended as {status}");
    Ok(())
}

async fn open_a_session(namespace: &Namespace) -> Result<Driver> {
    let client = Driver::start_bare_client(namespace).await?;
    namespace.cluster_is(CLUSTER, "Gateway").await?;
    client.eval::<()>("spark = SparkSession.builder.remote('sc://shared-connect').create()").await?;
    client.eval::<()>("spark.range(100, numPartitions=1).createTempView('numbers')").await?;
    Ok(client)
}

async fn has_its_view(session: &Driver) -> Result<()> {
    let total: u64 = session.eval("spark.sql('select sum(id) from numbers').collect()[0][0]").await?;
    ensure!(total == 4950, "the session's view adds up to {total}");
    Ok(())
}

/// Waits until a run of the schedule that was made after this time has succeeded, and returns its name.
async fn a_run_succeeds(namespace: &Namespace, after: Timestamp) -> Result<String> {
    let selector = format!("--selector=tidepool.dev/schedule={SCHEDULE}");
    wait::value("a run of the schedule to succeed", 100, async || {
        let list: Value =
            serde_json::from_str(&namespace.kubectl(&["get", "tpa", &selector, "-o=json"]).await?)?;
        for run in list["items"].as_array().context("no list")? {
            let made: Timestamp = serde_json::from_value(run["metadata"]["creationTimestamp"].clone())?;
            if made > after && run["status"]["phase"] == "Succeeded" {
                return Ok(run["metadata"]["name"].as_str().map(String::from));
            }
        }
        Ok(None)
    })
    .await
}

/// Checks that `tidepool logs` has the job from both sides of the upgrade, and these runs of the schedule.
async fn can_be_read(namespace: &Namespace, runs: &[&str]) -> Result<()> {
    let mut expected = vec![(JOB, vec!["before the upgrade", "after the upgrade", "[0 stderr]"])];
    expected.extend(runs.iter().map(|run| (*run, vec!["a run of the schedule"])));
    for (name, lines) in expected {
        wait::until(&format!("the output of {name} to be read"), 30, async || {
            let logs = namespace.tidepool(&format!("logs {name}")).await?;
            ensure!(lines.iter().all(|line| logs.contains(line)), "it lacks one of {lines:?}:\n{logs}");
            Ok(true)
        })
        .await?;
    }
    Ok(())
}

async fn replace_the_gateway(namespace: &Namespace) -> Result<()> {
    namespace.kubectl(&["delete", "pod", GATEWAY]).await?;
    namespace.ready_pod(GATEWAY).await?;
    let image = json!(namespace.api::<Pod>().get(GATEWAY).await?)["spec"]["containers"][0]["image"].take();
    ensure!(image == TIDEPOOL_IMAGE, "the new gateway runs {image}");
    namespace.cluster_is(CLUSTER, "History").await
}

async fn install_the_release() -> Result<()> {
    Chart::install_from(&released::import().await?, json!({"image": {"tag": released::TAG}})).await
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

/// The Cluster's pods, but for the schedule's, which come and go.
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
    let pods = namespace.pods(&format!("tidepool.dev/cluster={CLUSTER},!tidepool.dev/schedule")).await?;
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

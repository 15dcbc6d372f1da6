//! Faults dealt to the real thing: the operator, the API server and the master, with real Spark running.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use rustix::process::Signal;
use serde_json::{Value, json};
use tidepool_e2e::driver::impatient;
use tidepool_e2e::{Daemon, Driver, LocalOperator, Namespace, SPARK_4, example, install_crds, wait};

const CLUSTER: &str = "shared";
const TAKEOVER: Duration = Duration::from_secs(15);

/// Jobs of one to three tasks, with pauses in which the cluster shrinks.
const STREAM: &str = "
import random
answered, streaming = [], True
def stream():
    while streaming:
        tasks = random.randint(1, 3)
        total = sc.range(tasks, numSlices=tasks).map(lambda n: time.sleep(5) or n + 1).sum()
        answered.append(total == tasks * (tasks + 1) // 2)
        time.sleep(random.choice([0, 4, 6, 10]))
streamed = background.submit(stream)
";

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_stream_of_jobs_loses_no_task_to_crashes_pauses_or_restarts() -> Result<()> {
    let mut pair = Pair::start().await?;
    Namespace::scope("faults", async |namespace| {
        namespace.provide_volume().await?;
        // These operators know no image for a gateway.
        let no_gateway = serde_json::json!({"spec": {"connect": null, "ui": null}});
        namespace
            .apply(tidepool_testkit::merged(example::small_cluster("notebook/cluster.yaml")?, no_gateway))
            .await?;
        let driver = Driver::start(namespace, "stream", CLUSTER, SPARK_4).await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        driver.connect(impatient()).await?;
        driver.eval::<()>(STREAM).await?;

        for fault in ["kill", "kill", "pause", "API server", "kill", "master", "kill"] {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..6000))).await;
            let done: usize = driver.eval("len(answered)").await?;
            match fault {
                "kill" => namespace
                    .note(&format!("kill -9: taken over in {:.1?}", pair.depose(Signal::KILL).await?)),
                "pause" => {
                    namespace.note(&format!("paused: taken over in {:.1?}", pair.depose(Signal::STOP).await?))
                }
                "API server" => {
                    Daemon::ApiServer.restart().await?;
                    pair.regroup().await?;
                }
                _ => namespace.replace_master(CLUSTER).await?,
            }
            let goes_on = async || Ok(driver.eval::<usize>("len(answered)").await? > done);
            wait::until(&format!("a job to end after the fault `{fault}`"), 180, goes_on).await?;
            let failed = driver.failed_tasks().await?;
            ensure!(failed == 0, "{failed} tasks failed after the fault `{fault}`");
        }

        let answered: Vec<bool> = driver.eval("streaming = False\nstreamed.result()\nanswered").await?;
        ensure!(answered.iter().all(|right| *right), "an answer was wrong: {answered:?}");
        ensure!(driver.failed_tasks().await? == 0, "a task of the last job failed");
        driver.disconnect().await?;
        namespace.settled_workers(CLUSTER, 0).await?;
        namespace.note(&format!("{} jobs, no failed task, and back at zero workers", answered.len()));
        Ok(())
    })
    .await?;
    pair.stop().await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn workers_register_again_each_of_ten_times_that_the_master_is_deleted() -> Result<()> {
    let pair = Pair::start().await?;
    Namespace::scope("masters", async |namespace| {
        let mut cluster = example::small_cluster("cluster.yaml")?;
        cluster["spec"]["workerGroups"][0]["min"] = json!(2);
        namespace.apply(cluster).await?;
        let uids = async || -> Result<Vec<_>> {
            Ok(namespace
                .settled_workers("quickstart", 2)
                .await?
                .into_iter()
                .map(|pod| pod.metadata.uid)
                .collect())
        };
        let before = uids().await?;
        for round in 1..=10 {
            namespace.replace_master("quickstart").await?;
            ensure!(uids().await? == before, "a worker was replaced in round {round}");
            namespace.note(&format!("both workers are back after deletion {round}"));
        }
        Ok(())
    })
    .await?;
    pair.stop().await
}

/// One task after another, so that the job is under way whenever its master goes.
const STEPS: &str = "
import time
from pyspark import SparkContext
context = SparkContext()
for step in range(25):
    context.range(1, numSlices=1).foreach(lambda _: time.sleep(1))
";

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn with_a_default_storage_class_jobs_outlive_their_masters_pod() -> Result<()> {
    install_crds().await?;
    let operator = LocalOperator::start(&[]).await?;
    Namespace::scope("master-gone", async |namespace| {
        namespace.provide_default_storage().await?;
        let mut cluster = example::small_cluster("cluster.yaml")?;
        cluster["metadata"]["name"] = json!(CLUSTER);
        namespace.apply(cluster).await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        a_submitted_job_succeeds_in_its_first_attempt(namespace).await?;
        a_driver_gets_new_executors_from_the_next_master(namespace).await
    })
    .await?;
    operator.stop().await
}

async fn a_submitted_job_succeeds_in_its_first_attempt(namespace: &Namespace) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let job = folder.path().join("job.py");
    std::fs::write(&job, STEPS)?;
    // Whatever follows the file is an argument of the job, so the namespace has to come before it.
    let submit =
        format!("submit --namespace {} --cluster {CLUSTER} --retries 1 {}", namespace.name, job.display());
    let applications = async || -> Result<Value> {
        Ok(serde_json::from_str(&namespace.kubectl(&["get", "tpa", "-o=json"]).await?)?)
    };
    let delete_master = async {
        wait::until("the job to have an executor", 120, async || {
            Ok(namespace.master_state(CLUSTER).await?["activeapps"][0]["cores"] == 1)
        })
        .await?;
        namespace.replace_master(CLUSTER).await?;
        let name = applications().await?["items"][0]["metadata"]["name"].take();
        wait::until("the new master to list the job", 60, async || {
            let master = namespace.master_state(CLUSTER).await?;
            Ok(master["status"] == "ALIVE" && master["activeapps"][0]["cores"] == 1)
        })
        .await?;
        namespace.ended_application(name.as_str().context("no Application")?).await
    };
    let (_, (status, log)) = tokio::try_join!(namespace.tidepool(&submit), delete_master)?;
    ensure!(status["phase"] == "Succeeded" && status["attempt"] == 1, "{status}");
    ensure!(!log.contains("Lost task"), "the job lost a task:\n{log}");
    namespace.note("the submitted job has succeeded in its first attempt");
    Ok(())
}

async fn a_driver_gets_new_executors_from_the_next_master(namespace: &Namespace) -> Result<()> {
    let driver = Driver::start(namespace, "driver", CLUSTER, SPARK_4).await?;
    tokio::try_join!(namespace.replace_master(CLUSTER), driver.connect(impatient()))?;
    namespace.note("the driver has registered, though it began while there was no master");

    namespace.replace_master(CLUSTER).await?;
    driver.hold("first", 1).await?;
    driver.started("first", 1).await?;
    namespace.note("it had no executor when its master went, and has one now");

    namespace.replace_master(CLUSTER).await?;
    driver.hold("second", 1).await?;
    driver.started("second", 1).await?;
    driver.finish("first").await?;
    driver.finish("second").await?;
    namespace.note("it kept that executor under a further master, and got another");
    Ok(())
}

/// A leader and a standby.
struct Pair {
    leader: LocalOperator,
    standby: LocalOperator,
}

impl Pair {
    async fn start() -> Result<Self> {
        install_crds().await?;
        let before = holder().await.ok();
        let leader = LocalOperator::start(&[]).await?;
        new_holder(before).await?;
        Ok(Self { leader, standby: LocalOperator::start(&[]).await? })
    }

    /// Signals the leader, and returns how long the standby took to hold the lease.
    async fn depose(&mut self, signal: Signal) -> Result<Duration> {
        let before = holder().await?;
        self.leader.signal(signal)?;
        let start = Instant::now();
        new_holder(Some(before)).await?;
        let took = start.elapsed();
        ensure!(took <= TAKEOVER, "the standby took {took:.1?}");
        if signal == Signal::STOP {
            // It wakes believing that it leads, with old readings in hand.
            let successor = holder().await?;
            self.leader.signal(Signal::CONT)?;
            wait::throughout("the new leader keeps the lease", 5, async || Ok(holder().await? == successor))
                .await?;
        }
        self.leader = std::mem::replace(&mut self.standby, LocalOperator::start(&[]).await?);
        Ok(took)
    }

    /// After an outage either may lead, or may have exited to be restarted. This makes the roles known again.
    async fn regroup(&mut self) -> Result<()> {
        for operator in [&mut self.leader, &mut self.standby] {
            if operator.pid().is_none() {
                *operator = LocalOperator::start(&[]).await?;
            }
            operator.ready().await?;
        }
        self.standby.signal(Signal::TERM)?;
        wait::until("the standby to exit", 30, async || Ok(self.standby.pid().is_none())).await?;
        new_holder(None).await?;
        self.standby = LocalOperator::start(&[]).await?;
        Ok(())
    }

    async fn stop(self) -> Result<()> {
        self.standby.stop().await?;
        self.leader.stop().await
    }
}

async fn holder() -> Result<String> {
    let leases =
        Api::<Lease>::default_namespaced(tidepool_e2e::client().await?).list(&Default::default()).await?;
    let holder = leases.into_iter().find_map(|lease| lease.spec?.holder_identity);
    holder.filter(|holder| !holder.is_empty()).context("nobody holds the lease")
}

async fn new_holder(before: Option<String>) -> Result<()> {
    wait::until("a new leader", 60, async || Ok(Some(holder().await?) != before)).await
}

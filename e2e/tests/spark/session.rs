//! The notebook example through a hard day. JVMs are slow to start, so one cluster and one driver go through
//! every step, and each step ends by checking that no task has failed.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use kube::api::EvictParams;
use serde_json::json;
use tidepool_e2e::command::run;
use tidepool_e2e::driver::impatient;
use tidepool_e2e::operator::OPERATOR_PODS;
use tidepool_e2e::{Chart, Driver, Namespace, SPARK_3, SPARK_4, TIDEPOOL_IMAGE, example, kubectl, wait};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connections::{Call, Network};
use crate::incarnations;

const CLUSTER: &str = "shared";
const MASTER: &str = "shared-master-0";
const PODS: &str = "tidepool.dev/cluster=shared";
const WORKERS: &str = "tidepool.dev/cluster=shared,tidepool.dev/role=worker";
/// Three of the autoscaler's windows.
const A_WHILE: u64 = 9;

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_session_loses_no_task_to_shrinking_restarts_drains_or_upgrades() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("session", async |namespace| {
        let day = Day::begin(namespace).await?;
        let busy = day.the_cluster_grows_and_shrinks_under_a_running_job().await?;
        day.a_busy_worker_cannot_be_evicted(&busy).await?;
        // Before a restart the driver calls the master, and after one the master calls the driver.
        let earlier = Network::read(namespace).await?.admitted_calls(namespace).await?;
        day.a_master_restart_stops_no_worker().await?;
        day.a_helm_upgrade_restarts_no_spark_pod().await?;
        day.a_drained_worker_finishes_its_task(&busy).await?;
        day.a_large_result_comes_over_connections_that_the_policy_admits(earlier).await?;
        day.a_worker_with_live_shuffle_files_stays().await?;
        day.a_new_image_waits_for_the_application_to_end().await?;
        day.an_idle_worker_can_be_evicted().await
    })
    .await
}

struct Day<'a> {
    namespace: &'a Namespace,
    driver: Driver,
}

impl<'a> Day<'a> {
    async fn begin(namespace: &'a Namespace) -> Result<Self> {
        namespace.provide_volume().await?;
        namespace.apply(example::small_cluster("notebook/cluster.yaml")?).await?;
        let driver = Driver::start(namespace, "notebook", CLUSTER, SPARK_4).await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        driver.connect(impatient()).await?;
        let none = async || Ok(namespace.workers(CLUSTER).await?.is_empty());
        wait::throughout("an idle session has no workers", 3, none).await?;
        namespace.note("connected, at zero workers");
        Ok(Self { namespace, driver })
    }

    /// Leaves one task of the job `long` running, and returns its pod.
    async fn the_cluster_grows_and_shrinks_under_a_running_job(&self) -> Result<String> {
        self.driver.hold("long", 3).await?;
        let pods = self.driver.started("long", 3).await?;
        self.namespace.settled_workers(CLUSTER, 3).await?;
        self.namespace.note("grew to three workers");

        // The last by name is the one that a StatefulSet would stop first.
        let busy = pods.iter().max().context("no task started")?;
        for (task, _) in pods.iter().enumerate().filter(|(_, pod)| *pod != busy) {
            self.driver.release("long", task).await?;
        }
        let left = self.namespace.settled_workers(CLUSTER, 1).await?[0].name_any();
        ensure!(left == *busy, "{left} stayed, but the task runs on {busy}");
        self.passed("shrank to the one busy worker").await?;
        Ok(left)
    }

    async fn a_busy_worker_cannot_be_evicted(&self, busy: &str) -> Result<()> {
        for pod in [busy, MASTER] {
            // The client would retry a refusal for minutes.
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
            let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", self.namespace.name);
            let args = ["create", "--raw", &path, "-f", "-"];
            let reply = tidepool_e2e::command::kubectl_with_input(&args, &eviction.to_string()).await;
            let refused = reply.as_ref().is_err_and(|error| error.to_string().contains("disruption budget"));
            ensure!(refused, "evicting {pod} was not refused: {reply:?}");
        }
        self.passed("evictions were refused").await
    }

    async fn a_master_restart_stops_no_worker(&self) -> Result<()> {
        let before = incarnations(self.namespace, WORKERS).await?;
        let old = self.namespace.api::<Pod>().get(MASTER).await?.uid();
        tokio::try_join!(self.namespace.replace_master(CLUSTER), self.the_service_waits_for_recovery(old))?;
        wait::until("the master to recover the busy worker", 120, async || {
            let alive = self.namespace.master_state(CLUSTER).await?["status"] == "ALIVE";
            Ok(alive
                && self
                    .namespace
                    .registered_workers(CLUSTER)
                    .await?
                    .iter()
                    .any(|each| each["coresused"] == 1))
        })
        .await?;
        self.namespace.cluster_is(CLUSTER, "Observed").await?;
        let kept = async || Ok(incarnations(self.namespace, WORKERS).await?.is_superset(&before));
        wait::throughout("the worker outlives the master's restart", 5, kept).await?;
        self.passed("the master restarted").await
    }

    /// A worker that got through any sooner would have its executors killed.
    async fn the_service_waits_for_recovery(&self, old_master: Option<String>) -> Result<()> {
        let pods = self.namespace.api::<Pod>();
        wait::until("a new master's pod", 180, async || Ok(pods.get(MASTER).await?.uid() != old_master))
            .await?;
        let service: Service = self.namespace.api().get("shared-master").await?;
        let ip = service.spec.and_then(|spec| spec.cluster_ip).context("the Service has no IP")?;
        wait::until("the Service to reach the new master", 180, async || {
            // An attempt that is sent to the old pod's address is never answered.
            timeout(Duration::from_millis(200), TcpStream::connect((ip.as_str(), 7077))).await??;
            Ok(true)
        })
        .await?;
        let state =
            self.namespace.master_state(CLUSTER).await.unwrap_or_else(|error| error.to_string().into());
        ensure!(state["coresused"] == 1, "the Service reached a master that had not recovered: {state}");
        Ok(())
    }

    async fn a_helm_upgrade_restarts_no_spark_pod(&self) -> Result<()> {
        self.namespace.settled_workers(CLUSTER, 1).await?;
        let before = incarnations(self.namespace, PODS).await?;
        let next = TIDEPOOL_IMAGE.replace(":dev", ":next");
        run("ctr", &["--namespace", "k8s.io", "images", "tag", "--force", TIDEPOOL_IMAGE, &next]).await?;
        Chart::install(json!({"image": {"tag": "next"}})).await?;
        wait::until("only the new operator to be left", 60, async || {
            let images = "--output=jsonpath={.items[*].spec.containers[*].image}";
            let images =
                kubectl(&["get", "pods", "-n", Chart::NAMESPACE, "-l", OPERATOR_PODS, images]).await?;
            Ok(images.split(' ').all(|image| image == next))
        })
        .await?;
        self.pods_stay(&before, "an upgrade of the operator").await?;
        let workers = &self.namespace.cluster(CLUSTER).await?["status"]["workers"];
        ensure!(workers["outdated"] == 0, "the upgrade made pods outdated: {workers}");
        self.passed("the operator was upgraded").await
    }

    async fn a_drained_worker_finishes_its_task(&self, busy: &str) -> Result<()> {
        self.namespace.kubectl(&["annotate", "pod", busy, "tidepool.dev/drain=true"]).await?;
        wait::until("the worker to be fenced, with a replacement beside it", 120, async || {
            let state = self.namespace.master_state(CLUSTER).await?;
            let has = |wanted| {
                state["workers"].as_array().is_some_and(|all| all.iter().any(|each| each["state"] == wanted))
            };
            let pod: Pod = self.namespace.api().get(busy).await?;
            let fenced = state["workers"].as_array().into_iter().flatten().any(|each| {
                each["state"] == "DECOMMISSIONED"
                    && each["host"].as_str() == tidepool_e2e::namespace::pod_ip(&pod)
            });
            Ok(fenced && has("ALIVE"))
        })
        .await?;
        self.driver.finish("long").await?;
        self.namespace.note("the drained worker finished its task");
        let pods = self.namespace.api::<Pod>();
        wait::until("the drained worker to go", 180, async || Ok(pods.get_opt(busy).await?.is_none()))
            .await?;
        self.passed("the drained worker went").await
    }

    async fn a_large_result_comes_over_connections_that_the_policy_admits(
        &self,
        earlier: BTreeSet<Call>,
    ) -> Result<()> {
        // Random, so that compression cannot bring it under the size that is sent with the task's status.
        let collect = "len(sc.parallelize([0], 1).map(lambda _: os.urandom(10_000_000)).collect()[0])";
        ensure!(self.driver.eval::<usize>(collect).await? == 10_000_000, "the result was cut short");
        self.driver.hold("open", 1).await?;
        self.driver.started("open", 1).await?;

        let network = Network::read(self.namespace).await?;
        let calls = &earlier | &network.admitted_calls(self.namespace).await?;
        self.namespace.note(&format!("connections: {calls:?}"));
        let block_manager: i32 = self.driver.eval("int(sc.getConf().get('spark.blockManager.port'))").await?;
        for call in [
            ("driver", "master", 7077),
            ("worker", "master", 7077),
            ("operator", "master", 8080),
            ("driver", "worker", block_manager),
        ] {
            ensure!(calls.contains(&call), "{call:?} was not among the connections");
        }
        ensure!(!network.admits_by_name("notebook", MASTER, 8080)?, "a driver may reach the fence");
        ensure!(!network.admits_by_name("notebook", MASTER, 9409)?, "a stranger may fetch class data");
        self.driver.finish("open").await?;
        self.passed("10 MB were collected").await
    }

    async fn a_worker_with_live_shuffle_files_stays(&self) -> Result<()> {
        let shuffle =
            "sums = sc.range(100, numSlices=1).map(lambda n: (n % 2, n)).reduceByKey(lambda a, b: a + b)";
        let read = "sorted(sums.collect())";
        self.driver.eval::<()>(shuffle).await?;
        let first: Vec<(u32, u32)> = self.driver.eval(read).await?;
        ensure!(first == [(0, 2450), (1, 2500)], "the shuffle gave {first:?}");
        wait::until("the executor to go", 120, async || {
            Ok(self.namespace.master_state(CLUSTER).await?["coresused"] == 0)
        })
        .await?;
        let some = async || Ok(!incarnations(self.namespace, WORKERS).await?.is_empty());
        wait::throughout("the worker with the files stays", A_WHILE, some).await?;
        ensure!(self.driver.eval::<Vec<(u32, u32)>>(read).await? == first, "the second reading differs");
        // Spark skips the stage that wrote the files only if it still has them.
        let skipped: bool =
            self.driver.eval("any(stage['status'] == 'SKIPPED' for stage in stages())").await?;
        ensure!(skipped, "the shuffle was computed again");
        self.passed("the shuffle files were kept").await
    }

    async fn a_new_image_waits_for_the_application_to_end(&self) -> Result<()> {
        self.driver.hold("last", 1).await?;
        self.driver.started("last", 1).await?;
        self.namespace.settled_workers(CLUSTER, 1).await?;
        let before = incarnations(self.namespace, PODS).await?;
        let mut groups = self.namespace.cluster(CLUSTER).await?["spec"]["workerGroups"].take();
        groups[0]["min"] = json!(1);
        self.namespace.edit_cluster(CLUSTER, json!({"image": SPARK_3, "workerGroups": groups})).await?;
        self.namespace.cluster_is(CLUSTER, "Progressing").await?;
        self.driver.finish("last").await?;
        self.pods_stay(&before, "a new image while an application lives").await?;

        self.driver.disconnect().await?;
        wait::until("every pod to have the new image", 180, async || {
            let pods = self.namespace.pods(PODS).await?;
            let containers = pods.iter().flat_map(|pod| &pod.spec).flat_map(|spec| &spec.containers);
            let images: Vec<_> =
                containers.filter(|each| each.name == "spark").map(|each| each.image.as_deref()).collect();
            Ok(images == [Some(SPARK_3); 2])
        })
        .await?;
        self.namespace.settled_workers(CLUSTER, 1).await?;
        self.namespace.note("the new image went out when the application had ended");
        Ok(())
    }

    async fn an_idle_worker_can_be_evicted(&self) -> Result<()> {
        let idle = self.namespace.settled_workers(CLUSTER, 1).await?.remove(0);
        let pods = self.namespace.api::<Pod>();
        let evict = async || Ok(pods.evict(&idle.name_any(), &EvictParams::default()).await.map(Some)?);
        wait::value("the eviction to be allowed", 30, evict).await?;
        wait::until("the evicted worker to be replaced", 60, async || {
            Ok(self.namespace.workers(CLUSTER).await?.iter().any(|pod| pod.uid() != idle.uid()))
        })
        .await?;
        self.namespace.note("an idle worker was evicted");
        Ok(())
    }

    async fn pods_stay(&self, before: &BTreeSet<(String, String, i32)>, cause: &str) -> Result<()> {
        let same = async || Ok(incarnations(self.namespace, PODS).await? == *before);
        wait::throughout(&format!("no pod changes with {cause}"), A_WHILE, same).await
    }

    async fn passed(&self, step: &str) -> Result<()> {
        let failed = self.driver.failed_tasks().await?;
        ensure!(failed == 0, "{failed} tasks failed when {step}");
        self.namespace.note(step);
        Ok(())
    }
}

//! Spark Connect, the UI and the archive, on real Spark. Connect's client has no JVM.

mod browser;
mod closed;
#[path = "../spark/connections.rs"]
mod connections;
mod faults;
mod history;
mod pages;
mod sessions;
mod sleep;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidepool_e2e::driver::impatient;
use tidepool_e2e::{Chart, Driver, Namespace, example, wait};
use tidepool_testkit::merged;

const CLUSTER: &str = "shared";
const SERVER: &str = "shared-connect";
const GATEWAY: &str = "shared-gateway-0";
const IDLE_SECONDS: u64 = 30;

struct Notebook<'a> {
    namespace: &'a Namespace,
    client: Driver,
}

/// Runs `test` beside the notebook example, with `spec` merged over its Cluster's.
async fn with_notebook(
    name: &str,
    spec: Value,
    test: impl AsyncFnOnce(&Notebook) -> Result<()>,
) -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope(name, async |namespace| {
        let quick = json!({
            "master": null,
            // `closed` has the login.
            "ui": {"login": "None"},
            "client": {"sparkConf": {"spark.dynamicAllocation.maxExecutors": 1}},
            "autoscaler": {"shuffleHold": "1s"},
            "connect": {"idleTimeout": format!("{IDLE_SECONDS}s"), "sparkConf": impatient()},
        });
        let cluster = merged(example::small_cluster("notebook/cluster.yaml")?, json!({"spec": quick}));
        namespace.apply(merged(cluster, json!({"spec": spec}))).await?;
        let notebook = Notebook { namespace, client: Driver::start_client(namespace, CLUSTER).await? };
        notebook.run(include_str!("client.py")).await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        namespace.cluster_is(CLUSTER, "Gateway").await?;
        test(&notebook).await
    })
    .await
}

impl Notebook<'_> {
    async fn eval<T: DeserializeOwned>(&self, code: &str) -> Result<T> {
        self.client.eval(code).await
    }

    async fn run(&self, code: &str) -> Result<()> {
        self.eval(&format!("{code}\nNone")).await
    }

    /// Checks that a Python expression has this value.
    async fn expect(&self, code: &str, expected: Value) -> Result<()> {
        let found: Value = self.eval(code).await?;
        ensure!(found == expected, "{code} is {found}, not {expected}");
        Ok(())
    }

    /// Checks that it raises an error with these words.
    async fn refuses(&self, code: &str, words: &str) -> Result<()> {
        let error: String = self.eval(&format!("error_of(lambda: {code})")).await?;
        ensure!(error.contains(words), "{code} gave {error:?}");
        Ok(())
    }

    /// Waits until the condition `Connect` has this reason, and returns its message.
    async fn is(&self, reason: &str) -> Result<String> {
        let message = wait::value(&format!("Connect to be {reason}"), 180, async || {
            let condition = self.namespace.condition(CLUSTER, "Connect").await?;
            ensure!(condition["reason"] == reason, "it is {condition}");
            Ok(condition["message"].as_str().map(String::from))
        })
        .await?;
        self.namespace.note(&format!("{reason}: {message}"));
        Ok(message)
    }

    async fn uid(&self, pod: &str) -> Result<Option<String>> {
        Ok(self.namespace.api::<Pod>().get_opt(pod).await?.and_then(|pod| pod.metadata.uid))
    }

    async fn stays_asleep(&self) -> Result<()> {
        wait::throughout("there is no server", 3, async || Ok(self.uid(SERVER).await?.is_none())).await
    }

    async fn sleeps(&self) -> Result<()> {
        self.is("Asleep").await?;
        wait::until("the server to go", 60, async || Ok(self.uid(SERVER).await?.is_none())).await
    }

    /// Starts a query of so many tasks of a second as `job`, and waits until it has a worker's core.
    async fn start_long_query(&self, tasks: u64) -> Result<()> {
        self.run(&format!("job = background.submit(slow, spark, {tasks})")).await?;
        self.until_a_task_has_run(tasks).await
    }

    async fn until_a_task_has_run(&self, of_tasks: u64) -> Result<()> {
        wait::until("a task to run", 180, async || {
            Ok(self
                .active_stage(of_tasks)
                .await?
                .is_some_and(|stage| stage["numCompleteTasks"].as_u64() > Some(0)))
        })
        .await
    }

    /// The server's active stage that has so many tasks.
    async fn active_stage(&self, tasks: u64) -> Result<Option<Value>> {
        let master = self.namespace.master_state(CLUSTER).await?;
        let id = master["activeapps"][0]["id"].as_str().context("no application")?;
        let path = format!("/proxy/{id}/api/v1/applications/{id}/stages?status=active");
        let stages: Value = serde_json::from_str(&self.namespace.master_page(CLUSTER, &path).await?)?;
        Ok(stages.as_array().context("no stages")?.iter().find(|stage| stage["numTasks"] == tasks).cloned())
    }
}

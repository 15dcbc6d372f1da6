//! A short job, for tests that ask only whether a cluster can run one.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Namespace;
use crate::{example, wait};

const SCRIPT: &str = "
from pyspark import SparkContext
pairs = SparkContext().range(100, numSlices=2).map(lambda n: (n % 2, n))
print(f'ANSWER {sorted(pairs.reduceByKey(lambda a, b: a + b, 1).collect())}')
";

impl Namespace {
    /// Runs the quickstart's Application, with a shorter script, and checks its answer.
    pub async fn run_job(&self, cluster: &str, image: &str) -> Result<()> {
        let name = format!("job-{:04x}", fastrand::u16(..));
        self.submit_script(&name, cluster, SCRIPT, json!({"driver": {"image": image}})).await?;
        let (status, log) = self.ended_application(&name).await?;
        let succeeded = status["phase"] == "Succeeded";
        ensure!(
            succeeded && log.contains("ANSWER [(0, 2450), (1, 2500)]"),
            "the job gave no right answer:\n{log}"
        );
        ensure!(!log.contains("Lost task"), "the job lost a task:\n{log}");
        self.note("the job gave the right answer");
        Ok(())
    }

    /// Applies an Application of one Python script, with `spec` over the quickstart's.
    pub async fn submit_script(&self, name: &str, cluster: &str, script: &str, spec: Value) -> Result<()> {
        let manifests = example::list(example::load("job.yaml")?).to_string();
        let mut manifests: Value =
            serde_json::from_str(&manifests.replace("quickstart", cluster).replace("primes", name))?;
        manifests["items"][0]["data"] = json!({format!("{name}.py"): script});
        manifests["items"][1]["spec"] = tidepool_testkit::merged(manifests["items"][1]["spec"].take(), spec);
        self.apply(manifests).await.map(drop)
    }

    /// Gives these service accounts the rights that a driver needs in Spark's own Kubernetes mode.
    pub async fn allow_sparks_own_mode(&self, accounts: &[&str]) -> Result<()> {
        let resources = "--resource=pods,configmaps,secrets,services,persistentvolumeclaims,networkpolicies";
        self.kubectl(&["create", "role", "spark", "--verb=*", resources]).await?;
        for account in accounts {
            let subject = format!("--serviceaccount={}:{account}", self.name);
            self.kubectl(&["create", "rolebinding", account, "--role=spark", &subject]).await?;
        }
        Ok(())
    }

    pub async fn application(&self, name: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&["get", "tpa", name, "-o=json"]).await?)?)
    }

    /// Waits until an Application's status has this value in this field, and returns the status.
    pub async fn application_has(&self, name: &str, field: &str, value: &str) -> Result<Value> {
        wait::value(&format!("the {field} of {name} to be {value}"), 180, async || {
            let status = self.application(name).await?["status"].take();
            ensure!(status[field] == value, "it is {status}");
            Ok(Some(status))
        })
        .await
    }

    /// Waits until an Application has ended, and returns its status and its last driver's log.
    pub async fn ended_application(&self, name: &str) -> Result<(Value, String)> {
        let status = wait::value(&format!("{name} to end"), 300, async || {
            let status = self.application(name).await?["status"].take();
            ensure!(status["endTime"].is_string(), "it is {status}");
            Ok(Some(status))
        })
        .await?;
        let log = self
            .kubectl(&["logs", status["driverPod"].as_str().unwrap_or_default(), "--container=spark"])
            .await?;
        Ok((status, log))
    }

    /// The JVMs of this role whose heap `tidepool top` shows, as the versions of their Java.
    pub async fn watched_jvms(&self, role: &str) -> Result<Vec<String>> {
        let jvms: Vec<Value> = serde_json::from_str(&self.tidepool("top --output json").await?)?;
        let watched =
            jvms.iter().filter(|jvm| jvm["role"] == role && jvm["vm"]["heapMaxBytes"].as_u64() > Some(0));
        Ok(watched.filter_map(|jvm| Some(jvm["vm"]["version"].as_str()?.to_owned())).collect())
    }
}

//! A short job, for tests that ask only whether a cluster can run one.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;

use super::Namespace;
use crate::{example, wait};

const SCRIPT: &str = "
from pyspark import SparkContext
pairs = SparkContext().range(100, numSlices=2).map(lambda n: (n % 2, n))
print('ANSWER', sorted(pairs.reduceByKey(lambda a, b: a + b, 1).collect()))
";

impl Namespace {
    /// Runs the quickstart's Job, with a shorter script, and checks its answer.
    pub async fn run_job(&self, cluster: &str, image: &str) -> Result<()> {
        let name = format!("job-{:04x}", fastrand::u16(..));
        let manifests = example::list(example::load("job.yaml")?).to_string();
        let mut manifests: serde_json::Value =
            serde_json::from_str(&manifests.replace("quickstart", cluster).replace("primes", &name))?;
        manifests["items"][0]["data"] = json!({format!("{name}.py"): SCRIPT});
        manifests["items"][1]["spec"]["template"]["spec"]["containers"][0]["image"] = json!(image);
        self.apply(manifests).await?;
        let first = async || Ok(self.pods(&format!("job-name={name}")).await?.pop());
        let pod = wait::value("the Job's pod", 60, first).await?;
        let (succeeded, log) = self.finished_pod(&pod.name_any(), 300).await?;
        ensure!(
            succeeded && log.contains("ANSWER [(0, 2450), (1, 2500)]"),
            "the job gave no right answer:\n{log}"
        );
        ensure!(!log.contains("Lost task"), "the job lost a task:\n{log}");
        self.note("the job gave the right answer");
        Ok(())
    }

    /// The JVMs of this role whose heap `tidepool top` shows, as the versions of their Java.
    pub async fn watched_jvms(&self, role: &str) -> Result<Vec<String>> {
        let jvms: Vec<serde_json::Value> = serde_json::from_str(&self.tidepool("top --output json").await?)?;
        let watched =
            jvms.iter().filter(|jvm| jvm["role"] == role && jvm["vm"]["heapMaxBytes"].as_u64() > Some(0));
        Ok(watched.filter_map(|jvm| Some(jvm["vm"]["version"].as_str()?.to_owned())).collect())
    }
}

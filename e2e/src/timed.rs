//! Jobs that say when they reach each step, for benchmarks. The sandbox's pods share the host's clock.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Namespace, example, wait};

/// What a job has by each of its [`Marks`].
pub const STEPS: [&str; 3] = ["Python", "context", "answer"];
/// Seconds from its submission.
pub type Marks = [f64; 3];

/// The quickstart's cluster as users have it, with this many workers.
pub fn cluster(max: u32) -> Result<Value> {
    let mut cluster = example::load("cluster.yaml")?.remove(0);
    cluster["spec"]["workerGroups"][0]["max"] = json!(max);
    Ok(cluster)
}

/// `work` is Python that has `spark`, and checks its own answer. The marks are one write, or Spark's log could land among them.
pub fn script(work: &str) -> String {
    format!(
        "import time\nmarks = [time.time()]\nfrom pyspark.sql import SparkSession\n\
         spark = SparkSession.builder.getOrCreate()\nmarks.append(time.time())\n{work}\n\
         print(f'MARKS {{marks + [time.time()]}}\\n', end='', flush=True)\nspark.stop()\n"
    )
}

pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub fn marks(log: &str, submitted: f64) -> Result<Marks> {
    let line = log.lines().find_map(|line| line.strip_prefix("MARKS "));
    let marks: Marks =
        serde_json::from_str(line.with_context(|| format!("the job gave no answer:\n{log}"))?)?;
    ensure!(!log.contains("Lost task"), "the job lost a task:\n{log}");
    Ok(marks.map(|mark| mark - submitted))
}

impl Namespace {
    /// Brings a cluster of one group to this many workers, and has its policy forget its window and its headroom.
    pub async fn reset(&self, cluster: &str, workers: usize) -> Result<()> {
        let mut group = self.cluster(cluster).await?["spec"]["workerGroups"][0].take();
        let max = std::mem::replace(&mut group["max"], json!(workers));
        group["min"] = json!(workers);
        self.edit_cluster(cluster, json!({"workerGroups": [&group], "autoscaler": {"paused": true}})).await?;
        self.settled_workers(cluster, workers).await?;
        let is_seen = async || {
            let object = self.cluster(cluster).await?;
            Ok(object["status"]["observedGeneration"] == object["metadata"]["generation"])
        };
        wait::until("the operator to see the pause", 60, is_seen).await?;
        group["max"] = max;
        self.edit_cluster(cluster, json!({"workerGroups": [group], "autoscaler": {"paused": false}})).await
    }

    /// Runs `work` as an Application with `spec` over the quickstart's. It is timed from just before `kubectl apply`.
    pub async fn time_job(&self, cluster: &str, work: &str, spec: Value) -> Result<Marks> {
        let (name, submitted) = (format!("job-{:04x}", fastrand::u16(..)), now());
        self.submit_script(&name, cluster, &script(work), spec).await?;
        self.marks_of(&name, &format!("tidepool.dev/application={name}"), submitted).await
    }

    /// The peak MiB and the CPU seconds of our own process in a container.
    pub async fn usage(&self, pod: &str, container: &str) -> Result<[f64; 2]> {
        let script = "for p in /proc/[0-9]*; do ! grep -q ^tidepool $p/comm || { grep VmHWM $p/status; cat $p/stat; }; done";
        let text = self.kubectl(&["exec", pod, "-c", container, "--", "sh", "-c", script]).await?;
        let word =
            |at| anyhow::Ok(text.split_whitespace().nth(at).context("no such process")?.parse::<f64>()?);
        Ok([word(1)? / 1024.0, (word(16)? + word(17)?) / 100.0])
    }

    /// Waits for the driver with this label to end. It looks seldom, so as to leave the cores to the job.
    pub async fn marks_of(&self, name: &str, label: &str, submitted: f64) -> Result<Marks> {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            ensure!(now() - submitted < 1800.0, "{name} did not end");
            let Some(pod) = self.pods(label).await?.pop() else { continue };
            if matches!(pod.status.and_then(|it| it.phase).as_deref(), Some("Succeeded" | "Failed")) {
                let pods = self.api::<k8s_openapi::api::core::v1::Pod>();
                return marks(
                    &pods.logs(&pod.metadata.name.unwrap_or_default(), &Self::spark_log()).await?,
                    submitted,
                );
            }
        }
    }
}

//! Timing a worker's start, for benchmarks.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Namespace;

/// Makes `group` the cluster's only one, starts one worker and stops it. Returns the time from pod to registration.
pub async fn start_one(namespace: &Namespace, cluster: &str, mut group: Value) -> Result<Duration> {
    group["min"] = json!(1);
    namespace.edit_cluster(cluster, json!({"workerGroups": [group]})).await?;
    let created = first_moment(async || Ok(!namespace.workers(cluster).await?.is_empty())).await?;
    let registered =
        first_moment(async || Ok(!namespace.registered_workers(cluster).await?.is_empty())).await?;
    group["min"] = json!(0);
    namespace.edit_cluster(cluster, json!({"workerGroups": [group]})).await?;
    namespace.settled_workers(cluster, 0).await?;
    Ok(registered - created)
}

/// Polls faster than the tests do.
pub async fn first_moment(mut probe: impl AsyncFnMut() -> Result<bool>) -> Result<Instant> {
    let start = Instant::now();
    while !probe().await? {
        ensure!(start.elapsed() < Duration::from_secs(60), "it took over a minute");
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
    Ok(Instant::now())
}

/// Prints the median and the range, and returns the median in seconds.
pub fn report(name: &str, mut times: Vec<Duration>) -> f64 {
    times.sort();
    let median = times[times.len() / 2].as_secs_f64();
    println!("{name:18} {median:.2} s  (from {:.2?} to {:.2?})", times[0], times[times.len() - 1]);
    median
}

//! Timing a worker's start, for benchmarks.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{Namespace, wait};

/// Makes `group` the cluster's only one, starts one worker and stops it. Returns the time from pod to registration.
pub async fn start_one(namespace: &Namespace, cluster: &str, mut group: Value) -> Result<Duration> {
    group["min"] = json!(1);
    namespace.edit_cluster(cluster, json!({"workerGroups": [group]})).await?;
    let created = first_moment(async || Ok(!namespace.workers(cluster).await?.is_empty())).await?;
    let created = SystemTime::now() - created.elapsed();
    // The master's own word for when, since looking often would take the cores from the worker. A first heartbeat is 15 s away.
    let registered = wait::value("the worker to register", 60, async || {
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok(namespace.registered_workers(cluster).await?.first().and_then(|it| it["lastheartbeat"].as_u64()))
    })
    .await?;
    group["min"] = json!(0);
    namespace.edit_cluster(cluster, json!({"workerGroups": [group]})).await?;
    namespace.settled_workers(cluster, 0).await?;
    Ok((UNIX_EPOCH + Duration::from_millis(registered)).duration_since(created)?)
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

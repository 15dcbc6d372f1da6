//! From a worker's pod being created to the master listing it: Tidepool's worker beside one with Spark's own flags and no archive.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::figures::compare;
use tidepool_e2e::released::{NO_SLOWER, side_by_side};
use tidepool_e2e::startup::{report, start_one};
use tidepool_e2e::timed;
use tidepool_testkit::merged;

const ROUNDS: usize = 15;
const TARGET: f64 = 0.5;

#[tokio::main]
async fn main() -> Result<()> {
    let stock_flags = json!(
        ["SPARK_DAEMON_JAVA_OPTS", "SPARK_LAUNCHER_OPTS"].map(|name| json!({"name": name, "value": ""}))
    );
    let mut ours = Vec::new();
    let mut stock = Vec::new();
    let mut released = Vec::new();
    side_by_side("startup", async |namespace, release| {
        let cluster = merged(timed::cluster(1)?, json!({"spec": {"autoscaler": {"window": "1s"}}}));
        let plain = json!({"metadata": {"name": "stock"}, "spec": {"speedUps": {"classData": false, "lateJit": false}}});
        namespace.apply(merged(cluster.clone(), plain)).await?;
        let sides: Vec<_> = [namespace].into_iter().chain(release).collect();
        for side in &sides {
            side.apply(&cluster).await?;
        }
        let group = &cluster["spec"]["workerGroups"][0];
        let mut stock_group = group.clone();
        stock_group["podTemplate"]["spec"]["containers"][0]["env"] = stock_flags;

        // The first starts fill the page cache, and warm the masters.
        for side in &sides {
            side.class_data("quickstart", "job").await?;
            start_one(side, "quickstart", group.clone()).await?;
        }
        start_one(namespace, "stock", stock_group.clone()).await?;
        for _ in 0..ROUNDS {
            stock.push(start_one(namespace, "stock", stock_group.clone()).await?);
            ours.push(start_one(namespace, "quickstart", group.clone()).await?);
            if let Some(release) = release {
                released.push(start_one(release, "quickstart", group.clone()).await?);
            }
        }
        Ok(())
    })
    .await?;

    println!("Pod created to worker registered, {ROUNDS} of each in turn");
    let ours = report("Tidepool's", ours);
    let mut met = compare("seconds", [ours, report("stock", stock)], "for a stock worker", TARGET);
    if !released.is_empty() {
        met &= compare(
            "seconds",
            [ours, report("the last release's", released)],
            "for the last release",
            NO_SLOWER,
        );
    }
    ensure!(met, "a target was missed");
    Ok(())
}

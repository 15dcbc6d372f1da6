//! From a worker's pod being created to the master listing it: Tidepool's worker beside one with Spark's own flags and no archive.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::startup::{report, start_one};
use tidepool_e2e::{Chart, Namespace, timed};
use tidepool_testkit::merged;

const ROUNDS: usize = 15;
const TARGET: f64 = 0.5;

#[tokio::main]
async fn main() -> Result<()> {
    Chart::install(json!({})).await?;
    let stock_flags = json!(
        ["SPARK_DAEMON_JAVA_OPTS", "SPARK_LAUNCHER_OPTS"].map(|name| json!({"name": name, "value": ""}))
    );
    let (mut ours, mut stock) = (Vec::new(), Vec::new());
    Namespace::scope("startup", async |namespace| {
        let cluster = merged(timed::cluster(1)?, json!({"spec": {"autoscaler": {"window": "1s"}}}));
        let plain = json!({"metadata": {"name": "stock"}, "spec": {"speedUps": {"classData": false, "lateJit": false}}});
        namespace.apply(merged(cluster.clone(), plain)).await?;
        namespace.apply(&cluster).await?;
        namespace.class_data("quickstart", "job").await?;
        let group = &cluster["spec"]["workerGroups"][0];
        let mut stock_group = group.clone();
        stock_group["podTemplate"]["spec"]["containers"][0]["env"] = stock_flags;

        // Fills the page cache, and warms the masters.
        start_one(namespace, "stock", stock_group.clone()).await?;
        start_one(namespace, "quickstart", group.clone()).await?;
        for _ in 0..ROUNDS {
            stock.push(start_one(namespace, "stock", stock_group.clone()).await?);
            ours.push(start_one(namespace, "quickstart", group.clone()).await?);
        }
        Ok(())
    })
    .await?;

    println!("Pod created to worker registered, {ROUNDS} of each in turn");
    let ratio = report("Tidepool's", ours) / report("stock", stock);
    println!("{:18} {ratio:.2}    (target: at most {TARGET})", "ratio");
    ensure!(ratio <= TARGET, "the target was missed");
    Ok(())
}

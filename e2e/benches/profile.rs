//! What a whole profile costs a job that keeps both cores busy. The image must hold a release build.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::{Chart, Namespace, timed};

const CLUSTER: &str = "quickstart";
const PAIRS: usize = 8;
/// The limit of the agent's container.
const MOST_MIB: f64 = 256.0;
const JOB: &str = "
from pyspark.sql import functions
keys = spark.range(0, 16_000_000, 1, 8).selectExpr('md5(string(id % 100000)) as key')
assert keys.groupBy('key').count().count() == 100_000
digits = functions.udf(lambda n: sum(map(int, str(n ** 9))) % 3, 'int')
assert spark.range(0, 1_500_000, 1, 8).select(digits('id')).distinct().count() == 3";

#[tokio::main]
async fn main() -> Result<()> {
    Chart::install(json!({})).await?;
    let met = Namespace::scope("profile", async |namespace| {
        let mut cluster = timed::cluster(1)?;
        let spec = &mut cluster["spec"];
        (spec["history"], spec["workerGroups"][0]["cores"]) = (json!({}), json!(2));
        namespace.provide_volume().await?;
        namespace.apply(cluster).await?;
        namespace.class_data(CLUSTER, "job").await?;
        namespace.reset(CLUSTER, 1).await?;
        let worker = namespace.workers(CLUSTER).await?.remove(0).name_any();
        let (mut times, mut agent) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        // The first pair warms the worker and the page cache.
        for pair in 0..=PAIRS {
            for side in [pair % 2, 1 - pair % 2] {
                let before = namespace.usage(&worker, "agent").await?[1];
                let [.., answer] = namespace.time_job(CLUSTER, JOB, json!({"profile": side == 0})).await?;
                times[side].extend((pair > 0).then_some(answer));
                agent[side].push(namespace.usage(&worker, "agent").await?[1] - before);
            }
        }
        println!("seconds with and without: {times:.1?}");
        println!("the worker's agent took {:.2?} s of CPU for each", agent.map(median));
        let peak = namespace.usage(&worker, "agent").await?[0];
        Ok(compare("a profiled job's seconds", times.map(median), "without", 1.03)
            & compare("the agent's peak MiB", [peak, MOST_MIB], "as its limit", 1.0))
    });
    ensure!(met.await?, "a target was missed");
    Ok(())
}

//! Two jobs, each as a shared job, from zero workers and from a sleeping master.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::timed::Marks;
use tidepool_e2e::{Namespace, native, wait};

use crate::table::{median_answer, print_heading, print_row};
use crate::{CLUSTER, DATA, SMALL, Side, rest};

const ROUNDS: usize = 3;
const WRITE_TABLES: &str = "
spark.range(500_000).selectExpr('id', 'id % 1000 as shop', 'id % 7 as items').write.parquet('/data/orders')
spark.range(1000).selectExpr('id as shop', 'string(id % 10) as region').write.parquet('/data/shops')";
const JOIN: &str = "
orders, shops = spark.read.parquet('/data/orders'), spark.read.parquet('/data/shops')
rows = orders.join(shops, 'shop').groupBy('region').sum('items').collect()
assert len(rows) == 10 and sum(row[1] for row in rows) == 1499994";
const JOBS: [(&str, &str); 2] = [("One query with a shuffle", SMALL), ("A join of two Parquet tables", JOIN)];
/// Each way, and the most that it may take of the time of Spark's own mode.
const WAYS: [(&str, f64); 3] =
    [("shared, awake", 0.25), ("from zero workers", 0.5), ("sleeping master", 0.8)];

#[derive(Default)]
struct Runs {
    native: Vec<Marks>,
    /// In the order of [`WAYS`].
    ours: [Vec<Marks>; WAYS.len()],
}

pub async fn run(sides: &[Side<'_>]) -> Result<bool> {
    let namespace = sides[0].namespace;
    let shared = || json!({"session": "Shared"});
    namespace.time_job(CLUSTER, WRITE_TABLES, json!({})).await?;
    let mut all = JOBS.map(|_| Runs::default());
    for _ in 0..ROUNDS {
        for ((_, work), runs) in JOBS.iter().zip(&mut all) {
            rest(sides, 0, 0).await?;
            runs.native.push(native::time_job_with(namespace, work, &[], Some(DATA)).await?);
            rest(sides, 0, 0).await?;
            runs.ours[1].push(namespace.time_job(CLUSTER, work, json!({})).await?);
            rest(sides, 0, 0).await?;
            put_to_sleep(namespace).await?;
            runs.ours[2].push(namespace.time_job(CLUSTER, work, json!({})).await?);
            namespace.edit_cluster(CLUSTER, json!({"master": {"sleepAfter": "1h"}})).await?;
            let log = namespace.kubectl(&["logs", &format!("{CLUSTER}-master-0")]).await?;
            ensure!(log.contains("Kept the class-data archives"), "the new master has no archives:\n{log}");
        }
    }
    // A server that is awake has run something. The first of these also installs the client.
    for (name, work) in JOBS {
        let marks = namespace.time_job(CLUSTER, work, shared()).await?;
        namespace.note(&format!("{name}, as a new server's first of its kind: {marks:.1?}"));
    }
    for _ in 0..ROUNDS {
        for ((_, work), runs) in JOBS.iter().zip(&mut all) {
            runs.ours[0].push(namespace.time_job(CLUSTER, work, shared()).await?);
        }
    }

    let mut met = true;
    for ((name, _), runs) in JOBS.iter().zip(&all) {
        println!("{name}");
        print_heading();
        let native_seconds = median_answer(&runs.native);
        print_row("Spark's own mode", &runs.native, native_seconds, None);
        for ((way, target), marks) in WAYS.into_iter().zip(&runs.ours) {
            print_row(way, marks, native_seconds, Some(target));
            met &= median_answer(marks) / native_seconds <= target;
        }
    }
    Ok(met)
}

async fn put_to_sleep(namespace: &Namespace) -> Result<()> {
    namespace.edit_cluster(CLUSTER, json!({"master": {"sleepAfter": "15s"}})).await?;
    let masters = format!("tidepool.dev/cluster={CLUSTER},tidepool.dev/role=master");
    wait::until("the master to sleep", 180, async || Ok(namespace.pods(&masters).await?.is_empty())).await
}

//! From submitting to the answer. `$ANSWER_PARTS` picks among `targets`, `burst`, `small` and `long`.

mod burst;
mod small;
mod table;
mod targets;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::index::Index;
use tidepool_e2e::released::side_by_side;
use tidepool_e2e::{Namespace, timed, wait};
use tidepool_testkit::merged;

const CLUSTER: &str = "quickstart";
/// A claim that all pods have, and its path.
const DATA: (&str, &str) = ("data", "/data");
const LONG_PAIRS: usize = 2;
const SMALL: &str = "
rows = spark.sql('select id % 100 as key, sum(id) as total from range(0, 1000000, 1, 4) group by key').collect()
assert len(rows) == 100 and sum(row.total for row in rows) == 499999500000";
const LONG: &str = "
for _ in range(7):
    keys = spark.range(0, 24_000_000, 1, 8).selectExpr('md5(string(id % 1000000)) as key', 'id')
    sums = keys.groupBy('key').sum('id').selectExpr('count(*)', 'sum(`sum(id)`)').first()
    assert tuple(sums) == (1_000_000, 287_999_988_000_000)";
/// A Cluster that takes turns with the others.
struct Side<'a> {
    namespace: &'a Namespace,
    cluster: &'static str,
    role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Ours,
    /// Ours without authentication.
    Open,
    /// The last release's, which has none either.
    Release,
}

#[tokio::main]
async fn main() -> Result<()> {
    let parts = std::env::var("ANSWER_PARTS").unwrap_or("targets burst small long".into());
    let met = side_by_side("answer", async |namespace, release| {
        let mut cluster = timed::cluster(1)?;
        let template = cluster["spec"]["workerGroups"][0]["podTemplate"].clone();
        cluster["spec"]["connect"] = json!({"enabled": true, "idleTimeout": "15s", "podTemplate": template});
        let mut sides = vec![Side { namespace, cluster: CLUSTER, role: Role::Ours }];
        if parts.contains("small") {
            sides.push(Side { namespace, cluster: "open", role: Role::Open });
            sides.extend(release.map(|namespace| Side { namespace, cluster: CLUSTER, role: Role::Release }));
        }
        let _index = Index::start().await?;
        namespace.provide_default_storage().await?;
        namespace.provide_claim(DATA.0).await?;
        namespace.allow_sparks_own_mode(&["default"]).await?;
        for side in &sides {
            let mut cluster = merged(cluster.clone(), json!({"metadata": {"name": side.cluster}}));
            if side.role == Role::Open {
                cluster["spec"]["authentication"] = json!({"enabled": false});
            }
            if side.role != Role::Release {
                cluster["spec"]["podTemplate"] = Index::pod_template_with_claim(DATA);
            }
            side.namespace.apply(cluster).await?;
        }
        for side in &sides {
            side.namespace.class_data(side.cluster, "job").await?;
        }
        let mut met = !parts.contains("targets") || targets::run(&sides).await?;
        met &= !parts.contains("burst") || burst::run(&sides).await?;
        met &= !parts.contains("small") || small::run(&sides).await?;
        Ok((!parts.contains("long") || long(&sides).await?) && met)
    });
    ensure!(met.await?, "a target was missed");
    Ok(())
}

/// Waits until one side has this many workers, any other has none, and nothing else is starting or ending.
async fn rest(sides: &[Side<'_>], side: usize, workers: usize) -> Result<()> {
    for (at, Side { namespace, cluster, .. }) in sides.iter().enumerate() {
        let others = async || {
            let server = namespace.pods("tidepool.dev/role=connect").await?;
            Ok(server.is_empty() && namespace.pods("spark-role=executor").await?.is_empty())
        };
        wait::until("other jobs' pods to go", 120, others).await?;
        namespace.reset(cluster, if at == side { workers } else { 0 }).await?;
    }
    tokio::time::sleep(Duration::from_secs(3)).await;
    let Side { namespace, cluster, .. } = sides[side];
    ensure!(namespace.workers(cluster).await?.len() == workers, "there are not {workers} workers");
    Ok(())
}

async fn long(sides: &[Side<'_>]) -> Result<bool> {
    let namespace = sides[0].namespace;
    let off = json!({"classData": false, "lateJit": false, "firstExecutor": false, "backlog": false, "schedule": false});
    let plain = json!({"metadata": {"name": "plain"}, "spec": {"speedUps": off}});
    namespace.apply(merged(timed::cluster(1)?, plain)).await?;
    namespace.cluster_is("plain", "Ready").await?;
    let mut times = [Vec::new(), Vec::new()];
    for pair in 0..LONG_PAIRS {
        for side in [pair % 2, 1 - pair % 2] {
            rest(sides, 0, 0).await?;
            namespace.reset("plain", 0).await?;
            times[side].push(namespace.time_job([CLUSTER, "plain"][side], LONG, json!({})).await?[2]);
        }
    }
    println!("seconds with the speed-ups and without: {times:.1?}");
    Ok(compare("a long job's seconds", times.map(median), "with every speed-up off", 1.0))
}

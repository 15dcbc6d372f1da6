//! From submitting to the answer. `$ANSWER_PARTS` picks among `small` and `long`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::released::{NO_SLOWER, side_by_side};
use tidepool_e2e::timed::{self, Marks, STEPS};
use tidepool_e2e::{Driver, Namespace, native, wait};
use tidepool_testkit::merged;

const CLUSTER: &str = "quickstart";
const ROUNDS: usize = 5;
const LONG_PAIRS: usize = 2;
const SMALL: &str = "
rows = spark.sql('select id % 100 as key, sum(id) as total from range(0, 1000000, 1, 4) group by key').collect()
assert len(rows) == 100 and sum(row.total for row in rows) == 499999500000";
const LONG: &str = "
for _ in range(7):
    keys = spark.range(0, 24_000_000, 1, 8).selectExpr('md5(string(id % 1000000)) as key', 'id')
    sums = keys.groupBy('key').sum('id').selectExpr('count(*)', 'sum(`sum(id)`)').first()
    assert tuple(sums) == (1_000_000, 287_999_988_000_000)";
/// Each way to run the small job, and the most that it may take of the time of Spark's own mode.
const WAYS: [(&str, Option<f64>); 4] = [
    ("from zero workers", Some(0.75)),
    ("with a free worker", Some(0.65)),
    ("Connect, asleep", None),
    ("Connect, awake", Some(0.1)),
];

/// Authentication may cost this much of the time.
const MOST_FOR_AUTHENTICATION: f64 = 1.05;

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
    let parts = std::env::var("ANSWER_PARTS").unwrap_or("small long".into());
    let met = side_by_side("answer", async |namespace, release| {
        let mut cluster = timed::cluster(1)?;
        let template = cluster["spec"]["workerGroups"][0]["podTemplate"].clone();
        cluster["spec"]["connect"] = json!({"enabled": true, "idleTimeout": "15s", "podTemplate": template});
        let mut sides = vec![Side { namespace, cluster: CLUSTER, role: Role::Ours }];
        sides.push(Side { namespace, cluster: "open", role: Role::Open });
        sides.extend(release.map(|namespace| Side { namespace, cluster: CLUSTER, role: Role::Release }));
        for side in &sides {
            let mut cluster = merged(cluster.clone(), json!({"metadata": {"name": side.cluster}}));
            if side.role == Role::Open {
                cluster["spec"]["authentication"] = json!({"enabled": false});
            }
            side.namespace.apply(cluster).await?;
        }
        for side in &sides {
            side.namespace.class_data(side.cluster, "job").await?;
        }
        let met = !parts.contains("small") || small(&sides).await?;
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

/// `sides` are in the order of their roles.
async fn small(sides: &[Side<'_>]) -> Result<bool> {
    let ours = sides[0].namespace;
    ours.allow_sparks_own_mode(&["default"]).await?;
    let client = Driver::start_bare_client(ours).await?;
    client.eval::<()>("import pyspark.sql.connect.session").await?;
    let mut native = Vec::new();
    let mut times = vec![<[Vec<Marks>; WAYS.len()]>::default(); sides.len()];
    for round in 0..ROUNDS {
        rest(sides, 0, 0).await?;
        native.push(native::time_job(ours, SMALL).await?);
        for turn in 0..sides.len() {
            let side = (round + turn) % sides.len();
            let marks = time_each_way(sides, side, &client).await?;
            ours.note(&format!("{:?}: {marks:.1?}", sides[side].role));
            for (way, marks) in times[side].iter_mut().zip(marks) {
                way.push(marks);
            }
        }
    }

    let heading = STEPS.map(|step| format!("{step:>9}")).concat();
    println!("{:20}{heading}{:>16}{:>9}{:>9}", "seconds until", "range", "ratio", "target");
    let native_seconds = median_answer(&native);
    print_row("Spark's own mode", &native, native_seconds, None);
    let mut met = true;
    for ((way, target), marks) in WAYS.into_iter().zip(&times[0]) {
        print_row(way, marks, native_seconds, target);
        met &= target.is_none_or(|target| median_answer(marks) / native_seconds <= target);
    }
    // Each side is held against the next, so that one thing differs at a time.
    let peers =
        [("without authentication", MOST_FOR_AUTHENTICATION), ("for the last release, both open", NO_SLOWER)];
    for (pair, (peer, most)) in times.windows(2).zip(peers) {
        for (at, (way, _)) in WAYS.into_iter().enumerate() {
            met &= compare(way, [median_answer(&pair[0][at]), median_answer(&pair[1][at])], peer, most);
        }
    }
    Ok(met)
}

/// In the order of [`WAYS`].
async fn time_each_way(sides: &[Side<'_>], side: usize, client: &Driver) -> Result<[Marks; WAYS.len()]> {
    let Side { namespace, cluster, .. } = sides[side];
    rest(sides, side, 0).await?;
    let from_zero = namespace.time_job(cluster, SMALL, json!({})).await?;
    rest(sides, side, 1).await?;
    let with_worker = namespace.time_job(cluster, SMALL, json!({})).await?;
    rest(sides, side, 0).await?;
    let address = namespace.secret(&format!("{cluster}-client")).await?.remove("SPARK_REMOTE");
    let address = address.unwrap_or(format!("sc://{cluster}-connect.{}.svc:15002", namespace.name));
    let asleep = time_call(client, &address).await?;
    let awake = time_call(client, &address).await?;
    Ok([from_zero, with_worker, asleep, awake])
}

async fn time_call(client: &Driver, address: &str) -> Result<Marks> {
    let submitted = timed::now();
    let session = format!("spark = SparkSession.builder.remote({address:?}).create()");
    let code = format!("{session}\nspark.version\ncontext = time.time(){SMALL}\n[context, time.time()]");
    let [context, answer]: [f64; 2] = client.eval(&code).await?;
    client.disconnect().await?;
    Ok([0.0, context - submitted, answer - submitted])
}

fn median_answer(runs: &[Marks]) -> f64 {
    median(runs.iter().map(|[.., answer]| *answer).collect())
}

fn print_row(way: &str, runs: &[Marks], native_seconds: f64, target: Option<f64>) {
    let steps =
        [0, 1, 2].map(|step| format!("{:9.1}", median(runs.iter().map(|marks| marks[step]).collect())));
    let answers = || runs.iter().map(|[.., answer]| *answer);
    let range = format!("{:.1} to {:.1}", answers().fold(f64::MAX, f64::min), answers().fold(0.0, f64::max));
    let ratio = median_answer(runs) / native_seconds;
    let target = target.map(|target| target.to_string()).unwrap_or_default();
    println!("{way:20}{}{range:>16}{ratio:9.3}{target:>9}", steps.concat());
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

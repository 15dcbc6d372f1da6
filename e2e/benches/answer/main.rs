//! From submitting to the answer. `$ANSWER_PARTS` picks among `small` and `long`.

mod native;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::released::{NO_SLOWER, side_by_side};
use tidepool_e2e::timed::{self, Marks, STEPS};
use tidepool_e2e::{Driver, Namespace, wait};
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

#[tokio::main]
async fn main() -> Result<()> {
    let parts = std::env::var("ANSWER_PARTS").unwrap_or("small long".into());
    let met = side_by_side("answer", async |namespace, release| {
        let mut cluster = timed::cluster(1)?;
        let template = cluster["spec"]["workerGroups"][0]["podTemplate"].clone();
        cluster["spec"]["connect"] = json!({"enabled": true, "idleTimeout": "15s", "podTemplate": template});
        let sides: Vec<_> = [namespace].into_iter().chain(release).collect();
        for side in &sides {
            side.apply(&cluster).await?;
        }
        for side in &sides {
            side.class_data(CLUSTER, "job").await?;
        }
        let met = !parts.contains("small") || small(&sides).await?;
        Ok((!parts.contains("long") || long(namespace).await?) && met)
    });
    ensure!(met.await?, "a target was missed");
    Ok(())
}

/// Waits until one side has this many workers, any other has none, and nothing else is starting or ending.
async fn rest(sides: &[&Namespace], side: usize, workers: usize) -> Result<()> {
    for (at, namespace) in sides.iter().enumerate() {
        let others = async || {
            let server = namespace.pods("tidepool.dev/role=connect").await?;
            Ok(server.is_empty() && namespace.pods("spark-role=executor").await?.is_empty())
        };
        wait::until("other jobs' pods to go", 120, others).await?;
        namespace.reset(CLUSTER, if at == side { workers } else { 0 }).await?;
    }
    tokio::time::sleep(Duration::from_secs(3)).await;
    ensure!(sides[side].workers(CLUSTER).await?.len() == workers, "there are not {workers} workers");
    Ok(())
}

/// `sides` is our namespace, and the last release's if it is measured too.
async fn small(sides: &[&Namespace]) -> Result<bool> {
    native::allow(sides[0]).await?;
    let mut clients = Vec::new();
    for side in sides {
        let client = Driver::start_client(side).await?;
        client.eval::<()>("os.environ.pop('SPARK_REMOTE')\nimport pyspark.sql.connect.session").await?;
        clients.push(client);
    }
    let mut native = Vec::new();
    let mut times = vec![<[Vec<Marks>; WAYS.len()]>::default(); sides.len()];
    for round in 0..ROUNDS {
        rest(sides, 0, 0).await?;
        native.push(native::time_job(sides[0], SMALL).await?);
        for turn in 0..sides.len() {
            let side = (round + turn) % sides.len();
            let marks = time_each_way(sides, side, &clients[side]).await?;
            sides[side].note(&format!("{marks:.1?}"));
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
    if let [ours, released] = &times[..] {
        for (((way, _), ours), released) in WAYS.into_iter().zip(ours).zip(released) {
            met &= compare(
                way,
                [median_answer(ours), median_answer(released)],
                "for the last release",
                NO_SLOWER,
            );
        }
    }
    Ok(met)
}

/// In the order of [`WAYS`].
async fn time_each_way(sides: &[&Namespace], side: usize, client: &Driver) -> Result<[Marks; WAYS.len()]> {
    rest(sides, side, 0).await?;
    let from_zero = sides[side].time_job(CLUSTER, SMALL, json!({})).await?;
    rest(sides, side, 1).await?;
    let with_worker = sides[side].time_job(CLUSTER, SMALL, json!({})).await?;
    rest(sides, side, 0).await?;
    let asleep = time_call(client).await?;
    let awake = time_call(client).await?;
    Ok([from_zero, with_worker, asleep, awake])
}

async fn time_call(client: &Driver) -> Result<Marks> {
    let submitted = timed::now();
    let session = format!("spark = SparkSession.builder.remote('sc://{CLUSTER}-connect:15002').create()");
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

async fn long(namespace: &Namespace) -> Result<bool> {
    let off = json!({"classData": false, "lateJit": false, "firstExecutor": false, "backlog": false, "schedule": false});
    let plain = json!({"metadata": {"name": "plain"}, "spec": {"speedUps": off}});
    namespace.apply(merged(timed::cluster(1)?, plain)).await?;
    namespace.cluster_is("plain", "Ready").await?;
    let mut times = [Vec::new(), Vec::new()];
    for pair in 0..LONG_PAIRS {
        for side in [pair % 2, 1 - pair % 2] {
            rest(&[namespace], 0, 0).await?;
            namespace.reset("plain", 0).await?;
            times[side].push(namespace.time_job([CLUSTER, "plain"][side], LONG, json!({})).await?[2]);
        }
    }
    println!("seconds with the speed-ups and without: {times:.1?}");
    Ok(compare("a long job's seconds", times.map(median), "with every speed-up off", 1.0))
}

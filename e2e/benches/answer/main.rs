//! From submitting to the answer. `$ANSWER_PARTS` picks among `small` and `long`.

mod native;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::timed::{self, Marks, STEPS};
use tidepool_e2e::{Chart, Driver, Namespace, wait};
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
/// Each way to run the small job, and the most of the first's time that it may take.
const WAYS: [(&str, Option<f64>); 5] = [
    ("Spark's own mode", None),
    ("from zero workers", Some(0.75)),
    ("with a free worker", Some(0.65)),
    ("Connect, asleep", None),
    ("Connect, awake", Some(0.1)),
];

#[tokio::main]
async fn main() -> Result<()> {
    let parts = std::env::var("ANSWER_PARTS").unwrap_or("small long".into());
    Chart::install(json!({})).await?;
    let met = Namespace::scope("answer", async |namespace| {
        let mut cluster = timed::cluster(1)?;
        let template = cluster["spec"]["workerGroups"][0]["podTemplate"].clone();
        cluster["spec"]["connect"] = json!({"enabled": true, "idleTimeout": "15s", "podTemplate": template});
        namespace.apply(cluster).await?;
        namespace.class_data(CLUSTER, "job").await?;
        let met = !parts.contains("small") || small(namespace).await?;
        Ok((!parts.contains("long") || long(namespace).await?) && met)
    });
    ensure!(met.await?, "a target was missed");
    Ok(())
}

/// Waits until there are this many workers, and nothing else that is starting or ending.
async fn rest(namespace: &Namespace, workers: usize) -> Result<()> {
    let others = async || {
        let server = namespace.pods("tidepool.dev/role=connect").await?;
        Ok(server.is_empty() && namespace.pods("spark-role=executor").await?.is_empty())
    };
    wait::until("other jobs' pods to go", 120, others).await?;
    namespace.reset(CLUSTER, workers).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    ensure!(namespace.workers(CLUSTER).await?.len() == workers, "there are not {workers} workers");
    Ok(())
}

async fn small(namespace: &Namespace) -> Result<bool> {
    native::allow(namespace).await?;
    let client = Driver::start_client(namespace).await?;
    let session = format!("spark = SparkSession.builder.remote('sc://{CLUSTER}-connect:15002').create()");
    client.eval::<()>("os.environ.pop('SPARK_REMOTE')\nimport pyspark.sql.connect.session").await?;
    let call = async || {
        let submitted = timed::now();
        let code = format!("{session}\nspark.version\ncontext = time.time(){SMALL}\n[context, time.time()]");
        let [context, answer]: [f64; 2] = client.eval(&code).await?;
        client.disconnect().await?;
        anyhow::Ok([0.0, context - submitted, answer - submitted])
    };
    let mut all: [Vec<Marks>; 5] = Default::default();
    for _ in 0..ROUNDS {
        rest(namespace, 0).await?;
        all[0].push(native::time_job(namespace, SMALL).await?);
        for workers in [0, 1] {
            rest(namespace, workers).await?;
            all[1 + workers].push(namespace.time_job(CLUSTER, SMALL, json!({})).await?);
        }
        rest(namespace, 0).await?;
        all[3].push(call().await?);
        all[4].push(call().await?);
        namespace.note(&format!("{:.1?}", all.each_ref().map(|way| way[way.len() - 1])));
    }
    let medians = all.map(|way| [0, 1, 2].map(|step| median(way.iter().map(|marks| marks[step]).collect())));
    println!(
        "{:20}{}{:>9}{:>9}",
        "seconds until",
        STEPS.map(|step| format!("{step:>9}")).concat(),
        "ratio",
        "target"
    );
    let mut met = true;
    for ((way, target), marks) in WAYS.into_iter().zip(medians) {
        let (ratio, most) = (marks[2] / medians[0][2], target.map(|it| it.to_string()).unwrap_or_default());
        println!("{way:20}{}{ratio:9.3}{most:>9}", marks.map(|mark| format!("{mark:9.1}")).concat());
        met &= target.is_none_or(|target| ratio <= target);
    }
    Ok(met)
}

async fn long(namespace: &Namespace) -> Result<bool> {
    let off = json!({"classData": false, "lateJit": false, "firstExecutor": false, "backlog": false, "schedule": false});
    let plain = json!({"metadata": {"name": "plain"}, "spec": {"speedUps": off}});
    namespace.apply(merged(timed::cluster(1)?, plain)).await?;
    namespace.cluster_is("plain", "Ready").await?;
    let mut times = [Vec::new(), Vec::new()];
    for pair in 0..LONG_PAIRS {
        for side in [pair % 2, 1 - pair % 2] {
            rest(namespace, 0).await?;
            namespace.reset("plain", 0).await?;
            times[side].push(namespace.time_job([CLUSTER, "plain"][side], LONG, json!({})).await?[2]);
        }
    }
    println!("seconds with the speed-ups and without: {times:.1?}");
    Ok(compare("a long job's seconds", times.map(median), "with every speed-up off", 1.0))
}

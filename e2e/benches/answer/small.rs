//! The small job in each way, with keys and without, and perhaps beside the last release.

use anyhow::Result;
use serde_json::json;
use tidepool_e2e::figures::compare;
use tidepool_e2e::released::NO_SLOWER;
use tidepool_e2e::timed::{self, Marks};
use tidepool_e2e::{Driver, native};

use crate::table::{median_answer, print_heading, print_row};
use crate::{SMALL, Side, rest};

const ROUNDS: usize = 5;
/// Each way to run the small job, and the most that it may take of the time of Spark's own mode.
const WAYS: [(&str, Option<f64>); 4] = [
    ("from zero workers", Some(0.5)),
    ("with a free worker", Some(0.65)),
    ("Connect, asleep", None),
    ("Connect, awake", Some(0.1)),
];

/// Authentication may cost this much of the time.
const MOST_FOR_AUTHENTICATION: f64 = 1.05;

/// `sides` are in the order of their roles.
pub async fn run(sides: &[Side<'_>]) -> Result<bool> {
    let ours = sides[0].namespace;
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

    print_heading();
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

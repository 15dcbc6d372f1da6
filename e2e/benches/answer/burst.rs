//! Thirty small jobs at once, as shared jobs and in Spark's own mode.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tidepool_e2e::figures::compare;
use tidepool_e2e::{Namespace, example, native, timed, wait};

use crate::{CLUSTER, SMALL, Side, rest};

const JOBS: usize = 30;
/// With more at once, Spark's own drivers would leave their executors no room on a node of two cores.
const CONCURRENCIES: [usize; 3] = [1, 2, 3];
/// Each is tried on this many jobs, and the best then runs all.
const TRIAL_JOBS: usize = 6;
const MOST: f64 = 0.2;

pub async fn run(sides: &[Side<'_>]) -> Result<bool> {
    let namespace = sides[0].namespace;
    // The client is installed, and the server is awake, as they are after any shared job.
    namespace.time_job(CLUSTER, SMALL, json!({"session": "Shared"})).await?;
    let ours = time_shared(namespace).await?;
    namespace.note(&format!("{JOBS} shared jobs took {ours:.1} s"));

    rest(sides, 0, 0).await?;
    let mut best = (f64::MAX, 0);
    for at_once in CONCURRENCIES {
        let seconds = time_native(namespace, TRIAL_JOBS, at_once).await?;
        namespace
            .note(&format!("{TRIAL_JOBS} jobs in Spark's own mode, {at_once} at once, took {seconds:.1} s"));
        if seconds < best.0 {
            best = (seconds, at_once);
        }
    }
    let theirs = time_native(namespace, JOBS, best.1).await?;
    Ok(compare(
        "seconds for thirty jobs",
        [ours, theirs],
        &format!("in Spark's own mode, {} at once", best.1),
        MOST,
    ))
}

/// From one `kubectl apply` of all until each has succeeded.
async fn time_shared(namespace: &Namespace) -> Result<f64> {
    let mut job = example::load("job.yaml")?;
    job[0]["data"] = json!({"primes.py": timed::script(SMALL)});
    job[1]["spec"]["session"] = json!("Shared");
    job[1]["metadata"]["labels"] = json!({"burst": "true"});
    let copy = |number| {
        tidepool_testkit::merged(job[1].clone(), json!({"metadata": {"name": format!("burst-{number}")}}))
    };
    let submitted = timed::now();
    namespace.apply(example::list([job[0].clone()].into_iter().chain((0..JOBS).map(copy)))).await?;
    wait::until("all to succeed", 900, async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let phases = namespace.kubectl(&["get", "tpa", "--selector=burst", "-o=jsonpath={..phase}"]).await?;
        Ok(phases.matches("Succeeded").count() == JOBS)
    })
    .await?;
    Ok(timed::now() - submitted)
}

async fn time_native(namespace: &Namespace, jobs: usize, at_once: usize) -> Result<f64> {
    let start = timed::now();
    let runs = stream::iter(0..jobs).map(|_| native::time_job(namespace, SMALL)).buffer_unordered(at_once);
    runs.try_collect::<Vec<_>>().await?;
    Ok(timed::now() - start)
}

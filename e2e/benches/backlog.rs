//! From a real driver's job of 20 tasks to its 20 workers' pods, beside the first release, whose program is `$BACKLOG_PEER`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::startup::first_moment;
use tidepool_e2e::{Driver, LocalOperator, Namespace, SPARK_4, install_crds, paths, timed};

const CLUSTER: &str = "quickstart";
const WORKERS: usize = 20;
const ROUNDS: u32 = 9;

#[tokio::main]
async fn main() -> Result<()> {
    install_crds().await?;
    let mut sides = Vec::new();
    for program in [paths::tidepool(), PathBuf::from(std::env::var("BACKLOG_PEER")?)] {
        let namespace = Namespace::create("backlog").await?;
        let own = ["--watch-namespace", &namespace.name, "--lease-name", &namespace.name];
        let operator = LocalOperator::spawn(&program, &own)?;
        let mut cluster = timed::cluster(WORKERS as u32)?;
        // Two cores cannot start twenty JVMs, so no scheduler takes the pods.
        let containers =
            json!([{"name": "spark", "resources": {"requests": {"cpu": "1m", "memory": "1Mi"}}}]);
        cluster["spec"]["workerGroups"][0]["podTemplate"]["spec"] =
            json!({"schedulerName": "none", "containers": containers});
        namespace.apply(cluster).await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        let driver = Driver::start(&namespace, "driver", CLUSTER, SPARK_4).await?;
        sides.push((namespace, driver, operator));
    }
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for ((namespace, driver, _), times) in sides.iter().zip(&mut times) {
            driver.connect(json!({})).await?;
            // Each round meets the operator at another point of its period.
            tokio::time::sleep(Duration::from_secs(2) + Duration::from_secs(1) * round / ROUNDS).await;
            let start = Instant::now();
            driver.hold("job", WORKERS).await?;
            let all = first_moment(async || Ok(namespace.workers(CLUSTER).await?.len() == WORKERS)).await?;
            times.push((all - start).as_secs_f64());
            driver.disconnect().await?;
            namespace.reset(CLUSTER, 0).await?;
        }
    }
    println!("seconds, ours and the first release's: {times:.2?}");
    ensure!(
        compare("seconds to all pods", times.map(median), "for the first release", 0.5),
        "the target was missed"
    );
    Ok(())
}

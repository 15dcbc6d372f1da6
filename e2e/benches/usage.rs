//! `tidepool usage` over 30 days, of 10,000 runs and of 100,000. The image must hold a release build.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::command::{cluster_tool, output};
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::{Chart, Namespace, example, paths, wait};

const SHEETS: usize = 30 * 144;

/// Each run has a name of its own, and holds a driver's core and three of a worker's for a minute.
fn write(namespace: &Namespace, runs: usize) -> Result<()> {
    let (folder, last) = (namespace.volume()?.join("v1/usage"), jiff::Timestamp::now().as_second() / 600 - 2);
    for sheet in 0..SHEETS {
        let (start, own) = ((last - sheet as i64) * 600, || (sheet..runs).step_by(SHEETS));
        let line = |run, role, cores: f64| {
            let (application, user) = (format!("run-{run}"), format!("user-{}", run % 20));
            let account = json!({"role": role, "state": "Held", "queue": "q", "application": application, "user": user, "labels": {"team": "a"}});
            json!([account, [60.0 * cores, 6e10 * cores, 0.0]])
        };
        let lines: Vec<_> =
            own().flat_map(|run: usize| [line(run, "driver", 1.0), line(run, "worker", 3.0)]).collect();
        let burst = |run| json!({"application": format!("app-{run}"), "start": start, "cores": 3, "coreSeconds": 180});
        let bursts: Vec<_> = own().map(burst).collect();
        let sheet = json!({"start": start, "end": start + 600, "observedSeconds": 600, "lines": lines, "bursts": bursts});
        std::fs::write(folder.join(format!("{start}.json")), sheet.to_string())?;
    }
    Ok(())
}

/// Its seconds, and the peak MiB of the command and of the gateway.
async fn measure(namespace: &Namespace, by: &str, runs: usize) -> Result<[f64; 3]> {
    let (peak, mut times, mut peaks) = (tempfile::NamedTempFile::new()?, Vec::new(), Vec::new());
    for _ in 0..7 {
        let (mut command, start) = (cluster_tool("/usr/bin/time")?, Instant::now());
        command.args(["-f", "%M", "-o"]).args([peak.path(), &paths::tidepool()]);
        let report =
            output(command.args(["usage", "--since=31d", "--by", by, "-o=json", "-n", &namespace.name]), "")
                .await?;
        times.push(start.elapsed().as_secs_f64());
        peaks.push(std::fs::read_to_string(&peak)?.trim().parse::<f64>()? / 1024.0);
        let report: Value = serde_json::from_str(&report)?;
        let held = report["rows"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|row| row["coreSeconds"]["held"].as_f64());
        ensure!(held.sum::<f64>() == runs as f64 * 240.0, "the sum is wrong");
    }
    Ok([median(times), median(peaks), namespace.usage("etl-gateway-0", "gateway").await?[0]])
}

#[tokio::main]
async fn main() -> Result<()> {
    Chart::install(json!({})).await?;
    let met = Namespace::scope("usage", async |namespace| {
        let mut cluster = example::small_cluster("history/cluster.yaml")?;
        cluster["spec"]["history"]["retention"] = json!("800h");
        namespace.provide_volume().await?;
        namespace.apply(cluster).await?;
        namespace.cluster_is("etl", "History").await?;
        namespace.cluster_is("etl", "Ready").await?;
        // The gateway makes the folder, which it must be able to write to.
        wait::value("its first sheet", 60, async || namespace.tidepool("usage").await.map(Some)).await?;
        let mut figures = Vec::new();
        for runs in [10_000, 100_000] {
            write(namespace, runs)?;
            figures.push(measure(namespace, "user", runs).await?);
        }
        println!(
            "with a row for each of 100,000 runs: {:.2?}",
            measure(namespace, "application", 100_000).await?
        );
        let each = [("seconds", 12.0), ("the command's peak MiB", 1.25), ("the gateway's peak MiB", 1.25)];
        Ok(each.into_iter().enumerate().fold(true, |met, (at, (what, most))| {
            met & compare(
                &format!("{what} with 100,000 runs"),
                [figures[1][at], figures[0][at]],
                "with 10,000",
                most,
            )
        }))
    });
    ensure!(met.await?, "a target was missed");
    Ok(())
}

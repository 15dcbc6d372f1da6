//! Kills, a volume that is full, and an archive that is away.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use tidepool_e2e::command::run;
use tidepool_e2e::sandbox::State;
use tidepool_e2e::{Namespace, wait};

use super::{CLUSTER, says, with_volume};
use crate::faults::kill;

/// The driver and its one task both write numbered lines, at about 1 MB/s, so that a write is often under way.
const COUNTS: &str = "
import itertools, sys, threading, time
from pyspark import SparkContext
def count(_):
    for number in itertools.count():
        sys.stderr.write('COUNT %d %d %s\\n' % (number, time.time(), 'x' * 2000))
        sys.stderr.flush()
        time.sleep(0.002)
context = SparkContext()
context.setLogLevel('OFF')
threading.Thread(target=count, args=[0]).start()
context.range(1, numSlices=1).foreach(count)
";

/// The second of the last numbered line from each of the two, having checked that none is missing or repeated.
async fn counted(namespace: &Namespace) -> Result<Vec<i64>> {
    let logs = namespace.tidepool("logs counts").await?;
    let last = |prefix: &str| {
        let lines =
            logs.lines().filter(|line| line.starts_with(prefix)).filter_map(|line| line.split_once("COUNT "));
        let mut second = None;
        for (expected, (_, line)) in lines.enumerate() {
            let mut words = line.split(' ');
            ensure!(
                words.next() == Some(&expected.to_string()),
                "{prefix} has {line:.30} for line {expected}"
            );
            second = words.next().and_then(|word| word.parse().ok());
        }
        second.with_context(|| format!("there is no line of {prefix}"))
    };
    ["[driver]", "[0 stderr]"].into_iter().map(last).collect()
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_kill_costs_seconds_and_that_of_the_archive_costs_nothing() -> Result<()> {
    with_volume("kills", async |namespace| {
        namespace.submit_script("counts", CLUSTER, COUNTS, json!({})).await?;
        let data = State::current()?.dir().join("volumes").join(&namespace.name).join("v1/data");
        // The store writes a chunk under this name, and then renames it.
        let is_writing = || {
            let folders = |path: std::path::PathBuf| {
                path.read_dir().into_iter().flatten().flatten().map(|it| it.path())
            };
            let streams = folders(data.clone()).flat_map(folders).filter(|it| it.ends_with("0.stderr"));
            streams.flat_map(folders).filter(|file| file.to_string_lossy().contains('#')).count()
        };
        // A kill that leaves such a file behind came in the middle of a write.
        wait::until("the archive to be killed in the middle of a write", 300, async || {
            let pids = crate::faults::processes(&namespace.name, "tidepool.dev/role=gateway").await?;
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(4);
            while std::time::Instant::now() < deadline {
                if is_writing() > 0 {
                    crate::faults::kill_all(pids);
                    namespace.kubectl(&["delete", "pod", "etl-gateway-0"]).await?;
                    break;
                }
                std::thread::yield_now();
            }
            Ok(is_writing() > 0)
        })
        .await?;
        namespace.note("the archive has been killed in the middle of a write");
        let back = Timestamp::now();
        wait::until("the agents to catch up", 120, async || {
            let chunks = run(
                "find",
                &[&data.to_string_lossy(), "-type", "f", "-newermt", &format!("@{}", back.as_second() + 12)],
            )
            .await?;
            Ok(chunks.contains("/0.stderr/") && chunks.contains("/driver/"))
        })
        .await?;

        // Every container, and so the agents too.
        let killed = Timestamp::now().as_second();
        kill(&namespace.name, "tidepool.dev/role in (driver, worker)").await?;
        namespace.ended_application("counts").await?;
        namespace.kubectl(&["delete", "tpa", "counts"]).await?;
        namespace.settled_workers(CLUSTER, 0).await?;
        let lost = Vec::from_iter(counted(namespace).await?.iter().map(|last| killed - last));
        namespace.note(&format!("the driver and the worker have lost {lost:?} s"));
        ensure!(lost.iter().all(|seconds| *seconds <= 10));
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn jobs_run_with_the_archive_full_or_away_and_their_workers_wait_for_it() -> Result<()> {
    with_volume("away", async |namespace| {
        let volume = State::current()?.dir().join("volumes").join(&namespace.name).display().to_string();
        run("mount", &["-t", "tmpfs", "-o", "size=16k,mode=777", "full", &volume]).await?;
        namespace.kubectl(&["delete", "pod", "etl-gateway-0"]).await?;
        says(namespace, "volume is full").await?;
        let application = job_whose_worker_waits(namespace, "full").await?;
        run("mount", &["-o", "remount,size=64m", &volume]).await?;
        is_shipped_before_its_worker_goes(namespace, &application).await?;
        run("umount", &["--lazy", &volume]).await?;

        let selector = |selector| json!({"gateway": {"podTemplate": {"spec": {"nodeSelector": selector}}}});
        namespace.edit_cluster(CLUSTER, selector(json!({"no": "where"}))).await?;
        says(namespace, "GatewayStarting").await?;
        let application = job_whose_worker_waits(namespace, "away").await?;
        namespace.edit_cluster(CLUSTER, selector(json!(null))).await?;
        is_shipped_before_its_worker_goes(namespace, &application).await
    })
    .await
}

/// Runs a job, checks that its worker is fenced and then stays, and returns Spark's ID of the job.
async fn job_whose_worker_waits(namespace: &Namespace, name: &str) -> Result<String> {
    let script = "import sys\nfrom pyspark import SparkContext\n\
                  SparkContext().range(1, numSlices=1).foreach(lambda _: print('LAST WORDS', file=sys.stderr))";
    namespace.submit_script(name, CLUSTER, script, json!({})).await?;
    let (status, _) = namespace.ended_application(name).await?;
    ensure!(status["phase"] == "Succeeded", "{status}");
    let waits = async || {
        let workers = namespace.workers(CLUSTER).await?;
        let mut staying = workers.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        Ok(staying.any(|pod| pod.annotations()["tidepool.dev/state"] == "Draining"))
    };
    wait::until("its worker to be fenced", 90, waits).await?;
    wait::throughout("its worker waits for the archive", 5, waits).await?;
    Ok(status["appId"].as_str().context("it has no ID")?.to_owned())
}

async fn is_shipped_before_its_worker_goes(namespace: &Namespace, application: &str) -> Result<()> {
    namespace.settled_workers(CLUSTER, 0).await?;
    let logs = namespace.tidepool(&format!("logs --app {application} --executor 0")).await?;
    ensure!(logs.contains("LAST WORDS"), "{logs}");
    namespace.note("the worker has shipped its output, and gone");
    Ok(())
}

//! Agents that are killed under a running job, and a failed job's logs where there is no archive.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use rustix::process::Pid;
use serde_json::{Value, json};
use tidepool_e2e::{Chart, Namespace, wait};

use super::{CLUSTER, RAISES, cluster, with_volume};
use crate::faults::{kill_all, processes};

/// The driver and its tasks print numbered lines, of several MB in all, until the driver's pod has the file `stop`.
const COUNTS: &str = "
import itertools, os, sys, time
from pyspark import SparkContext
def count(step):
    for number in range(500 * step, 500 * step + 500):
        sys.stderr.write('COUNT %d %s\\n' % (number, 'x' * 200))
    sys.stderr.flush()
context = SparkContext()
context.setLogLevel('OFF')
for step in itertools.count():
    context.parallelize([step], 1).foreach(count)
    count(step)
    if os.path.exists('stop'):
        break
    time.sleep(0.2)
print('RESULT', 500 * step + 500)
";

/// The processes of one program in the agents' containers of these pods.
async fn agents_processes(namespace: &Namespace, pods: &str, program: &str) -> Result<Vec<Pid>> {
    let is_it = |pid: &Pid| {
        let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", pid.as_raw_nonzero()));
        read("comm").is_ok_and(|name| name.trim() == program)
            && read("cmdline").is_ok_and(|line| line.contains("/usr/local/bin/tidepool"))
    };
    Ok(processes(&namespace.name, pods).await?.into_iter().filter(is_it).collect())
}

/// Waits until the job's driver has printed this line, and returns its pod.
async fn has_counted(namespace: &Namespace, job: &str, line: u32) -> Result<String> {
    wait::value(&format!("{job} to count to {line}"), 180, async || {
        let status = namespace.application(job).await?["status"].take();
        let pod = status["driverPod"].as_str().context("it has no driver")?;
        let last = namespace.kubectl(&["logs", pod, "--tail=1"]).await?;
        let counted = last.split(' ').nth(1).and_then(|word| word.parse::<u32>().ok());
        Ok((last.starts_with("COUNT") && counted >= Some(line)).then(|| pod.to_owned()))
    })
    .await
}

async fn finish(namespace: &Namespace, job: &str, pod: &str) -> Result<()> {
    // `kubectl exec` may be cut off by what it does.
    namespace.exec(pod, &["touch", "/var/lib/spark/work/stop"]).await.ok();
    let (status, _) = namespace.ended_application(job).await?;
    ensure!(status["phase"] == "Succeeded", "{status}");
    Ok(())
}

/// Checks that `tidepool logs` has every line of the driver and of the executor once.
async fn has_every_line(namespace: &Namespace, job: &str) -> Result<()> {
    let logs = namespace.tidepool(&format!("logs {job}")).await?;
    let result = logs.lines().find_map(|line| line.strip_prefix("[driver] RESULT "));
    let total: u32 = result.context("the driver's last line is missing")?.parse()?;
    for prefix in ["[driver] ", "[0 stderr] "] {
        let lines = logs.lines().filter(|line| line.starts_with(prefix));
        let numbers = lines.filter_map(|line| line.split_once("COUNT ")?.1.split(' ').next()?.parse().ok());
        let numbers: Vec<u32> = numbers.collect();
        ensure!(numbers.iter().copied().eq(0..total), "{prefix}has {} lines of {total}", numbers.len());
    }
    namespace.note(&format!("{job} has all of its {total} lines, from the driver and from the executor"));
    Ok(())
}

async fn archived_status(namespace: &Namespace, job: &str) -> Result<Value> {
    namespace.kubectl(&["delete", "tpa", job]).await?;
    wait::value("the archive to have the outcome", 30, async || {
        let report: Value =
            serde_json::from_str(&namespace.tidepool(&format!("status {job} -o json")).await?)?;
        ensure!(report["outcome"] == "Succeeded", "{report}");
        Ok(Some(report))
    })
    .await
}

async fn killed_agents_go_on(namespace: &Namespace) -> Result<()> {
    namespace.submit_script("revived", CLUSTER, COUNTS, json!({})).await?;
    let pod = has_counted(namespace, "revived", 10_000).await?;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "etl-gateway-0"}});
    let path = format!("/api/v1/namespaces/{}/pods/etl-gateway-0/eviction", namespace.name);
    let words = ["create", "--raw", &path, "--filename=-"];
    let refusal = tidepool_e2e::command::kubectl_with_input(&words, &eviction.to_string()).await.err();
    ensure!(
        refusal.is_some_and(|it| it.to_string().contains("disruption budget")),
        "the gateway was evicted"
    );

    let agents =
        agents_processes(namespace, "tidepool.dev/role in (driver, worker)", "tidepool-agent").await?;
    ensure!(agents.len() >= 2, "there are {} agents", agents.len());
    kill_all(agents);
    has_counted(namespace, "revived", 15_000).await?;
    finish(namespace, "revived", &pod).await?;
    let report = archived_status(namespace, "revived").await?;
    ensure!(report["warnings"] == json!([]), "{report}");
    has_every_line(namespace, "revived").await
}

async fn an_agent_that_stays_dead_is_reported(namespace: &Namespace) -> Result<()> {
    namespace.submit_script("silent", CLUSTER, COUNTS, json!({})).await?;
    let pod = has_counted(namespace, "silent", 2000).await?;
    // The container ends with its first process.
    kill_all(agents_processes(namespace, "tidepool.dev/application=silent", "tidepool-launch").await?);
    wait::until("status to show the dead agent", 30, async || {
        Ok(namespace.tidepool("status").await?.contains(&format!("The agent of {pod} has ended")))
    })
    .await?;
    finish(namespace, "silent", &pod).await?;
    has_every_line(namespace, "silent").await?;

    let report = archived_status(namespace, "silent").await?;
    ensure!(report["warnings"].to_string().contains("the driver's output is incomplete"), "{report}");
    let first = format!("http://{}/", namespace.service_ip("etl-ui").await?);
    let page = crate::pages::fetch("GET", &first).await?.1;
    ensure!(page.matches("Output (incomplete)").count() == 1, "{page}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_killed_agent_loses_no_line_and_one_that_stays_dead_is_reported() -> Result<()> {
    with_volume("agents", async |namespace| {
        killed_agents_go_on(namespace).await?;
        an_agent_that_stays_dead_is_reported(namespace).await?;
        namespace.settled_workers(CLUSTER, 0).await?;

        namespace.kubectl(&["delete", "tpc", CLUSTER]).await?;
        let error = namespace.tidepool("usage").await.err().context("usage did not fail")?;
        ensure!(error.to_string().contains("etl: it has been deleted"), "{error}");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn without_an_archive_a_failed_jobs_worker_stays_until_the_cluster_is_suspended() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("unkept", async |namespace| {
        let mut cluster = cluster(json!({}))?;
        cluster["spec"].as_object_mut().context("no spec")?.remove("history");
        // A driver takes a few seconds to exit, which the default window covers and the tests' usual one does not.
        cluster["spec"]["autoscaler"]["window"] = json!("15s");
        namespace.apply(cluster).await?;
        let settings = json!({"sparkConf": {"spark.task.maxFailures": 1}});
        namespace.submit_script("night", CLUSTER, RAISES, settings).await?;
        namespace.ended_application("night").await?;
        let keeps_logs = async || {
            let workers = namespace.workers(CLUSTER).await?;
            Ok(workers.iter().any(|pod| pod.annotations()["tidepool.dev/state"] == "KeepsLogs"))
        };
        wait::until("a worker to keep the logs", 30, keeps_logs).await?;
        wait::throughout("it stays past the window", 20, keeps_logs).await?;
        ensure!(namespace.tidepool("status").await?.contains("so that its logs can be read"));
        ensure!(namespace.tidepool("logs night").await?.contains("[0 stderr] ValueError"));

        namespace.edit_cluster(CLUSTER, json!({"suspend": true})).await?;
        wait::until("it to go", 60, async || Ok(namespace.workers(CLUSTER).await?.is_empty())).await
    })
    .await
}

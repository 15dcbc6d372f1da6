//! `tidepool submit`, and each way in which an Application ends, on the batch example's cluster.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tidepool_e2e::command::{cluster_tool, output};
use tidepool_e2e::{Namespace, example, paths, wait};
use tokio::process::Command;

const ARGUMENTS: [&str; 7] =
    ["two words", "it's \"so\"", "$(SPARK_USER) $(id) $$ `id`", "a\nb", "--conf", "", "--"];
const WAITS: &str = "
import json, sys, time
from pyspark import SparkContext
from module import triple
print(f'RESULT {json.dumps([SparkContext().range(4, numSlices=1).map(triple).sum(), sys.argv[1:]])}', flush=True)
time.sleep(600)
";
const RAISES: &str = "print('before')\nraise KeyError('no such <row>')";

pub async fn jobs_run_and_end_as_they_should(namespace: &Namespace) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let dir = directory.path();
    std::os::unix::fs::symlink(paths::tidepool(), dir.join("spark-submit"))?;
    for (name, text) in
        [("waits.py", WAITS), ("module.py", "def triple(n): return 3 * n"), ("raises.py", RAISES)]
    {
        std::fs::write(dir.join(name), text)?;
    }
    let build = r#"javac --release 11 -d . "$0" && head -c 100M /dev/urandom >padding &&
        jar -c0f large.jar Count.class padding && jar -cf bare.jar Count.class"#;
    output(
        Command::new("sh")
            .current_dir(dir)
            .args(["-c", build])
            .arg(paths::repo("e2e/tests/spark/Count.java")),
        "",
    )
    .await?;

    let words = ["--ttl", "1s", "--class", "Count", "large.jar", "a", "b"];
    let shown = output(submit(namespace, dir)?.args(words), "").await?;
    ensure!(shown.matches("COUNT 2\n").count() == 1, "{shown}");
    wait::until("its ttl to delete it", 60, async || {
        Ok(!namespace.kubectl(&["get", "tpa,pods", "-o=name"]).await?.contains("/large-"))
    })
    .await?;
    namespace.note("a jar of 100 MB ran from zero workers");
    a_running_job_is_found_by_name_and_cancelled(namespace, dir).await?;
    failures_are_named(namespace, dir).await
}

fn submit(namespace: &Namespace, dir: &Path) -> Result<Command> {
    let mut command = cluster_tool(dir.join("spark-submit"))?;
    command
        .current_dir(dir)
        .args(["--master", &format!("tidepool://{}/etl", namespace.name)])
        .kill_on_drop(true);
    Ok(command)
}

async fn a_running_job_is_found_by_name_and_cancelled(namespace: &Namespace, dir: &Path) -> Result<()> {
    let (log, mut command) = (dir.join("output"), submit(namespace, dir)?);
    command
        .args(["--py-files", "module.py", "waits.py"])
        .args(ARGUMENTS)
        .stdout(std::fs::File::create(&log)?);
    let mut submitter = command.spawn()?;
    let result: Value = wait::value("the job's result", 180, async || {
        Ok(std::fs::read_to_string(&log)?
            .lines()
            .find_map(|line| serde_json::from_str(line.strip_prefix("RESULT ")?).ok()))
    })
    .await?;
    ensure!(result == json!([18, ARGUMENTS]), "{result}");

    let names = namespace.kubectl(&["get", "tpa", "-o=jsonpath={.items[*].metadata.name}"]).await?;
    let name = names.split(' ').find(|name| name.starts_with("waits-")).context("no Application")?;
    for (verb, expected) in [
        ("status", ["Running", "Spark's ID  app-"]),
        ("top", ["driver", "executor"]),
        ("logs", ["[driver] RESULT", "[0 stderr]"]),
        ("profile --threads --output -", ["driver (pid", "executor 0"]),
    ] {
        wait::until(&format!("{verb} to show the job"), 60, async || {
            let shown = namespace.tidepool(&format!("{verb} {name}")).await?;
            ensure!(expected.iter().all(|part| shown.contains(part)), "{shown}");
            Ok(true)
        })
        .await?;
    }

    kill_process(
        submitter.id().and_then(|id| Pid::from_raw(id as i32)).context("it has ended")?,
        Signal::INT,
    )?;
    ensure!(submitter.wait().await?.code() == Some(130), "Ctrl-C gave another exit code");
    wait::until("the driver, its files and its executors to go", 60, async || {
        let left = namespace.kubectl(&["get", "tpa,pods,secrets", "-o=name"]).await?;
        Ok(!left.contains(name) && namespace.master_state("etl").await?["activeapps"] == json!([]))
    })
    .await?;
    namespace.note("a job was found by its name, and cancelled");
    Ok(())
}

async fn failures_are_named(namespace: &Namespace, dir: &Path) -> Result<()> {
    let application = |name: &str, spec: Value| {
        let spec = tidepool_testkit::merged(json!({"cluster": "etl", "main": "report.py"}), spec);
        example::application(name, spec)
    };
    let cases = [
        ("no-cluster", json!({"cluster": "other"}), "ClusterMissing", "\"other\""),
        ("no-files", json!({"files": {"configMap": "other"}}), "ConfigMapMissing", "\"other\""),
        ("bad-zone", json!({"schedule": {"cron": "@daily", "timeZone": "Mars"}}), "InvalidSpec", "timeZone"),
        ("too-large", json!({"sparkConf": {"spark.executor.memory": "64g"}}), "ExecutorTooLarge", "memory"),
        ("no-main", json!({"retries": 5}), "MainNotFound", "\"report.py\""),
    ];
    namespace
        .apply(example::list(cases.iter().map(|(name, spec, ..)| application(name, spec.clone()))))
        .await?;
    for (name, _, reason, words) in cases {
        let status = namespace.application_has(name, "reason", reason).await?;
        ensure!(status["message"].as_str().is_some_and(|message| message.contains(words)), "{status}");
    }

    let ended =
        submit(namespace, dir)?.args(["--retries", "1", "raises.py"]).stdin(Stdio::null()).output().await?;
    let (shown, said) = (String::from_utf8(ended.stdout)?, String::from_utf8(ended.stderr)?);
    ensure!(ended.status.code() == Some(1) && shown.matches("before\n").count() == 2, "{shown}{said}");
    ensure!(
        said.ends_with("(DriverFailed): its driver exited with code 1: KeyError: 'no such <row>'\n"),
        "{said}"
    );

    let name = output(submit(namespace, dir)?.args(["--detach", "--retries", "5", "bare.jar"]), "").await?;
    let status = namespace.application_has(name.trim(), "reason", "NoMainClass").await?;
    ensure!(status["attempt"] == 1 && status["phase"] == "Failed", "{status}");
    let pods = namespace.pods("tidepool.dev/role=driver").await?;
    ensure!(pods.len() == 5, "five drivers should have run, and {} did", pods.len());
    namespace.note("each failure was named");
    Ok(())
}

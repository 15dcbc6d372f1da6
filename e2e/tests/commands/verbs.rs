//! A submitted job's output, and `list`, `cancel` and `rerun`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::{example, wait};

use crate::ours::{CLUSTER, Rig};

const JOB: &str = "import double, pyspark
spark = pyspark.SparkContext()
print('ANSWER', spark.range(5, numSlices=1).map(double.of).sum(), spark.getConf().get('spark.job.from'))";
/// It stands for an image that has settings of its own.
const TEMPLATE: &str = "spec:
  volumes: [{name: conf, configMap: {name: defaults}}]
  containers: [{name: spark, volumeMounts: [{name: conf, mountPath: /opt/spark/conf}]}]";
const ANSWER: &str = "ANSWER 20 image\n";
const WAITS: &str =
    "import os, time; print('FOR', os.environ['TIDEPOOL_SCHEDULED_TIME'], flush=True); time.sleep(600)";

pub async fn follow_a_job(rig: &Rig<'_>) -> Result<()> {
    let first = only_the_jobs_own_output_is_on_standard_output(rig).await?;
    let again = rig.namespace.tidepool(&format!("rerun {first} --detach")).await?;
    rig.namespace.kubectl(&["delete", "tpa", &first, "--cascade=foreground"]).await?;
    let (_, log) = rig.namespace.ended_application(again.trim()).await?;
    ensure!(log.contains(ANSWER), "the rerun lacks the files of the job that has gone:\n{log}");
    let cancelled = a_schedule_runs_for_a_past_time_until_it_is_cancelled(rig).await?;

    let expected = json!([[again.trim(), false], [first, true]]);
    wait::until("the list to have the job that only the archive has", 60, async || {
        let rows = list(rig, "--user ann --phase succeeded").await?;
        ensure!(
            json!(Vec::from_iter(rows.iter().map(|row| [&row["name"], &row["archived"]]))) == expected,
            "{rows:?}"
        );
        Ok(true)
    })
    .await?;
    let failed = list(rig, "--phase Failed,Running --since 10m").await?;
    ensure!(failed.len() == 1 && failed[0]["name"] == cancelled, "{failed:?}");
    ensure!(list(rig, "--since 2d --until 1d").await?.is_empty(), "a run is listed before its time");
    rig.namespace.note(&rig.namespace.tidepool("list").await?);
    Ok(())
}

async fn list(rig: &Rig<'_>, filters: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&rig.namespace.tidepool(&format!("list -o json {filters}")).await?)?)
}

/// Returns the job's name.
async fn only_the_jobs_own_output_is_on_standard_output(rig: &Rig<'_>) -> Result<String> {
    let folder = rig.namespace.volume()?.join("verbs");
    std::fs::create_dir_all(folder.join("modules"))?;
    for (name, text) in
        [("sum.py", JOB), ("modules/double.py", "def of(x): return 2 * x"), ("pod.yaml", TEMPLATE)]
    {
        std::fs::write(folder.join(name), text)?;
    }
    let defaults = "--from-literal=spark-defaults.conf=spark.job.from image";
    rig.namespace.kubectl(&["create", "configmap", "defaults", defaults]).await?;
    let options = "--user ann --pod-template pod.yaml --py-files 'modules/*.py' sum.py";
    let ended = rig.shell(&format!("cd verbs && {} {options}", rig.submit())).await?;
    let (printed, said) = (String::from_utf8(ended.stdout)?, String::from_utf8(ended.stderr)?);
    ensure!(printed == ANSWER && said.contains("INFO SparkContext"), "{printed}\n-----\n{said}");
    Ok(said.split(':').next().context("no name")?.into())
}

/// Returns the run's name.
async fn a_schedule_runs_for_a_past_time_until_it_is_cancelled(rig: &Rig<'_>) -> Result<String> {
    let namespace = rig.namespace;
    namespace.kubectl(&["create", "configmap", "leap", &format!("--from-literal=waits.py={WAITS}")]).await?;
    let spec = json!({
        "cluster": CLUSTER, "main": "waits.py", "files": {"configMap": "leap"}, "retries": 3,
        "schedule": {"cron": "@yearly", "timeZone": "Asia/Tokyo"},
    });
    namespace.apply(example::application("leap", spec)).await?;
    let run = namespace.tidepool("rerun leap --for 2024-02-29 --detach").await?.trim().to_owned();
    wait::until("the run to tell its time", 120, async || {
        Ok(namespace.tidepool(&format!("logs {run}")).await?.contains("FOR 2024-02-29T00:00:00+09:00\n"))
    })
    .await?;
    let said = namespace.tidepool("cancel leap").await?;
    ensure!(said.starts_with(&format!("{run}: Failed")) && said.contains("(Cancelled)"), "{said}");
    let (status, _) = namespace.ended_application(&run).await?;
    let driver = format!("pod/{}", status["driverPod"].as_str().context("no driver")?);
    namespace.kubectl(&["wait", &driver, "--for=jsonpath={.status.phase}=Failed", "--timeout=60s"]).await?;
    ensure!(namespace.application(&run).await?["status"]["attempt"] == 1, "a cancelled run was tried again");
    Ok(run)
}

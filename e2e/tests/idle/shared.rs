//! `session: Shared`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::submit::among_files;
use tidepool_e2e::{Namespace, wait};

use crate::{CLUSTER, with_cluster};

const SESSION: &str = "import os, sys, time\nfrom pyspark.sql import SparkSession\nfrom pyspark.sql.functions import udf\n\
                       spark = SparkSession.builder.appName('any').getOrCreate()\n";
const SQL: &str = "\u{feff}CREATE TEMP VIEW t AS SELECT id FROM range(3);\r\n\
                   SELECT sum(id) AS total, :word AS word, 1e-7BD AS tiny, x'0A' AS bytes, NULL AS nothing, 'a\\tb;' FROM t;\r\n\
                   SELECT * FROM mine;";
const SQL_OUTPUT: &str =
    "total\tword\ttiny\tbytes\tnothing\ta\\tb;\n3\tit's\t0.0000001\t0A\tNULL\ta\\tb;\n\n";

/// `tidepool submit` with these words, among these files.
async fn submit(namespace: &Namespace, files: &[(&str, &str)], words: &str) -> Result<String> {
    let arguments = Vec::from_iter(["--timeout=3m"].into_iter().chain(words.split(' ')));
    among_files(namespace, CLUSTER, files, &arguments).await
}

/// Checks the last line that `tidepool submit` says of a job that must fail, and returns all that it says.
async fn must_fail(namespace: &Namespace, file: (&str, &str), words: &str, why: &str) -> Result<String> {
    let said = submit(namespace, &[file], words)
        .await
        .err()
        .with_context(|| format!("{words} succeeded"))?
        .to_string();
    ensure!(said.lines().last().is_some_and(|last| last.contains(why)), "its outcome lacks {why:?}:\n{said}");
    Ok(said)
}

pub async fn python_and_sql_jobs_run_apart(namespace: &Namespace) -> Result<()> {
    let job = format!(
        "{SESSION}import helper\nspark.range(4).createTempView('mine')\n\
         total = spark.table('mine').select(udf(helper.double, 'long')('id')).groupBy().sum().first()[0]\n\
         has_jvm = any(open(f'/proc/{{p}}/comm').read() == 'java\\n' for p in os.listdir('/proc') if p.isdigit())\n\
         print(total, spark.newSession().conf.get('spark.sql.session.timeZone'), sys.argv[1:], has_jvm)"
    );
    let files = [("job.py", job.as_str()), ("helper.py", "def double(n): return 2 * n")];
    let words = "--shared --py-files=helper.py --conf=spark.sql.session.timeZone=Asia/Tokyo job.py --conf x";
    let printed = submit(namespace, &files, words).await?;
    ensure!(printed == "12 Asia/Tokyo ['--conf', 'x'] False\n", "{printed}");

    let said =
        must_fail(namespace, ("report.sql", SQL), "--shared report.sql word=it's", "report.sql, line 3")
            .await?;
    ensure!(said.contains(SQL_OUTPUT) && said.contains("`mine`"), "{said}");

    let job = format!(
        "{SESSION}assert spark.conf.get('spark.sql.session.timeZone') != 'Asia/Tokyo'\nspark.range(1).rdd"
    );
    must_fail(namespace, ("rdd.py", &job), "--shared rdd.py", "a session of its own").await.map(drop)
}

/// Starts a job whose one task, on the only executor, never ends by itself.
async fn start_endless(namespace: &Namespace, name: &str, spec: Value) -> Result<String> {
    let job = format!(
        "{SESSION}def stay(n):\n    open('/data/{name}', 'a').write('x')\n    time.sleep(3600)\n\
         spark.range(7).cache()\n\
         spark.range(0, 1, 1, 1).select(udf(stay)('id')).write.mode('append').parquet('/data/{name}.parquet')"
    );
    namespace
        .submit_script(name, CLUSTER, &job, tidepool_testkit::merged(json!({"session": "Shared"}), spec))
        .await?;
    let mark = namespace.volume()?.join(name);
    wait::until("its task to start", 180, async || Ok(mark.exists())).await?;
    let status = namespace.application_has(name, "phase", "Running").await?;
    Ok(status["driverPod"].as_str().context("no pod")?.into())
}

/// It needs the only executor's only core, and must not find what an earlier job has cached.
async fn another_job_runs(namespace: &Namespace) -> Result<()> {
    let job = format!("{SESSION}print(spark.range(7).count(), spark.range(7).storageLevel.useMemory)");
    ensure!(submit(namespace, &[("next.py", &job)], "--shared next.py").await? == "7 False\n");
    Ok(())
}

pub async fn cancelling_stops_the_query(namespace: &Namespace) -> Result<()> {
    start_endless(namespace, "cancelled", json!({})).await?;
    namespace.tidepool("cancel cancelled").await?;
    another_job_runs(namespace).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_killed_job_leaves_no_query_and_a_lost_server_fails_the_attempt() -> Result<()> {
    with_cluster(json!({"history": {}}), async |namespace| {
        let pod = start_endless(namespace, "killed", json!({"user": "ann"})).await?;
        wait::until("the job to have its own usage", 90, async || {
            let rows = namespace.tidepool("usage --by user").await?;
            ensure!(rows.lines().any(|row| row.starts_with("ann")), "{rows}");
            Ok(true)
        })
        .await?;
        let kill = "for p in /proc/[0-9]*; do ! grep -q ^python $p/comm || kill -9 ${p#/proc/}; done";
        namespace.kubectl(&["exec", &pod, "--container=spark", "--", "sh", "-c", kill]).await.ok();
        namespace.application_has("killed", "phase", "Failed").await?;
        another_job_runs(namespace).await?;

        start_endless(namespace, "orphan", json!({})).await?;
        namespace.kubectl(&["delete", "pod", "quickstart-connect", "--grace-period=1"]).await?;
        let status = namespace.application_has("orphan", "phase", "Failed").await?;
        namespace.note(&status["message"].to_string());
        let starts = std::fs::read_to_string(namespace.volume()?.join("orphan"))?;
        ensure!(starts == "x", "its write started {} times", starts.len());
        another_job_runs(namespace).await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_job_has_its_own_packages_and_files_and_is_refused_what_it_cannot_have() -> Result<()> {
    with_cluster(json!({"python": {"requirements": ["greeting==1.0"]}}), async |namespace| {
        let job = format!(
            "{SESSION}import greeting\nremote = udf(lambda: __import__('greeting').VERSION + open('note.txt').read())\n\
             print(greeting.VERSION, spark.range(1).select(remote()).first()[0])"
        );
        let files = [("job.py", job.as_str()), ("note.txt", "!"), ("own.txt", "greeting==2.0")];
        for (flag, expected) in [(" --requirements=own.txt", "2.0 2.0!\n"), ("", "1.0 1.0!\n")] {
            let printed = submit(namespace, &files, &format!("--shared --files=note.txt{flag} job.py")).await?;
            ensure!(printed == expected, "{printed}");
        }
        for (code, why) in [
            ("SparkSession.builder.config('spark.executor.memory', '9g').getOrCreate()", "spark.executor.memory is the same"),
            ("SparkSession.builder.enableHiveSupport().getOrCreate()", "spark.sql.catalogImplementation is the same"),
            ("import pyspark\npyspark.SparkContext()", "a session of its own"),
            ("spark.range(1).createGlobalTempView('all')", "global temporary view"),
        ] {
            must_fail(namespace, ("job.py", &format!("{SESSION}{code}")), "--shared job.py", why).await?;
        }
        let cached = format!("{SESSION}frame = spark.range(5)\nprint(frame.storageLevel.useMemory)\nframe.cache().count()");
        let by_name = cached.replace("frame.cache().count()", "frame.createTempView('t')\nspark.sql('/* all */ CACHE TABLE t')");
        for cached in [&cached, &by_name, &cached] {
            ensure!(submit(namespace, &[("cached.py", cached)], "--shared cached.py").await? == "False\n");
        }
        namespace.edit_cluster(CLUSTER, json!({"connect": null})).await?;
        let said = must_fail(namespace, ("report.sql", SQL), "report.sql word=it's", "report.sql, line 3").await?;
        ensure!(said.contains(SQL_OUTPUT), "a driver of its own prints otherwise:\n{said}");
        Ok(())
    })
    .await
}

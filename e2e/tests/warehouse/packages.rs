//! Python packages, from the tests' own index.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::sandbox::NODE_IP;
use tidepool_e2e::{Driver, Namespace, SPARK_3, wait};

use crate::{CLUSTER, cluster, in_namespace, run_example, submit};

/// It spoils its own copy at the end, which no other job must notice.
fn script(version: &str) -> String {
    format!(
        "# /// script\n# dependencies = ['greeting=={version}']\n# ///\n\
         import greeting\nfrom pyspark.sql import SparkSession\n\
         def use(_):\n    import greeting\n    open(greeting.__file__, 'w').write('VERSION = 0')\n    return greeting.VERSION\n\
         spark = SparkSession.builder.getOrCreate()\n\
         spark.range(3).createTempView('numbers')\nassert spark.sql('SELECT sum(id) FROM numbers').first()[0] == 3\n\
         print(f'VERSIONS {{[spark.sparkContext.parallelize([0], 1).map(use).first(), use(0)]}}\\n', end='')\n"
    )
}

fn check_versions(log: &str, version: &str) -> Result<()> {
    ensure!(log.contains(&format!("VERSIONS ['{version}', '{version}']")), "{log}");
    Ok(())
}

/// An Application that names its packages only in its script.
pub async fn run_with_greeting(namespace: &Namespace, name: &str, version: &str) -> Result<()> {
    namespace.submit_script(name, CLUSTER, &script(version), json!({})).await?;
    let (status, log) = namespace.ended_application(name).await?;
    ensure!(status["phase"] == "Succeeded", "{status}\n{log}");
    namespace.note(&format!("{name} has succeeded"));
    check_versions(&log, version)
}

/// The cluster must never have had a worker.
pub async fn fail_before_any_worker(namespace: &Namespace, spec: Value, reason: &str) -> Result<()> {
    let name = format!("bad-{:04x}", fastrand::u16(..));
    namespace.submit_script(&name, CLUSTER, "print()", spec).await?;
    let status = namespace.application_has(&name, "phase", "Failed").await?;
    namespace.note(&status["message"].to_string());
    ensure!(
        status["reason"] == "PackagesFailed" && status["message"].to_string().contains(reason),
        "{status}"
    );
    let events =
        namespace.kubectl(&["get", "events", "--field-selector=reason=SlotGranted", "--output=name"]).await?;
    ensure!(events.is_empty() && namespace.workers(CLUSTER).await?.is_empty(), "a worker was started");
    Ok(())
}

async fn installers(namespace: &Namespace) -> Result<Vec<Option<String>>> {
    let pods = namespace.pods("tidepool.dev/role=packages").await?;
    Ok(pods.iter().filter(|pod| tidepool_e2e::namespace::is_ready(pod)).map(ResourceExt::uid).collect())
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_pandas_udf_runs_as_an_application_and_through_connect() -> Result<()> {
    in_namespace(async |namespace| {
        namespace.apply(cluster(json!({"warehouse": null}))?).await?;
        let conflict = json!({"python": {"requirements": ["pandas==2.3.3", "numpy<1"]}});
        fail_before_any_worker(namespace, conflict, "numpy<1").await?;
        let index = json!({"name": "UV_DEFAULT_INDEX", "value": format!("http://{NODE_IP}:8351/simple")});
        let elsewhere = json!({"driver": {"podTemplate": {"spec": {"containers": [{"name": "spark", "env": [index]}]}}}});
        fail_before_any_worker(namespace, elsewhere, "Connection refused").await?;

        let said = submit(namespace, "fails.py", "raise SystemExit(3)", &[]).await.unwrap_err().to_string();
        ensure!(said.contains("+ pandas==2.3.3"), "submit showed no progress:\n{said}");
        let log = run_example(namespace, "pandas").await?;
        ensure!(log.contains("The squares add up to 328350."), "{log}");
        let before = installers(namespace).await?;
        let notebook = Driver::start_client(namespace, CLUSTER).await?;
        let code = "from pyspark.sql.functions import pandas_udf\n\
                    spark = SparkSession.builder.getOrCreate()\n\
                    spark.range(100).select(pandas_udf(lambda n: n * n, 'long')('id')).groupBy().sum().first()[0]";
        ensure!(notebook.eval::<u32>(code).await? == 328_350);
        ensure!(before.len() == 1 && installers(namespace).await? == before, "they were installed again");

        namespace.edit_cluster(CLUSTER, json!({"python": {"requirements": ["no-such-package"]}})).await?;
        wait::until("the server to go", 180, async || Ok(namespace.pods("tidepool.dev/role=connect").await?.is_empty())).await?;
        let error = notebook.eval::<Value>("import os\nSparkSession.builder.remote(os.environ['SPARK_REMOTE']).create().range(1).count()").await;
        ensure!(format!("{error:?}").contains("no-such-package"), "{error:?}");
        Ok(())
    })
    .await
}

/// On the oldest Spark, and on the path that a pod takes without the launcher.
#[tokio::test]
#[ignore = "needs the sandbox"]
async fn two_jobs_on_one_worker_have_their_own_versions_and_spoil_no_later_one() -> Result<()> {
    in_namespace(async |namespace| {
        let mut cluster = cluster(json!({
            "image": SPARK_3, "warehouse": null, "python": null, "connect": null, "agent": {"enabled": false},
        }))?;
        let group = &mut cluster["spec"]["workerGroups"][0];
        (group["max"], group["cores"], group["memory"]) = (json!(1), json!(2), json!("2Gi"));
        namespace.apply(cluster).await?;
        let mut jobs = Vec::new();
        for version in ["1.0", "2.0"] {
            let spec = json!({"python": {"requirements": [format!("greeting=={version}")]}});
            let job = Driver::submit_with(namespace, &format!("job{}", &version[..1]), CLUSTER, spec).await?;
            job.connect(json!({})).await?;
            jobs.push((job, version));
        }
        for (job, version) in &jobs {
            let found: String =
                job.eval("sc.range(1).map(lambda _: __import__('greeting').VERSION).first()").await?;
            ensure!(found == *version, "the job of {version} has {found}");
        }
        for (job, _) in jobs {
            job.exit().await?;
        }
        let before = installers(namespace).await?;
        for _ in 0..2 {
            check_versions(&submit(namespace, "job.py", &script("1.0"), &[]).await?, "1.0")?;
        }
        ensure!(before.len() == 2 && installers(namespace).await? == before, "they were installed again");
        namespace.kubectl(&["delete", "pods", "--selector=tidepool.dev/role=packages"]).await?;
        run_with_greeting(namespace, "after-a-loss", "2.0").await
    })
    .await
}

//! The batch example, from zero workers to zero, with authentication on and Pod Security at `restricted`.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::command::run;
use tidepool_e2e::{Chart, Namespace, SPARK_3, SPARK_4, example, helm, kubectl, wait};

const SECRET: &str = "5ec2e7-f0r-the-te5t";
const LATE_JIT: &str = " -XX:Tier4InvocationThreshold=50000 ";
const TOTALS: &str = "Totals: [(0, 166666833333), (1, 166666166667), (2, 166666500000)]";

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_job_on_spark_4_goes_from_zero_workers_to_zero_and_needs_the_secret() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("batch", async |namespace| {
        from_zero_to_zero(namespace, SPARK_4, None).await?;
        crate::submit::jobs_run_and_end_as_they_should(namespace).await?;
        the_wrong_secret_is_refused(namespace).await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_job_on_spark_3_does_the_same_with_the_users_secret_under_the_packaged_chart() -> Result<()> {
    let dir = tempfile::tempdir()?;
    helm(&["package", "charts/tidepool", "--destination", &dir.path().to_string_lossy()]).await?;
    let package = std::fs::read_dir(&dir)?.next().context("helm made no package")??.path();
    Chart::install_from(&package, json!({})).await?;
    Namespace::scope("batch", async |namespace| from_zero_to_zero(namespace, SPARK_3, Some(SECRET)).await)
        .await
}

async fn from_zero_to_zero(namespace: &Namespace, image: &str, own_secret: Option<&str>) -> Result<()> {
    kubectl(&["label", "namespace", &namespace.name, "pod-security.kubernetes.io/enforce=restricted"])
        .await?;
    let mut cluster = example::small_cluster("batch/cluster.yaml")?;
    cluster["spec"]["image"] = json!(image);
    if let Some(secret) = own_secret {
        namespace
            .kubectl(&["create", "secret", "generic", "etl-auth", &format!("--from-literal=secret={secret}")])
            .await?;
        cluster["spec"]["authSecretRef"] = json!({"name": "etl-auth", "key": "secret"});
    }
    namespace.apply(cluster).await?;
    namespace.cluster_is("etl", "Ready").await?;
    ensure!(namespace.workers("etl").await?.is_empty(), "there are workers before any job");
    namespace.note("ready at zero workers");

    let mut job = example::load("batch/job.yaml")?;
    job[1]["spec"]["schedule"].take();
    namespace.apply(example::list(job)).await?;
    wait::until("an executor to run, with the later JIT", 180, async || {
        let all = run("ps", &["axeww", "-o", "args"]).await?;
        Ok(all.lines().any(|line| line.contains("CoarseGrainedExecutorBackend") && line.contains(LATE_JIT)))
    })
    .await?;
    the_secret_shows_nowhere(namespace).await?;

    let (status, log) = namespace.ended_application("report").await?;
    ensure!(status["appId"].is_string() && status["attempt"] == 1, "{status}");
    ensure!(status["phase"] == "Succeeded" && log.contains(TOTALS), "the job did not print {TOTALS}");
    ensure!(!log.contains("Lost task"), "the job lost a task");
    namespace.note("the job gave the right answer");
    namespace.settled_workers("etl", 0).await?;
    namespace.note("back at zero workers");
    Ok(())
}

/// Applies the Job that is a driver of the user's own under this name, after an `edit` of its pod, and returns that pod.
async fn own_driver(namespace: &Namespace, name: &str, edit: fn(&mut Value)) -> Result<String> {
    let mut documents = example::load("own-driver/job.yaml")?;
    let job = documents.iter_mut().find(|each| each["kind"] == "Job").context("the example has no Job")?;
    job["metadata"]["name"] = json!(name);
    edit(&mut job["spec"]["template"]["spec"]);
    namespace.apply(example::list(documents)).await?;
    wait::value("the Job's pod", 60, async || {
        Ok(namespace.pods(&format!("job-name={name}")).await?.first().map(ResourceExt::name_any))
    })
    .await
}

async fn the_secret_shows_nowhere(namespace: &Namespace) -> Result<()> {
    let logs =
        |selector| ["logs", "--all-containers", "--ignore-errors", "--tail=-1", "--selector", selector];
    let operator =
        [&logs(tidepool_e2e::operator::OPERATOR_PODS)[..], &["--namespace", Chart::NAMESPACE]].concat();
    let secrets: Vec<_> = namespace.secret("etl-keys").await?.into_values().chain([SECRET.into()]).collect();
    ensure!(secrets.len() > 1, "there are no generated keys");
    for (place, text) in [
        ("a list of arguments", run("ps", &["-eww", "-o", "args"]).await?),
        (
            "an object",
            namespace.kubectl(&["get", "configmaps,pods,statefulsets,tpc,tpa,events", "-o", "json"]).await?,
        ),
        ("Spark's logs", namespace.kubectl(&logs("tidepool.dev/cluster=etl")).await?),
        ("the operator's log", kubectl(&operator).await?),
    ] {
        ensure!(!text.is_empty(), "there was nothing to search in {place}");
        let leak = text.lines().find(|line| secrets.iter().any(|secret| line.contains(secret)));
        ensure!(leak.is_none(), "the secret is in {place}: {leak:?}");
    }
    Ok(())
}

async fn the_wrong_secret_is_refused(namespace: &Namespace) -> Result<()> {
    let with_config_map =
        |pod: &mut Value| pod["volumes"][0] = json!({"name": "client", "configMap": {"name": "etl-client"}});
    let driver = own_driver(namespace, "forgetful", with_config_map).await?;
    ensure!(!namespace.finished_pod(&driver, 120).await?.0, "a driver without credentials has run");
    namespace.kubectl(&["delete", "job", "forgetful"]).await?;
    let told = namespace.tidepool("status etl").await?;
    ensure!(told.contains("ClientWithoutSecret") && told.contains("forgetful-"), "{told}");

    let guessing = |pod: &mut Value| {
        let command =
            ["/opt/spark/bin/spark-submit", "--conf=spark.authenticate.secret=a-guess", "/job/report.py"];
        pod["containers"][0]["command"] = json!(command);
    };
    let driver = own_driver(namespace, "stranger", guessing).await?;
    wait::until("the master to refuse the driver", 120, async || {
        let log = namespace.kubectl(&["logs", &driver]).await?;
        Ok(log.contains("Failed to connect to master") && log.contains("SaslException"))
    })
    .await?;
    let applications = &namespace.master_state("etl").await?["activeapps"];
    ensure!(*applications == json!([]), "the master took {applications}");
    namespace.note("the wrong secret was refused");
    namespace.kubectl(&["delete", "job", "stranger"]).await?;
    let (succeeded, log) =
        namespace.finished_pod(&own_driver(namespace, "friend", |_| ()).await?, 240).await?;
    ensure!(succeeded && log.contains(TOTALS), "a driver with the secret did not print {TOTALS}");
    Ok(())
}

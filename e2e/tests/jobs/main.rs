//! Applications under Airflow, and the ends that take minutes to reach, on real Spark.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::command::{cluster_tool, output};
use tidepool_e2e::{Chart, Namespace, example, paths, wait};

async fn on_a_cluster(name: &str, test: impl AsyncFnOnce(&Namespace) -> Result<()>) -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope(name, async |namespace| {
        namespace.provide_volume().await?;
        std::fs::write(namespace.volume()?.join("rows.txt"), "rows")?;
        namespace.kubectl(&["create", "secret", "generic", "db", "--from-literal=DB_USER=etl"]).await?;
        let spec = json!({"volumeName": namespace.name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
        let container = json!({
            "name": "spark", "envFrom": [{"secretRef": {"name": "db"}}], "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        });
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
        let mut cluster = example::small_cluster("cluster.yaml")?;
        cluster["spec"]["podTemplate"] = json!({"spec": {"containers": [container], "volumes": [volume]}});
        namespace.apply(example::list([claim, cluster])).await?;
        test(namespace).await
    })
    .await
}

async fn until_no_driver_runs(namespace: &Namespace) -> Result<()> {
    let running = [
        "get",
        "pods",
        "--selector=tidepool.dev/role=driver",
        "--field-selector=status.phase=Running",
        "-o=name",
    ];
    wait::until("no driver to run", 120, async || Ok(namespace.kubectl(&running).await?.is_empty())).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn airflow_runs_a_task_with_the_clusters_volume_and_secret_and_fails_and_kills_others() -> Result<()> {
    on_a_cluster("airflow", async |namespace| {
        let (home, dags) = (tempfile::tempdir()?, paths::repo("e2e/tests/jobs"));
        std::os::unix::fs::symlink(paths::tidepool(), home.path().join("spark-submit"))?;
        let connection = json!({"conn_type": "spark", "host": format!("tidepool://{}/quickstart", namespace.name)});
        let script = r#"PATH=$AIRFLOW_HOME:$0:$PATH; airflow db migrate >&2 && python -B "$AIRFLOW__CORE__DAGS_FOLDER/dag.py" 2>&1"#;
        let mut command = cluster_tool("sh")?;
        command.args(["-c", script]).arg(paths::cache().join("airflow/bin")).env("AIRFLOW_HOME", home.path());
        command.env("AIRFLOW_CONN_SPARK_DEFAULT", connection.to_string()).env("AIRFLOW__CORE__DAGS_FOLDER", dags);
        let log = output(command.env("AIRFLOW__CORE__LOAD_EXAMPLES", "false").env("PYTHONDONTWRITEBYTECODE", "1"), "").await?;
        namespace.note("Airflow has killed its last task");

        let states: Value = serde_json::from_str(log.lines().find_map(|line| line.strip_prefix("STATES ")).context(log.clone())?)?;
        ensure!(states == json!({"works": "success", "raises": "failed", "hangs": "failed"}), "{states}\n{log}");
        for line in ["SUM 45", "DRIVER READS rows etl", "EXECUTOR READS rows etl", "exited with code 1: ZeroDivisionError", "STARTED hangs", "Sending kill signal"] {
            ensure!(log.contains(line), "Airflow's log lacks {line:?}:\n{log}");
        }
        until_no_driver_runs(namespace).await?;
        namespace.note("its driver has stopped");
        let reasons = namespace.kubectl(&["get", "tpa", "-o=jsonpath={.items[*].status.reason}"]).await?;
        ensure!(reasons == "Cancelled DriverFailed Completed", "{reasons}");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_driver_is_timed_out_killed_for_memory_suspended_evicted_and_scheduled() -> Result<()> {
    on_a_cluster("ends", async |namespace| {
        namespace.kubectl(&["create", "configmap", "job", "--from-file=e2e/tests/jobs/job.py"]).await?;
        let apply = async |name: &str, argument: &str, spec: Value| {
            let resources = json!({"requests": {"cpu": "100m", "memory": "512Mi"}, "limits": {"memory": "700Mi"}});
            let driver = json!({"memory": "512Mi", "podTemplate": {"spec": {"containers": [{"name": "spark", "resources": resources}]}}});
            let base = json!({"cluster": "quickstart", "main": "job.py", "arguments": [argument], "files": {"configMap": "job"}, "driver": driver});
            namespace.apply(example::application(name, tidepool_testkit::merged(base, spec))).await
        };
        apply("often", "works", json!({"schedule": {"cron": "* * * * *"}})).await?;
        apply("slow", "hangs", json!({"timeout": "10s", "retries": 3})).await?;
        apply("large", "swells", json!({})).await?;
        namespace.application_has("slow", "reason", "DeadlineExceeded").await?;
        namespace.application_has("large", "reason", "OOMKilled").await?;

        apply("long", "hangs", json!({"retries": 1})).await?;
        let first = namespace.application_has("long", "phase", "Running").await?["driverPod"].clone();
        apply("long", "works", json!({"retries": 1})).await?;
        wait::until("the edit to be seen", 30, async || Ok(namespace.application("long").await?["status"]["observedGeneration"] == 2)).await?;
        ensure!(namespace.application_has("long", "phase", "Running").await?["driverPod"] == first, "an edit restarted the driver");
        apply("long", "hangs", json!({"retries": 1})).await?;
        namespace.kubectl(&["delete", "pod", first.as_str().context("no pod")?]).await?;
        ensure!(namespace.application_has("long", "phase", "Running").await?["attempt"] == 2, "it was not tried again");
        apply("long", "hangs", json!({"retries": 1, "suspend": true})).await?;
        namespace.application_has("long", "phase", "Suspended").await?;
        namespace.application_has("often", "reason", "Completed").await?;
        // As Argo CD deletes, so that the Application waits for its driver's pod.
        apply("doomed", "hangs", json!({})).await?;
        namespace.application_has("doomed", "phase", "Running").await?;
        namespace.kubectl(&["delete", "tpa", "often", "doomed", "--cascade=foreground", "--timeout=120s"]).await?;
        until_no_driver_runs(namespace).await?;

        apply("long", "works", json!({"retries": 1})).await?;
        let status = namespace.application_has("long", "phase", "Succeeded").await?;
        ensure!(status["attempt"] == 3 && status["failures"] == 1, "{status}");
        apply("long", "works", json!({"retries": 1, "ttl": "1s"})).await?;
        let left = async || namespace.kubectl(&["get", "tpa,pods", "-o=name"]).await;
        wait::until("it to be deleted", 60, async || Ok(!left().await?.contains("/long"))).await
    })
    .await
}

//! Namespaces with rules. Each file in `cases/` opens with its right outcome.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tidepool_e2e::operator::OPERATOR_PODS;
use tidepool_e2e::{Chart, Namespace, SPARK_4, example, kubectl, wait};

/// Applies a case, and returns its one worker.
async fn ready_with_one_worker(namespace: &Namespace, case: &str) -> Result<Value> {
    namespace.kubectl(&["apply", "-f", &format!("e2e/tests/cases/{case}.yaml")]).await?;
    namespace.cluster_is("etl", "Ready").await?;
    Ok(json!(namespace.settled_workers("etl", 1).await?[0]))
}

async fn top_shows_the_workers_heap(namespace: &Namespace) -> Result<()> {
    wait::until("top to show the worker's heap", 60, async || {
        Ok(namespace.watched_jvms("worker").await?.len() == 1)
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_quota_on_limits_and_small_default_limits_let_a_cluster_run() -> Result<()> {
    Chart::install(json!({})).await?;
    let quota = Namespace::scope("quota", async |namespace| ready_with_one_worker(namespace, "quota").await);
    let range =
        Namespace::scope("range", async |namespace| ready_with_one_worker(namespace, "limit-range").await);
    let (_, worker) = tokio::try_join!(quota, range)?;
    let limits = &worker["spec"]["containers"][0]["resources"]["limits"];
    ensure!(*limits == json!({"cpu": "1", "memory": "1792Mi"}), "the worker's limits are {limits}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_user_that_the_image_does_not_know_runs_a_job_with_the_agent_attached() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("uid", async |namespace| {
        ready_with_one_worker(namespace, "assigned-uid").await?;
        top_shows_the_workers_heap(namespace).await?;
        let (succeeded, log) = namespace.finished_pod("driver", 240).await?;
        ensure!(succeeded && log.contains("ANSWER 4950"), "the job gave no right answer:\n{log}");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_platform_that_assigns_users_hardens_pods_and_injects_a_proxy_needs_no_setting() -> Result<()> {
    const POLICIES: &str = "e2e/tests/spark/platform.yaml";
    const USER: i64 = 1000710000;
    kubectl(&["apply", "-f", POLICIES]).await?;
    let user = |pod: &Pod| pod.spec.as_ref()?.security_context.as_ref()?.run_as_user;
    let outcome = Namespace::scope("platform", async |namespace| {
        let probe = [
            "run",
            "probe",
            "--image=a",
            "--labels=app.kubernetes.io/name=tidepool",
            "--dry-run=server",
            "-ojson",
        ];
        wait::until("the policies to be in force", 60, async || {
            let fixed =
                [&probe[..], &[r#"--overrides={"spec": {"securityContext": {"runAsUser": 185}}}"#]].concat();
            let is_refused = namespace
                .kubectl(&fixed)
                .await
                .is_err_and(|it| it.to_string().contains("must be in the ranges"));
            Ok(is_refused && namespace.kubectl(&probe).await?.contains(&USER.to_string()))
        })
        .await?;
        Chart::install(json!({"podLabels": {"platform": "yes"}})).await?;
        let mut system = namespace.clone();
        system.name = Chart::NAMESPACE.into();
        let operator =
            system.pods(&format!("{OPERATOR_PODS},platform")).await?.pop().context("no operator")?;
        ensure!(user(&operator) == Some(USER), "the operator runs as {:?}", user(&operator));

        let mut cluster = example::small_cluster("cluster.yaml")?;
        cluster["spec"]["workerGroups"][0]["min"] = json!(1);
        cluster["spec"]["workerGroups"][0]["max"] = json!(1);
        namespace.apply(cluster).await?;
        namespace.run_job("quickstart", SPARK_4).await?;
        top_shows_the_workers_heap(namespace).await?;
        let worker = namespace.settled_workers("quickstart", 1).await?.remove(0);
        let containers = &json!(worker)["spec"]["containers"];
        let is_hardened = containers[1]["securityContext"]["readOnlyRootFilesystem"] == true;
        ensure!(
            user(&worker) == Some(USER) && containers[0]["name"] == "proxy" && is_hardened,
            "{containers}"
        );
        Ok(())
    })
    .await;
    kubectl(&["delete", "-f", POLICIES]).await?;
    outcome
}

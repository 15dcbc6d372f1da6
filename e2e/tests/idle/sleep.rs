//! `master.sleepAfter`.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use tidepool_e2e::{Driver, Namespace, SPARK_4, wait};

use crate::{CLUSTER, with_cluster};

pub async fn until_only_the_gateway_is_left(namespace: &Namespace) -> Result<()> {
    let gateway = wait::value("the Cluster to have only its gateway", 180, async || {
        let mut pods =
            namespace.pods(&format!("tidepool.dev/cluster={CLUSTER},tidepool.dev/role!=driver")).await?;
        let names = Vec::from_iter(pods.iter().map(ResourceExt::name_any));
        ensure!(names == ["quickstart-gateway-0"], "it has {names:?}");
        Ok(pods.pop())
    })
    .await?;
    let ready = namespace.condition(CLUSTER, "Ready").await?;
    ensure!(ready["status"] == "True" && ready["reason"] == "Asleep", "{ready}");
    let containers = &json!(gateway)["spec"]["containers"];
    ensure!(
        containers[0]["resources"]["requests"]["memory"] == "16Mi" && containers[1].is_null(),
        "{containers}"
    );
    let screen = namespace.tidepool("status").await?;
    ensure!(screen.contains("the master sleeps"), "{screen}");
    namespace.note("it sleeps");
    Ok(())
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_call_an_application_and_a_driver_of_ones_own_each_wake_it_and_see_no_error() -> Result<()> {
    with_cluster(json!({"master": {"sleepAfter": "15s"}}), async |namespace| {
        let ready_since = namespace.condition(CLUSTER, "Ready").await?["lastTransitionTime"].take();
        let notebook = Driver::start_client(namespace, CLUSTER).await?;
        let own = Driver::start(namespace, "own", CLUSTER, SPARK_4).await?;

        until_only_the_gateway_is_left(namespace).await?;
        own.connect(json!({})).await?;
        ensure!(own.eval::<u32>("sc.range(10).sum()").await? == 45);
        own.disconnect().await?;
        let log = namespace.kubectl(&["logs", "own"]).await?;
        ensure!(
            log.contains("Waiting for the Cluster's master") && !log.contains("Failed to connect"),
            "{log}"
        );

        until_only_the_gateway_is_left(namespace).await?;
        let submit = "/opt/spark/bin/spark-submit --deploy-mode cluster --class Nothing --driver-memory 512m /no.jar 2>&1 || :";
        let said = namespace.exec("own", &["sh", "-c", submit]).await?;
        ensure!(said.contains("Driver successfully submitted") && !said.contains("Could not connect"), "{said}");

        until_only_the_gateway_is_left(namespace).await?;
        ensure!(notebook.eval::<u32>("SparkSession.builder.getOrCreate().range(10).count()").await? == 10);

        until_only_the_gateway_is_left(namespace).await?;
        namespace.run_job(CLUSTER, SPARK_4).await?;
        let ready = namespace.condition(CLUSTER, "Ready").await?;
        ensure!(ready["lastTransitionTime"] == ready_since, "it was not ready throughout: {ready}");
        Ok(())
    })
    .await
}

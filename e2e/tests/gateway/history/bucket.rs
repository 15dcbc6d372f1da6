//! The archive in a bucket.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::s3::S3;
use tidepool_e2e::{Chart, Namespace, SPARK_3, SPARK_4, wait};
use tidepool_testkit::merged;

use super::{CLUSTER, a_failure_can_be_read_once_all_has_gone, cluster, says};

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_bucket_serves_as_a_volume_does_and_its_faults_are_named() -> Result<()> {
    let s3 = S3::start()?;
    Chart::install(json!({})).await?;
    Namespace::scope("bucket", async |namespace| {
        let history = json!({"url": "s3://kept/spark", "secretRef": {"name": "s3"}});
        namespace.apply(merged(cluster(history.clone())?, json!({"spec": {"image": SPARK_3}}))).await?;
        says(namespace, "make that Secret").await?;
        for (key, words) in
            [("wrong", "refuses its credentials"), ("\u{feff}right\r\n", "bucket does not exist")]
        {
            namespace.apply(s3.secret(key)).await?;
            // Any change to a pod has its kubelet refresh its Secrets.
            let touch = format!("touched={}", key.len());
            namespace.kubectl(&["annotate", "--overwrite", "pod", "etl-gateway-0", &touch]).await?;
            says(namespace, words).await?;
        }
        namespace.run_job(CLUSTER, SPARK_3).await?;
        namespace.kubectl(&["delete", "tpa", "--all"]).await?;

        s3.request("PUT", "kept").await?;
        namespace.cluster_is(CLUSTER, "History").await?;
        namespace.settled_workers(CLUSTER, 0).await?;
        a_failure_can_be_read_once_all_has_gone(namespace).await?;

        let other = json!({"metadata": {"name": "other"}, "spec": {"image": SPARK_4}});
        namespace.apply(merged(cluster(history)?, other)).await?;
        namespace.cluster_is("other", "History").await?;
        let found = namespace.tidepool("status night -o json").await?;
        ensure!(serde_json::from_str::<serde_json::Value>(&found)?["cluster"] == CLUSTER, "{found}");
        let other = format!("http://{}/", namespace.service_ip("other-ui").await?);
        let (status, page) = wait::value("its Service to answer", 30, async || {
            crate::pages::fetch("GET", &other).await.map(Some)
        })
        .await?;
        ensure!(status == 200 && page.contains("Runs") && !page.contains("night"), "{status} {page}");

        namespace.edit_cluster(CLUSTER, json!({"history": {"retention": "1s"}})).await?;
        wait::until("the run and its server to go", 90, async || {
            let left = s3.request("GET", "kept?list-type=2").await?;
            ensure!(left.matches("<Key>").count() == left.matches("/v1/usage/").count(), "there is {left}");
            Ok(namespace.pods("tidepool.dev/role=history").await?.is_empty())
        })
        .await
    })
    .await
}

//! Every kind of pod on the node's own network, all on one node.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use tidepool_e2e::{Chart, Driver, Namespace, SPARK_4, example, wait};
use tidepool_testkit::merged;

use super::{CLUSTER, cluster};

const ANSWERS_AND_STAYS: &str = "import time\nfrom pyspark import SparkContext\n\
    print(f'ANSWER {SparkContext().range(100, numSlices=2).sum()}\\n', end='', flush=True)\ntime.sleep(600)";

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn pods_on_the_host_network_run_jobs_and_their_worker_is_fenced() -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("host-network", async |namespace| {
        let on_host = json!({"podTemplate": {"spec": {"hostNetwork": true}}});
        let group = merged(on_host.clone(), json!({"min": 2, "max": 2}));
        let connect = example::small_cluster("notebook/cluster.yaml")?["spec"]["connect"].take();
        let spec = json!({"spec": {"master": on_host, "connect": merged(connect, on_host.clone())}});
        namespace.apply(merged(cluster(SPARK_4, group)?, spec)).await?;

        wait::until("one worker to serve, and the Cluster to say why the other cannot", 180, async || {
            let (serving, others) = namespace.serving_workers(CLUSTER).await?;
            let status = namespace.cluster(CLUSTER).await?["status"].to_string();
            ensure!(status.contains("free ports"), "{status}");
            Ok(serving.len() == 1 && others.len() == 1)
        })
        .await?;

        namespace.submit_script("sum", CLUSTER, ANSWERS_AND_STAYS, json!({"driver": on_host})).await?;
        wait::until("the job's answer, from its own agent", 180, async || {
            Ok(namespace.tidepool("logs sum").await?.contains("ANSWER 4950"))
        })
        .await?;
        for role in ["master", "worker", "driver", "executor"] {
            wait::until(&format!("top to show one {role}"), 60, async || {
                Ok(namespace.watched_jvms(role).await?.len() == 1)
            })
            .await?;
        }
        namespace.kubectl(&["delete", "tpa", "sum"]).await?;
        namespace.note("a job ran");

        let first = namespace.serving_workers(CLUSTER).await?.0.remove(0);
        namespace.kubectl(&["annotate", "pod", &first.name_any(), "tidepool.dev/drain=true"]).await?;
        wait::until("another worker to take over the drained one's address", 180, async || {
            let (serving, _) = namespace.serving_workers(CLUSTER).await?;
            let has_gone = namespace.workers(CLUSTER).await?.iter().all(|pod| pod.uid() != first.uid());
            Ok(has_gone && serving.len() == 1)
        })
        .await?;
        namespace.note("the worker was replaced");

        let client = Driver::start_client(namespace, CLUSTER).await?;
        let query =
            "SparkSession.builder.getOrCreate().sql('select sum(id) from range(100)').collect()[0][0]";
        let sum: u32 = client.eval(query).await?;
        ensure!(sum == 4950, "Connect gave {sum}");
        Ok(())
    })
    .await
}

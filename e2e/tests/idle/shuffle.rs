//! Shuffle files that move to a shared path.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::driver::impatient;
use tidepool_e2e::{Driver, Namespace, SPARK_3, wait};

use crate::{CLUSTER, with_cluster};

/// Each map task leaves a file of its own, whatever Spark remembers of it.
const SHUFFLE: &str = "
import uuid
def mark(numbers):
    open(f'/data/map-{uuid.uuid4()}', 'w').close()
    return ((n % 2, n) for n in numbers)
sums = sc.range(100, numSlices=2).mapPartitions(mark).reduceByKey(lambda a, b: a + b, 2)";
const READ: &str = "[sorted(sums.collect()), sum(name.startswith('map-') for name in os.listdir('/data'))]";

pub async fn outlives_its_worker_and_not_its_driver(namespace: &Namespace, is_drained: bool) -> Result<()> {
    let job = Driver::submit(namespace, "shuffler", CLUSTER).await?;
    let mut settings = impatient();
    if is_drained {
        settings["spark.dynamicAllocation.executorIdleTimeout"] = json!("1h");
    }
    let id = job.connect(settings).await?;
    let expected = json!([[[0, 2450], [1, 2500]], 2]);
    ensure!(job.eval::<Value>(&format!("{SHUFFLE}\n{READ}")).await? == expected);

    let worker = namespace.workers(CLUSTER).await?.pop().context("no worker")?;
    if is_drained {
        namespace.kubectl(&["annotate", "pod", &worker.name_any(), "tidepool.dev/drain=true"]).await?;
    }
    wait::until("its worker to go", 90, async || {
        Ok(namespace.workers(CLUSTER).await?.iter().all(|other| is_drained && other.uid() != worker.uid()))
    })
    .await?;
    namespace.note("its worker has gone");
    let again: Value = job.eval(READ).await?;
    ensure!(again == expected, "the answer and the number of map tasks are {again}");

    let folder = namespace.volume()?.join(format!("shuffle/{}.{CLUSTER}/{id}", namespace.name));
    ensure!(folder.exists(), "there is no {}", folder.display());
    job.eval::<()>("background.submit(os.kill, os.getppid(), 9)\nNone").await.ok();
    wait::until("its files to go", 120, async || Ok(!folder.exists())).await?;
    namespace.note("its files have gone");
    wait::until("the sweeper to go", 60, async || {
        Ok(namespace.pods("tidepool.dev/role=sweeper").await?.is_empty())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn files_outlive_the_drain_of_the_only_worker() -> Result<()> {
    with_cluster(json!({}), async |namespace| outlives_its_worker_and_not_its_driver(namespace, true).await)
        .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn files_outlive_an_idle_worker_of_the_oldest_spark() -> Result<()> {
    let spec = json!({"image": SPARK_3, "connect": null});
    with_cluster(spec, async |namespace| outlives_its_worker_and_not_its_driver(namespace, false).await).await
}

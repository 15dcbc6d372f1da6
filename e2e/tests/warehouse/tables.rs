//! A data team's week: an ETL that runs twice, a report, and clients that come back after a sleep and after a new Cluster.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::sandbox::SecondNode;
use tidepool_e2e::tpch::{self, Data};
use tidepool_e2e::{Driver, Namespace, SPARK_3, SPARK_4, wait};
use tidepool_testkit::merged;

use crate::postgresql::PostgreSql;
use crate::{
    CLUSTER, clients, cluster, faults, in_namespace, load_orders, metastore_sleeps, run_example, submit,
};

const ORDERS: u64 = 150_000;

/// Its two workers are on different nodes.
fn cluster_for(data: &Data, spec: Value) -> Result<Value> {
    let mut cluster = cluster(merged(json!({"python": null}), spec))?;
    data.mount_in(&mut cluster["spec"]["podTemplate"]);
    let apart = json!({"labelSelector": {"matchLabels": {"tidepool.dev/role": "worker"}}, "topologyKey": "kubernetes.io/hostname"});
    let group = &mut cluster["spec"]["workerGroups"][0];
    (group["min"], group["max"]) = (json!(2), json!(2));
    group["podTemplate"]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    Ok(cluster)
}

async fn load_on_both_nodes(namespace: &Namespace) -> Result<()> {
    let workers = namespace.settled_workers(CLUSTER, 2).await?;
    let nodes: BTreeSet<_> = workers.into_iter().filter_map(|pod| pod.spec?.node_name).collect();
    ensure!(nodes.len() == 2, "the workers are on {nodes:?}");
    let hosts = "tasks = spark.sparkContext._jsc.sc().statusStore().executorList(True)\n\
                 print('WRITERS', sum(tasks.apply(at).completedTasks() > 0 for at in range(tasks.size())))";
    let both = "SparkSession.builder.config(map={'spark.cores.max': 2, 'spark.dynamicAllocation.minExecutors': 2, \
                'spark.scheduler.minRegisteredResourcesRatio': 1})";
    let script = format!("{}{hosts}", tpch::LOAD.replace("SparkSession.builder", both));
    let printed = submit(namespace, "load.py", &script, &[]).await?;
    ensure!(printed.contains("WRITERS 2"), "{printed}");
    Ok(())
}

async fn clients_work_beside_a_writer(namespace: &Namespace) -> Result<()> {
    let writer = Driver::submit(namespace, "writer", CLUSTER).await?;
    writer.connect(json!({})).await?;
    let start = "import threading\ndone = threading.Event()\n\
                 def write():\n    count = 0\n    while not done.wait(2):\n        \
                 spark.range(1).write.mode('append' if count else 'overwrite').saveAsTable('events')\n        count += 1\n    return count\n\
                 writing = background.submit(write)\nNone";
    writer.eval::<()>(start).await?;
    clients::use_the_tables(namespace, ORDERS).await?;
    let [writes, rows]: [u64; 2] =
        writer.eval("done.set()\n[writing.result(), spark.table('events').count()]").await?;
    ensure!(writes > 1 && rows == writes, "{writes} writes left {rows} rows");
    writer.exit().await?;
    namespace.kubectl(&["delete", "tpa", "writer"]).await.map(drop)
}

async fn make_again(namespace: &Namespace, cluster: &Value) -> Result<()> {
    namespace.kubectl(&["delete", "tpc", CLUSTER]).await?;
    let selector = format!("tidepool.dev/cluster={CLUSTER}");
    wait::until("its pods to go", 240, async || {
        Ok(namespace
            .kubectl(&[
                "get",
                "pods,secrets",
                "--selector",
                &format!("{selector},tidepool.dev/role!=driver"),
                "--output=name",
            ])
            .await?
            .is_empty())
    })
    .await?;
    namespace.apply(cluster).await?;
    namespace.cluster_is(CLUSTER, "Gateway").await
}

async fn tables_outlive_everything(namespace: &Namespace, spec: Value) -> Result<()> {
    let data = Data::generate(namespace, "0.1").await?;
    let cluster = cluster_for(&data, spec)?;
    let _second = SecondNode::start().await?;
    namespace.apply(&cluster).await?;
    for _day in 0..2 {
        load_on_both_nodes(namespace).await?;
    }
    let printed = submit(namespace, "queries.sql", tpch::QUERIES, &[]).await?;
    namespace.note(data.check_answers(&printed).await?.trim());

    clients_work_beside_a_writer(namespace).await?;
    metastore_sleeps(namespace).await?;
    clients_work_beside_a_writer(namespace).await?;
    make_again(namespace, &cluster).await?;
    clients_work_beside_a_writer(namespace).await?;
    faults::a_killed_metastore_loses_no_table(namespace).await?;
    namespace.kubectl(&["delete", "tpc", CLUSTER]).await?;
    namespace.kubectl(&["delete", "node", SecondNode::NAME]).await.map(drop)
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn on_the_embedded_database() -> Result<()> {
    in_namespace(async |namespace| tables_outlive_everything(namespace, json!({})).await).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn on_postgresql() -> Result<()> {
    let _database = PostgreSql::start().await?;
    in_namespace(async |namespace| {
        namespace.apply(PostgreSql::secret(PostgreSql::PASSWORD)).await?;
        tables_outlive_everything(namespace, PostgreSql::in_spec()).await
    })
    .await
}

/// The copy is made as `docs/tables.md` says.
#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_catalog_of_spark_3_opens_on_spark_4_and_from_a_backup() -> Result<()> {
    in_namespace(async |namespace| {
        namespace.apply(cluster(json!({"image": SPARK_3, "python": null, "connect": null}))?).await?;
        load_orders(namespace).await?;
        metastore_sleeps(namespace).await?;
        let folder = namespace.folder_of_claim(crate::METASTORE).await?;
        let in_volume = async |script: &str| {
            tidepool_e2e::command::output(
                tokio::process::Command::new("sh").args(["-c", script]).current_dir(&folder),
                "",
            )
            .await
        };
        in_volume("tar -cf backup.tar derby").await?;

        for (image, script) in
            [(SPARK_4, "true"), (SPARK_3, "true"), (SPARK_4, "rm -r derby && tar -xf backup.tar")]
        {
            in_volume(script).await?;
            namespace.edit_cluster(CLUSTER, json!({"image": image})).await?;
            wait::until("the master to take the image", 180, async || {
                Ok(namespace
                    .kubectl(&[
                        "get",
                        "pod",
                        "lake-master-0",
                        "--output=jsonpath={.spec.containers[0].image}",
                    ])
                    .await?
                    == image)
            })
            .await?;
            let log = run_example(namespace, "report").await?;
            ensure!(log.contains("1997\t143\n1998\t142\n"), "on {image}:\n{log}");
            namespace.kubectl(&["delete", "tpa", "report"]).await?;
            metastore_sleeps(namespace).await?;
        }
        Ok(())
    })
    .await
}

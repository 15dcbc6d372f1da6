//! A metastore that is killed, has the wrong password or is down, and storage that cannot be shared.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::{Driver, Namespace, SPARK_4, wait};
use tidepool_testkit::merged;

use crate::postgresql::PostgreSql;
use crate::{CLUSTER, METASTORE, cluster, failure_of, in_namespace, load_orders, warehouse_is};

/// A write that the kill cuts short may fail. One that has returned must be there afterwards.
const WRITE: &str = "
import itertools, threading
committed, done = [], threading.Event()
def write():
    for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
        try:
            spark.range(number + 1).write.saveAsTable(f'killed_{number}')
            committed.append(number)
        except Exception as error:
            print(error)
writing = background.submit(write)
None";

pub async fn a_killed_metastore_loses_no_table(namespace: &Namespace) -> Result<()> {
    let writer = Driver::submit(namespace, "killed", CLUSTER).await?;
    writer.connect(json!({})).await?;
    writer.eval::<()>(WRITE).await?;
    let three_more = async || {
        let before: u64 = writer.eval("len(committed)").await?;
        wait::until("three more tables", 180, async || {
            writer.eval(&format!("len(committed) >= {before} + 3")).await
        })
        .await
    };
    for _ in 0..3 {
        three_more().await?;
        // The command itself may be ended with the container.
        namespace.exec(METASTORE, &["pkill", "-KILL", "java"]).await.ok();
    }
    three_more().await?;
    let committed: Vec<u64> = writer.eval("done.set()\nwriting.result()\ncommitted").await?;
    writer.exit().await?;

    // Spark alone would show it empty tables.
    let unmounted = Driver::start(namespace, "own", CLUSTER, SPARK_4).await?;
    unmounted.connect(json!({})).await?;
    let read = unmounted.eval::<u64>("spark.table('killed_0').count()").await;
    ensure!(format!("{read:?}").contains("must mount that claim at /warehouse"), "{read:?}");
    unmounted.disconnect().await?;

    let reader = Driver::submit(namespace, "reader", CLUSTER).await?;
    reader.connect(json!({})).await?;
    let found: Vec<u64> =
        reader.eval(&format!("[spark.table(f'killed_{{n}}').count() - 1 for n in {committed:?}]")).await?;
    ensure!(found == committed, "{committed:?} were committed, and {found:?} are there");
    let selector = format!("--field-selector=reason=Scheduled,involvedObject.name={METASTORE}");
    let starts = namespace.kubectl(&["get", "events", &selector, "--output=name"]).await?.lines().count();
    ensure!(starts > 3, "the metastore started only {starts} times");
    namespace.note(&format!("after three kills, another job finds all of {committed:?}"));
    reader.exit().await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_wrong_password_and_a_database_that_is_down_are_named_within_a_minute() -> Result<()> {
    let mut database = PostgreSql::start().await?;
    in_namespace(async |namespace| {
        let stays_awake = json!({"python": null, "warehouse": {"metastore": {"idleTimeout": "1h"}}});
        namespace.apply(PostgreSql::secret("wrong")).await?;
        namespace.apply(cluster(merged(PostgreSql::in_spec(), stays_awake))?).await?;
        let message = warehouse_is(namespace, "MetastoreFailed", 60).await?;
        ensure!(message.contains("password authentication failed"), "{message}");
        let outcome = failure_of(namespace, "tables.sql", "SHOW TABLES").await?;
        ensure!(outcome.contains("password authentication failed"), "{outcome}");

        namespace.apply(PostgreSql::secret(PostgreSql::PASSWORD)).await?;
        wait::until("a job to work", 180, async || load_orders(namespace).await.map(|()| true)).await?;
        database.stop().await?;
        let message = warehouse_is(namespace, "MetastoreFailed", 60).await?;
        ensure!(message.contains("refused"), "{message}");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_metastore_elsewhere_is_used_and_is_named_when_it_is_down() -> Result<()> {
    in_namespace(async |namespace| {
        let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
        namespace.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "tables"}, "spec": claim})).await?;
        let options = "-Dhive.async.log.enabled=false -Dhive.metastore.schema.verification=false -Ddatanucleus.schema.autoCreateAll=true \
                       -Dhive.metastore.warehouse.dir=/warehouse";
        let hive = json!({
            "name": "hive", "image": SPARK_4, "workingDir": "/tmp",
            "command": ["sh", "-c", format!("exec java {options} -cp '/opt/spark/jars/*' org.apache.hadoop.hive.metastore.HiveMetaStore")],
            "volumeMounts": [{"name": "tables", "mountPath": "/warehouse"}],
            "readinessProbe": {"tcpSocket": {"port": 9083}, "periodSeconds": 1},
        });
        let spec = json!({"containers": [hive], "volumes": [{"name": "tables", "persistentVolumeClaim": {"claimName": "tables"}}]});
        namespace.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hive"}, "spec": spec})).await?;
        let uri = format!("thrift://{}:9083", namespace.ready_pod("hive").await?);
        let warehouse = json!({"claimName": "tables", "metastore": {"uri": uri}});
        let mut cluster = cluster(json!({"python": null, "connect": null}))?;
        cluster["spec"]["warehouse"] = warehouse;
        namespace.apply(cluster).await?;
        warehouse_is(namespace, "External", 180).await?;
        load_orders(namespace).await?;
        ensure!(namespace.pods("tidepool.dev/role=metastore").await?.is_empty(), "it has a metastore of its own");
        namespace.kubectl(&["delete", "pod", "hive", "--grace-period=1"]).await?;
        warehouse_is(namespace, "MetastoreUnreachable", 60).await.map(drop)
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn storage_that_cannot_be_shared_is_named_before_any_job() -> Result<()> {
    in_namespace(async |namespace| {
        let no_volumes = json!({"storage": {"size": "1Gi", "storageClassName": "none"}});
        namespace.apply(cluster(json!({"python": null, "connect": null, "warehouse": no_volumes}))?).await?;
        let message = warehouse_is(namespace, "NotShared", 90).await?;
        ensure!(message.contains("lake-warehouse") && message.contains("ReadWriteMany"), "{message}");
        namespace.edit_cluster(CLUSTER, json!({"warehouse": {"storage": {"storageClassName": namespace.name}}})).await?;
        namespace.kubectl(&["delete", "pvc", "lake-warehouse", METASTORE]).await?;
        warehouse_is(namespace, "Awake", 180).await?;

        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        namespace.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "one-node"}, "spec": claim})).await?;
        namespace.edit_cluster(CLUSTER, json!({"warehouse": {"storage": null, "claimName": "one-node"}})).await?;
        wait::until("the user's claim to be named", 90, async || {
            let condition = namespace.condition(CLUSTER, "Warehouse").await?;
            Ok(condition["reason"] == "NotShared" && condition["message"].to_string().contains("a second node"))
        })
        .await?;
        // The catalog's claim keeps the class that it has.
        load_orders(namespace).await?;

        let back = json!({"claimName": null, "storage": {"size": "1Gi", "storageClassName": namespace.name}});
        // It then looks as another node's copy of a host path would.
        std::fs::remove_dir_all(namespace.folder_of_claim("lake-warehouse").await?.join(".tidepool"))?;
        namespace.edit_cluster(CLUSTER, json!({"warehouse": back})).await?;
        let message = warehouse_is(namespace, "MetastoreFailed", 60).await?;
        ensure!(message.contains("written to another volume"), "{message}");
        Ok(())
    })
    .await
}

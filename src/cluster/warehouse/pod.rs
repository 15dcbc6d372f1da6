//! The metastore is a bare pod, in which `spark-submit` runs the guard's `Metastore`. So it has the jobs' file systems.

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tidepool_api::cluster::{Database, ValidWarehouse};
use tidepool_api::digest::digest;
use tidepool_api::field::Invalid;
use tidepool_api::names::{self, METASTORE_PORT, METASTORE_SUFFIX};
use tidepool_api::spark_conf::SparkConf;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{Role, WORK_DIR};
use tidepool_common::text::starts_with_any;
use tidepool_wire::key::Purpose;

use crate::cluster::access::CLIENT_CONFIG;
use crate::cluster::desired::BuildContext;
use crate::pods::keys::key_variable;
use crate::pods::{
    Daemon, SparkPod, claimed, config_map_volume, empty_dir, optional, secret_volume, strings,
};

/// `make generate` builds it, and `make lint` fails when it differs from its sources.
pub const JAR: &[u8] = include_bytes!("../../../guard/metastore.jar");
/// Its key in the client ConfigMap.
pub const JAR_KEY: &str = "metastore.jar";
const JAR_DIR: &str = "/etc/tidepool-metastore";
/// Where our image has PostgreSQL's driver, which Spark's lacks.
const JDBC_DIR: &str = "/opt/tidepool/jdbc";
const DATABASE_DIR: &str = "/var/lib/spark/metastore";
const HEAP_MIB: u32 = 512;
/// It makes and deletes tables' folders, for which it needs what the jobs need.
const FROM_CLIENTS: &[&str] = &["spark.hadoop.", "spark.jars", "spark.driver.extraClassPath"];
/// Time to fetch `spark.jars.packages`, or to wait for the lock of one that was cut off.
const START_SECONDS: i32 = 600;

fn settings(cluster: &ValidCluster) -> SparkConf {
    let mut settings = cluster.client_conf.clone();
    settings.retain(|key, _| starts_with_any(key, FROM_CLIENTS));
    let location = cluster.warehouse.as_deref().and_then(ValidWarehouse::location);
    settings.extend(location.map(|location| ("spark.hadoop.hive.metastore.warehouse.dir".into(), location)));
    settings
}

pub fn revision(cluster: &ValidCluster) -> String {
    digest(json!([cluster.own_metastore(), settings(cluster), cluster.job_template, cluster.restart_token]))
}

/// For a driver, and for the metastore itself.
pub fn give_key(context: &BuildContext, pod: &mut SparkPod) {
    if let Some(keys) = context.keys().filter(|_| context.cluster.own_metastore().is_some()) {
        pod.set(key_variable("TIDEPOOL_METASTORE_KEY", context.cluster, keys, Purpose::Metastore));
    }
}

pub fn pod(context: &BuildContext) -> Result<Option<Pod>, Invalid> {
    let cluster = context.cluster;
    let Some(metastore) = cluster.own_metastore() else { return Ok(None) };
    let name = names::child(&cluster.name, METASTORE_SUFFIX);
    let (kind, volume) = match &metastore.database {
        Database::Embedded { .. } => ("embedded", claimed("tidepool-database", name.clone())),
        Database::PostgreSql { secret } => {
            ("postgresql", optional(secret_volume("tidepool-database", secret, &[])))
        }
    };
    let mut conf = strings([
        ("spark.driver.memory", &format!("{HEAP_MIB}m")),
        ("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+ExitOnOutOfMemoryError"),
        ("spark.jars.ivy", &format!("{WORK_DIR}/.ivy")),
    ]);
    conf.extend(settings(cluster));
    let (port, idle) = (METASTORE_PORT.to_string(), metastore.idle_timeout.as_secs().to_string());
    let arguments =
        ["--class", "dev.tidepool.guard.Metastore", "spark-internal", &port, &idle, kind, DATABASE_DIR];
    let mut pod = context.server(
        &name,
        Daemon {
            role: Role::Metastore,
            class: "org.apache.spark.deploy.SparkSubmit",
            arguments: arguments.map(String::from).into(),
            revision: &revision(cluster),
            heap_mib: HEAP_MIB,
            conf,
            ports: &[("thrift", METASTORE_PORT)],
            cpu: "100m",
            memory_mib: HEAP_MIB + 256,
        },
    );
    pod.spec.restart_policy = Some("Never".into());
    pod.await_port(METASTORE_PORT, START_SECONDS);
    give_key(context, &mut pod);
    pod.mount(WORK_DIR, empty_dir("work"));
    pod.mount(DATABASE_DIR, volume);
    let jar =
        config_map_volume("tidepool-metastore", CLIENT_CONFIG.name(&cluster.name), &[(JAR_KEY, JAR_KEY)]);
    pod.mount_read_only(JAR_DIR, jar);
    pod.plan.add_to_class_path(&format!("{JAR_DIR}/{JAR_KEY}"));
    if matches!(metastore.database, Database::PostgreSql { .. }) {
        pod.copy_from_our_image(context.config, "tidepool-jdbc", JDBC_DIR);
        pod.plan.add_to_class_path(&format!("{JDBC_DIR}/postgresql.jar"));
    }
    let template = metastore.template.over(&cluster.job_template.for_helper());
    pod.into_pod(&template, "spec.warehouse.metastore.podTemplate").map(Some)
}

//! The archive's claim and Service, the history server's pod and Service, and what makes a driver log its events.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use tidepool_api::cluster::{Place, ValidHistory};
use tidepool_api::field::Invalid;
use tidepool_api::names::{ARCHIVE_SUFFIX, HISTORY_PORT};
use tidepool_api::spark_conf::SparkConf;
use tidepool_client::pods::Role;
use tidepool_wire::key::Purpose;
use tidepool_wire::ports::ARCHIVE_PORT;

use crate::cluster::children::{self, Built, Child, service_port};
use crate::cluster::desired::BuildContext;
use crate::cluster::gateway;
use crate::pods::gateway::archive_address;
use crate::pods::keys::key_variable;
use crate::pods::{Daemon, KEPT_DIR, strings, variable};
use crate::runtime::child::Kind;

pub const CLAIM: Child = Child { kind: Kind::PersistentVolumeClaim, suffix: ARCHIVE_SUFFIX, build: claim };
/// What a claim is to a volume: the sign that an archive exists, also after its Cluster has gone.
pub const BUCKET_MARKER: Child =
    Child { kind: Kind::ConfigMap, suffix: ARCHIVE_SUFFIX, build: bucket_marker };
const HEAP_MIB: u32 = 1024;

fn claim(context: &BuildContext, child: Child) -> Built {
    let Some(ValidHistory { place: Place::Volume { claim, .. }, .. }) = &context.cluster.history else {
        return Ok(None);
    };
    child.kept(context, children::claim(claim))
}

fn bucket_marker(context: &BuildContext, child: Child) -> Built {
    let Some(ValidHistory { place: Place::Bucket { url, .. }, .. }) = &context.cluster.history else {
        return Ok(None);
    };
    child.kept(context, ConfigMap { data: Some(strings([("url", url)])), ..Default::default() })
}

pub fn service(context: &BuildContext, child: Child) -> Built {
    let (role, port) = if child == super::SERVER_SERVICE {
        (Role::History, HISTORY_PORT)
    } else {
        (Role::Gateway, ARCHIVE_PORT)
    };
    context
        .cluster
        .history
        .as_ref()
        .map_or(Ok(None), |_| gateway::service(context, child, role, service_port("http", port)))
}

/// Defaults for a driver whose settings, `theirs`, name no place of their own for it.
pub fn event_log(context: &BuildContext, theirs: &SparkConf) -> SparkConf {
    if context.cluster.history.is_none() || theirs.contains_key("spark.eventLog.dir") {
        return SparkConf::new();
    }
    strings([
        ("spark.eventLog.enabled", "true"),
        ("spark.eventLog.dir", &format!("file://{KEPT_DIR}")),
        // One plain file can be shipped as it grows, and read wherever it breaks off.
        ("spark.eventLog.compress", "false"),
        ("spark.eventLog.rolling.enabled", "false"),
        ("spark.eventLog.buffer.kb", "8k"),
    ])
}

pub fn pod(context: &BuildContext) -> Result<Option<Pod>, Invalid> {
    let Some(history) = &context.cluster.history else { return Ok(None) };
    let daemon = Daemon {
        role: Role::History,
        class: "org.apache.spark.deploy.history.HistoryServer",
        arguments: Vec::new(),
        revision: &history.revision,
        heap_mib: HEAP_MIB,
        conf: strings([
            ("spark.history.fs.logDirectory", &format!("webhdfs://{}", archive_address(context.cluster))),
            ("spark.history.fs.update.interval", "1s"),
            ("spark.history.retainedApplications", "5"),
        ]),
        ports: &[("ui", HISTORY_PORT)],
        cpu: "100m",
        memory_mib: HEAP_MIB + 384,
    };
    let cluster = context.cluster;
    let mut pod = context.server(&super::SERVER_SERVICE.name(&cluster.name), daemon);
    if let Some(keys) = context.keys() {
        // WebHDFS sends the first with each request. Spark logs the second, or else the first.
        pod.set(key_variable("HADOOP_USER_NAME", cluster, keys, Purpose::History));
        pod.set(variable("SPARK_USER", "spark"));
    }
    pod.into_pod(&history.template, "spec.history.podTemplate").map(Some)
}

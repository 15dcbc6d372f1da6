//! The archive's claim and Service, the history server's pod and Service, and what makes a driver log its events.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use tidepool_api::cluster::{Place, ValidHistory};
use tidepool_api::field::Invalid;
use tidepool_api::names::{self, ARCHIVE_SUFFIX, HISTORY_PORT};
use tidepool_api::spark_conf::SparkConf;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::Role;
use tidepool_wire::key::Purpose;
use tidepool_wire::ports::ARCHIVE_PORT;

use crate::cluster::children::{self, Built, Child, service_port};
use crate::cluster::desired::BuildContext;
use crate::cluster::gateway;
use crate::pods::gateway::archive_address;
use crate::pods::keys::key_variable;
use crate::pods::{Daemon, KEPT_DIR, SparkPod, strings, variable};
use crate::runtime::child::{Kind, Manifest};

pub const CLAIM: Child = Child { kind: Kind::PersistentVolumeClaim, suffix: ARCHIVE_SUFFIX, build: claim };
/// What a claim is to a volume: the sign that an archive exists, also after its Cluster has gone.
pub const BUCKET_MARKER: Child =
    Child { kind: Kind::ConfigMap, suffix: ARCHIVE_SUFFIX, build: bucket_marker };
const HEAP_MIB: u32 = 1024;

/// With no owner, so that it outlives the Cluster, and a namesake takes it on.
fn claim(context: &BuildContext, child: Child) -> Built {
    let Some(ValidHistory { place: Place::Volume { claim, .. }, .. }) = &context.cluster.history else {
        return Ok(None);
    };
    let mut claim = child.named(&context.cluster.namespace, &context.cluster.name, children::claim(claim));
    claim.annotations_mut().insert(names::KEPT.into(), "true".into());
    Ok(Some(Manifest::new(claim)))
}

fn bucket_marker(context: &BuildContext, child: Child) -> Built {
    let Some(ValidHistory { place: Place::Bucket { url, .. }, .. }) = &context.cluster.history else {
        return Ok(None);
    };
    let marker = ConfigMap { data: Some(strings([("url", url)])), ..Default::default() };
    let mut marker = child.named(&context.cluster.namespace, &context.cluster.name, marker);
    marker.annotations_mut().insert(names::KEPT.into(), "true".into());
    Ok(Some(Manifest::new(marker)))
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
    // `spec.sparkConf` is for the master and the workers.
    let cluster = &ValidCluster { spark_conf: SparkConf::new(), agent: false, ..context.cluster.clone() };
    let mut pod =
        SparkPod::daemon(cluster, context.config, context.image_and_auth, context.adaptation, daemon);
    if let Some(keys) = context.keys() {
        // WebHDFS sends the first with each request. Spark logs the second, or else the first.
        pod.set(key_variable("HADOOP_USER_NAME", cluster, keys, Purpose::History));
        pod.set(variable("SPARK_USER", "spark"));
    }
    pod.metadata.name = Some(super::SERVER_SERVICE.name(&cluster.name));
    pod.metadata.namespace = Some(cluster.namespace.clone());
    pod.metadata.owner_references = Some(vec![context.owner()]);
    pod.metadata.labels.get_or_insert_default().remove(names::PROTECTED);
    // Its pages show jobs' settings, so like a driver's they are open only to the cluster's own pods.
    pod.label(names::CLIENT, &cluster.name);
    pod.annotate(names::SAFE_TO_EVICT, "true");
    pod.into_pod(&history.template, "spec.history.podTemplate").map(Some)
}

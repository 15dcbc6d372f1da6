//! A one-replica StatefulSet, its Service, and the claim for its recovery state.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{
    HostAlias, PersistentVolumeClaim, PodTemplateSpec, Probe, Service, ServiceSpec, TCPSocketAction,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use serde_json::json;
use tidepool_api::cluster::Storage;
use tidepool_api::digest::digest;
use tidepool_api::field::{Invalid, mebibytes};
use tidepool_api::names::{self, MASTER_PORT};
use tidepool_api::valid::{Group, ValidCluster};
use tidepool_client::pods::{MAX_DRIVERS, RECOVERY_LOCK, RECOVERY_VOLUME, Role};
use tidepool_wire::ports::{CLASS_DATA_PORT, MASTER_UI_PORT};

use super::{CLAIM, DEFAULT_CLAIM, MasterPhase};
use crate::cluster::children::{self, Built, Child};
use crate::cluster::desired::BuildContext;
use crate::pods::{Daemon, claimed, empty_dir, strings, variable};

const RECOVERY_DIR: &str = "/var/lib/spark/recovery";
/// The state takes kilobytes, but few storage classes make smaller volumes.
const DEFAULT_CLAIM_SIZE: &str = "1Gi";
const PORTS: &[(&str, u16)] = &[("spark", MASTER_PORT), ("ui", MASTER_UI_PORT)];

pub fn template(context: &BuildContext) -> Result<PodTemplateSpec, Invalid> {
    let cluster = context.cluster;
    // The state is serialized Java objects, which another version of Spark may fail to read.
    let recovery = format!("{RECOVERY_DIR}/{}", digest(context.image_and_auth.image.as_str().into()));
    let (host, port, ui_port) = (cluster.master_host(), MASTER_PORT.to_string(), MASTER_UI_PORT.to_string());
    let mut pod = context.pod(Daemon {
        role: Role::Master,
        class: "org.apache.spark.deploy.master.Master",
        arguments: ["--host", &host, "--port", &port, "--webui-port", &ui_port].map(String::from).into(),
        revision: &cluster.master.revision,
        heap_mib: cluster.master.memory_mib / 5 * 3,
        conf: strings([
            ("spark.decommission.enabled", "true"),
            ("spark.master.ui.decommission.allow.mode", "ALLOW"),
            ("spark.master.rest.enabled", "false"),
            ("spark.deploy.recoveryMode", "FILESYSTEM"),
            ("spark.deploy.recoveryDirectory", &recovery),
            // Unless executors are packed, few workers ever fall idle.
            ("spark.deploy.spreadOut", "false"),
            ("spark.deploy.spreadOutDrivers", "false"),
            ("spark.deploy.workerSelectionPolicy", "CORES_FREE_ASC"),
            (MAX_DRIVERS, &max_drivers(cluster).to_string()),
        ]),
        ports: PORTS,
        cpu: "100m",
        memory_mib: cluster.master.memory_mib,
    });
    // The master binds to the name that it advertises. Inside its pod that name is every address,
    // and outside it is the Service, which outlives the pod.
    pod.spec.host_aliases = Some(vec![HostAlias { ip: "0.0.0.0".into(), hostnames: Some(vec![host]) }]);
    // The port opens just before recovery begins. The further probes give the workers time to report.
    pod.spark.readiness_probe = Some(Probe {
        tcp_socket: Some(TCPSocketAction { port: IntOrString::Int(MASTER_UI_PORT.into()), host: None }),
        period_seconds: Some(1),
        timeout_seconds: Some(5),
        success_threshold: Some(3),
        failure_threshold: Some(5),
        ..Default::default()
    });
    if let Some(claim) = mounted_claim(context) {
        pod.mount(RECOVERY_DIR, claimed(RECOVERY_VOLUME, claim.name(&cluster.name)));
        let lock = format!("{RECOVERY_DIR}/lock");
        pod.set(variable(RECOVERY_LOCK, &lock));
        pod.plan.recovery_lock = Some(lock);
    } else {
        pod.mount(RECOVERY_DIR, empty_dir(RECOVERY_VOLUME));
    }
    if context.keys().is_none() {
        pod.annotate(names::OPEN, "true");
    }
    context.speed_up(&mut pod, Role::Master);
    if has_room_for_class_data(context) {
        pod.keep_class_data_on(RECOVERY_VOLUME);
    }
    pod.finish(&cluster.master.template, "spec.master.podTemplate")
}

fn mounted_claim(context: &BuildContext) -> Option<Child> {
    if context.cluster.master.storage.is_some() {
        return Some(CLAIM);
    }
    context.default_claim.is_some_and(|record| !record.is_given_up()).then_some(DEFAULT_CLAIM)
}

/// The archives take about 250 MB, and must never leave the recovery state without room.
fn has_room_for_class_data(context: &BuildContext) -> bool {
    let size = context.cluster.master.storage.as_ref().map_or(DEFAULT_CLAIM_SIZE, |storage| &storage.size);
    mounted_claim(context).is_some() && mebibytes("", size, 1024).is_ok()
}

/// The master places drivers before executors, so they may have only half of the room, each counted at Spark's
/// default of a core and 1 GiB.
pub fn max_drivers(cluster: &ValidCluster) -> u32 {
    let places = |group: &Group| group.max.saturating_mul(group.cores.min(group.memory_mib / 1024).max(1));
    (cluster.groups.iter().map(places).fold(0, u32::saturating_add) / 2).max(1)
}

pub fn stateful_set(context: &BuildContext, child: Child) -> Built {
    let template = template(&BuildContext { cluster: context.master_from, ..*context })?;
    let spec = children::single_pod(context, child, Role::Master, template);
    let mut annotations = strings([(names::LOCKSTEP, &json!(context.image_and_auth).to_string())]);
    if let Some(record) = context.default_claim {
        annotations.insert(names::RECOVERY.into(), json!(record).to_string());
    }
    let metadata = ObjectMeta { annotations: Some(annotations), ..Default::default() };
    child.manifest(context, StatefulSet { metadata, spec: Some(spec), status: None })
}

/// A recovering master calls each worker for its executors. If the worker's own retry gets through first, the
/// master kills them as unknown, so the Service must not reach a master that is starting. Once Spark is ready
/// it ignores readiness, or a failing agent would take the master off the network.
pub fn service(context: &BuildContext, child: Child) -> Built {
    let ports = PORTS.iter().chain(&[("class-data", CLASS_DATA_PORT)]);
    let spec = ServiceSpec {
        selector: Some(context.selector(Role::Master)),
        publish_not_ready_addresses: Some(context.master == MasterPhase::Ready),
        ports: Some(ports.map(|(name, number)| children::service_port(name, *number)).collect()),
        ..Default::default()
    };
    child.manifest(context, Service { spec: Some(spec), ..Default::default() })
}

/// It names no class, so that the API server gives it the default one.
pub fn default_claim() -> PersistentVolumeClaim {
    children::claim(&Storage { size: DEFAULT_CLAIM_SIZE.into(), storage_class_name: None })
}

/// A claim of its own, because a StatefulSet's claim templates cannot be changed.
pub fn claim(context: &BuildContext, child: Child) -> Built {
    let Some(storage) = &context.cluster.master.storage else { return Ok(None) };
    child.manifest(context, children::claim(storage))
}

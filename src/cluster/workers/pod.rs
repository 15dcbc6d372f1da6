//! A worker is a bare pod, because the operator has to choose which one goes.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tidepool_api::digest::digest;
use tidepool_api::field::Invalid;
use tidepool_api::names::{self, SHUFFLE_PORT, WORKER_PORT, WORKER_UI_PORT};
use tidepool_api::reason::WorkerState;
use tidepool_api::valid::{Group, ValidCluster};
use tidepool_client::pods::Role;
use tidepool_launcher::plan::variable;

use crate::cluster::action::NewWorker;
use crate::cluster::desired::BuildContext;
use crate::pods::{Daemon, devices, from_field, strings};
use crate::runtime::clock::after;

/// A worker that has not registered cannot be fenced, so only its kubelet's report can stop the operator
/// from withdrawing it. A container that starts after its deadline therefore waits this long before it
/// starts Spark, and the operator waits as long after the deadline. Either way the report has that much
/// time to arrive before work and a delete could meet.
pub const LATE_START_HOLD: Duration = Duration::from_secs(15);

/// It has a piece of the Cluster's UID in it, so that neither a namesake's old pods nor a cluster whose name
/// and group spell the same can be in the way.
pub fn name(cluster: &ValidCluster, group: &Group, suffix: impl std::fmt::Display) -> String {
    format!("{}-{}-{}-{suffix}", cluster.name, group.name, &digest(cluster.uid.as_str().into())[..5])
}

/// The pod for a slot that was granted at `now`.
pub fn granted_pod(
    context: &BuildContext,
    group: &Group,
    worker: &NewWorker,
    now: Timestamp,
) -> Result<Pod, Invalid> {
    let mut pod = pod(context, group, &worker.name, worker.replaces.as_deref())?;
    let start_by = after(now, group.start_timeout).as_second().to_string();
    pod.annotations_mut().extend(strings([(names::START_BY, &start_by), (names::QUEUE, &worker.queue)]));
    Ok(pod)
}

/// `replaces` names the fence of the worker that it stands in for.
pub fn pod(
    context: &BuildContext,
    group: &Group,
    name: &str,
    replaces: Option<&str>,
) -> Result<Pod, Invalid> {
    let cluster = context.cluster;
    let field = format!("spec.workerGroups[{}]", group.name);
    let flags = [
        ("--host", "$(POD_IP)".to_owned()),
        ("--port", WORKER_PORT.to_string()),
        ("--webui-port", WORKER_UI_PORT.to_string()),
        ("--cores", group.cores.to_string()),
        ("--memory", format!("{}M", group.memory_mib)),
    ];
    let flags = flags.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]);
    let mut pod = context.pod(Daemon {
        role: Role::Worker,
        class: "org.apache.spark.deploy.worker.Worker",
        arguments: flags.chain([cluster.master_url()]).collect(),
        revision: &group.revision,
        heap_mib: (group.overhead_mib / 2).clamp(256, 2048),
        conf: strings([
            ("spark.shuffle.service.enabled", "true"),
            // A worker never restarts in place, so it has no use for the database. With it, cleaning a
            // work directory would also make the service forget a live application's shuffle files.
            ("spark.shuffle.service.db.enabled", "false"),
            ("spark.worker.cleanup.enabled", "true"),
            ("spark.worker.cleanup.interval", "60"),
            ("spark.worker.cleanup.appDataTtl", "600"),
        ])
        .into_iter()
        .chain(devices::setting(&cluster.spark_conf, &group.template))
        .collect(),
        ports: &[("ui", WORKER_UI_PORT), ("shuffle", SHUFFLE_PORT)],
        cpu: &group.cores.to_string(),
        memory_mib: group.memory_mib + group.overhead_mib,
    });
    pod.metadata.name = Some(name.into());
    pod.metadata.namespace = Some(cluster.namespace.clone());
    pod.metadata.owner_references = Some(vec![context.owner()]);
    pod.label(names::GROUP, &group.name);
    pod.annotate(names::STATE, WorkerState::Starting.into());
    // It follows the label `protected`. Without it an idle worker would pin its node, and with `true` the
    // cluster autoscaler does not look at the disruption budget before it chooses a node.
    pod.annotate(names::SAFE_TO_EVICT, "false");
    if let Some(fence) = replaces {
        pod.annotate(names::REPLACES, fence);
    }
    pod.spec.restart_policy = Some("Never".into());
    pod.plan.late_start_hold_seconds = Some(LATE_START_HOLD.as_secs());
    pod.set(from_field(variable::START_BY, &format!("metadata.annotations['{}']", names::START_BY)));
    // An executor inherits this, and runs in the directory that has its job's files.
    pod.plan.add_to_class_path(".");
    pod.add_scratch(&cluster.spark_conf, &group.template);
    if cluster.history.is_some() {
        pod.ship(cluster, context.keys(), None);
    }
    context.speed_up(&mut pod, Role::Worker);
    pod.offer_devices(&cluster.spark_conf, &group.template);
    if let Some(bytes) = group.mempool_bytes {
        pod.add_mempool(context.config, bytes)
            .map_err(|problem| Invalid::new(format!("{field}.mempool"), problem))?;
    }
    let merged = pod.finish(&group.template, &format!("{field}.podTemplate"))?;
    Ok(Pod { metadata: merged.metadata.unwrap_or_default(), spec: merged.spec, status: None })
}

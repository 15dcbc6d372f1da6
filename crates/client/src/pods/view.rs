//! The few facts that a round needs of a pod.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;
use tidepool_api::reason::WorkerState;
use tidepool_api::valid::ImageAndAuth;
use tidepool_api::{names, spark_conf};
use tidepool_common::text::printable;
use tidepool_launcher::failure::Failure;
use tidepool_scaling::allocator;

use super::{
    CONF_ANNOTATION, DriverView, Fault, Intent, MAX_DRIVERS, RECOVERY_LOCK, RECOVERY_VOLUME, Role,
    controller_uid, spark,
};

/// Waiting reasons under which the container has provably not started, and will not without help.
const STUCK: &[&str] = &[
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "CrashLoopBackOff",
];

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The UID of its controller.
    pub owner: Option<String>,
    /// `None` for a role that only a later release knows.
    pub role: Option<Role>,
    pub group: Option<String>,
    pub created: Timestamp,
    /// When its kubelet took it on.
    pub accepted: Option<Timestamp>,
    /// Since when its container runs.
    pub started: Option<Timestamp>,
    pub has_restarted: bool,
    /// When its container last ended.
    pub ended: Option<Timestamp>,
    pub deleting: bool,
    pub node: Option<String>,
    pub ip: Option<IpAddr>,
    pub container: ContainerState,
    /// The same for the agent's container. It is `Waiting` in a running pod that has none.
    pub agent: ContainerState,
    pub revision: String,
    pub image_and_auth: Option<ImageAndAuth>,
    /// See [`names::OPEN`].
    pub is_marked_open: bool,
    /// What we last wrote on it.
    pub state: Option<WorkerState>,
    pub protected: bool,
    /// What the cluster autoscaler is told.
    pub evictable: Option<bool>,
    pub intent: Option<Intent>,
    pub drain: bool,
    /// The [name of the fence](fence_name) that it was started for.
    pub replaces: Option<String>,
    /// If its container starts after this, it holds back.
    pub start_by: Option<Timestamp>,
    /// The queue that granted it. The first release did not record that.
    pub queue: Option<Box<str>>,
    /// The labels that we keep in line with the spec, in order.
    pub passed: Box<[(String, String)]>,
    /// From here on, how it was started, which an edit of the spec does not change.
    pub requests: Box<[(String, i64)]>,
    pub serves_shuffle: bool,
    /// A master's cap on applications that set none, and on the drivers that run at once.
    pub default_cores: Option<u32>,
    pub max_drivers: Option<u32>,
    /// Its recovery state is on a claim.
    pub recovers: bool,
    /// The name of that claim.
    pub recovery_claim: Option<Box<str>>,
    /// It keeps a successor off that claim while it lives. The first release's masters do not.
    pub locks_recovery: bool,
    pub tolerates_cordon: bool,
    pub driver: Option<Box<DriverView>>,
    /// Why a metastore or an installer of packages has failed by itself, in its own words.
    pub failure: Option<Box<str>>,
}

/// The `spark` container alone, or a gateway's own. A sidecar neither keeps a pod alive nor condemns it.
#[derive(Clone, Debug, PartialEq)]
pub enum ContainerState {
    Waiting,
    /// Cannot be scheduled, pulled or created.
    Stuck(Fault),
    Running {
        ready: bool,
    },
    Ended(Fault),
}

impl From<&Pod> for PodView {
    fn from(pod: &Pod) -> Self {
        let annotation = |key: &str| pod.annotations().get(key);
        let (spec, status) = (pod.spec.as_ref(), pod.status.as_ref());
        let group = pod.labels().get(names::GROUP).cloned();
        let mut volumes = spec.iter().flat_map(|spec| &spec.volumes).flatten();
        let recovery_volume = volumes.find(|volume| volume.name == RECOVERY_VOLUME);
        let recovery_claim = recovery_volume.and_then(|volume| volume.persistent_volume_claim.as_ref());
        let mut variables = spec.and_then(spark).into_iter().flat_map(|spark| &spark.env).flatten();
        let options = variables.clone().flat_map(|variable| {
            spark_conf::in_variable(&variable.name, variable.value.as_deref().unwrap_or(""))
        });
        let options: Vec<_> = options.collect();
        let setting = |key: &str| {
            let option = options.iter().rfind(|(name, _)| *name == key).map(|(_, value)| *value);
            option.or_else(|| spark_conf::property(annotation(CONF_ANNOTATION)?, key))
        };
        let limit = |key| setting(key)?.parse().ok().filter(|limit| (1..i32::MAX as u32).contains(limit));
        // A worker is not lost track of because someone took a label off.
        let role = match pod.labels().get(names::ROLE) {
            Some(role) => role.parse().ok(),
            None => group.is_some().then_some(Role::Worker),
        };
        let main = if role == Some(Role::Gateway) { names::GATEWAY } else { names::CONTAINER };
        let state = status
            .iter()
            .flat_map(|status| &status.container_statuses)
            .flatten()
            .find(|container| container.name == main);
        let passed = annotation(names::PASSED).into_iter().flat_map(|keys| keys.split(','));
        Self {
            started: state
                .and_then(|state| Some(state.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0)),
            has_restarted: state.is_some_and(|state| state.restart_count > 0),
            ended: state
                .and_then(|state| Some(state.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0)),
            passed: passed.filter_map(|key| Some((key.into(), pod.labels().get(key)?.clone()))).collect(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            resource_version: pod.resource_version().unwrap_or_default(),
            owner: controller_uid(&pod.metadata),
            role,
            group,
            created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            accepted: status.and_then(|status| status.start_time.as_ref()).map(|time| time.0),
            deleting: pod.metadata.deletion_timestamp.is_some(),
            node: spec.and_then(|spec| spec.node_name.clone()),
            ip: status.and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
            container: status.map_or(ContainerState::Waiting, |status| container(status, main)),
            agent: status.map_or(ContainerState::Waiting, |status| container(status, names::AGENT)),
            revision: annotation(names::REVISION).cloned().unwrap_or_default(),
            image_and_auth: annotation(names::LOCKSTEP).and_then(|text| serde_json::from_str(text).ok()),
            is_marked_open: annotation(names::OPEN).is_some(),
            state: annotation(names::STATE).and_then(|text| text.parse().ok()),
            protected: pod.labels().contains_key(names::PROTECTED),
            evictable: annotation(names::SAFE_TO_EVICT).and_then(|text| text.parse().ok()),
            intent: annotation(names::INTENT).and_then(|text| Intent::parse(text)),
            drain: annotation(names::DRAIN).is_some_and(|value| value != "false"),
            replaces: annotation(names::REPLACES).cloned(),
            start_by: annotation(names::START_BY)
                .and_then(|text| Timestamp::from_second(text.parse().ok()?).ok()),
            queue: annotation(names::QUEUE).map(|queue| queue.as_str().into()),
            requests: spec.iter().flat_map(|spec| allocator::requests(spec, None)).collect(),
            serves_shuffle: spark_conf::serves_shuffle(setting(spark_conf::SHUFFLE_SERVICE)),
            default_cores: limit("spark.deploy.defaultCores"),
            max_drivers: limit(MAX_DRIVERS),
            recovers: recovery_claim.is_some(),
            recovery_claim: recovery_claim.map(|claim| claim.claim_name.as_str().into()),
            locks_recovery: variables.any(|variable| variable.name == RECOVERY_LOCK),
            tolerates_cordon: spec.is_some_and(allocator::tolerates_cordon),
            driver: DriverView::of(pod).map(Box::new),
            failure: status
                .filter(|_| matches!(role, Some(Role::Metastore | Role::Packages)))
                .and_then(|status| failure(status, state)),
        }
    }
}

fn failure(status: &PodStatus, spark: Option<&ContainerStatus>) -> Option<Box<str>> {
    let ended = |container: &ContainerStatus| container.state.clone()?.terminated;
    let mut first = status.init_container_statuses.iter().flatten();
    if let Some(init) =
        first.find(|init| ended(init).is_some_and(|ended| (1..=128).contains(&ended.exit_code)))
    {
        return Some(format!("its init container {} has failed", printable(&init.name, 63)).into());
    }
    // Its node has turned it away, or it has filled the node's disk. Another would most likely fare the same.
    if let (Some("Failed"), Some(reason)) = (status.phase.as_deref(), &status.reason) {
        return Some(
            printable(&format!("{reason}: {}", status.message.as_deref().unwrap_or_default()), 700).into(),
        );
    }
    let ended = ended(spark?)?;
    let reason = match (ended.reason.as_deref(), ended.exit_code) {
        (Some("OOMKilled"), _) => "it ran out of memory".into(),
        // It has ended in good order, or by a signal.
        (_, 0 | 129..) => return None,
        (_, code) => match Failure::from_message(ended.message.as_deref().unwrap_or_default()).exception {
            exception if exception.is_empty() => format!("it exited with code {code}"),
            exception => exception,
        },
    };
    Some(printable(&reason, 700).into())
}

impl PodView {
    pub fn is_worker_of(&self, cluster_uid: &str) -> bool {
        self.role == Some(Role::Worker) && self.owner.as_deref() == Some(cluster_uid)
    }

    /// An Application's driver, or a Connect server, that holds, or waits for, room on a node.
    pub fn is_live_driver(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.takes_room)
    }

    pub fn is_shared_job(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.is_shared)
    }

    /// Whether we ever saw the master list it.
    pub fn has_registered(&self) -> bool {
        self.state.is_some_and(|state| state > WorkerState::Starting)
    }

    /// Whether it registered with a master before this one.
    pub fn predates(&self, master: &Self) -> bool {
        self.has_registered() && self.created < master.created
    }

    pub fn latest_fence(&self) -> String {
        fence_name(&self.uid, self.intent.map_or(0, |intent| intent.fence))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.container, ContainerState::Running { .. })
    }

    pub fn is_ready(&self) -> bool {
        !self.deleting && self.container == ContainerState::Running { ready: true }
    }
}

/// What the replacement for a pod's fence of that number carries.
pub fn fence_name(uid: &str, number: u32) -> String {
    if number == 0 { uid.into() } else { format!("{uid}/{number}") }
}

fn container(status: &PodStatus, main: &str) -> ContainerState {
    let why = |reason: &Option<String>, message: &Option<String>| {
        let parts: Vec<_> = [reason, message].into_iter().flatten().map(|part| part.trim()).collect();
        Fault::new(reason.as_deref(), printable(&parts.join(": "), 400))
    };
    let spark = status.container_statuses.iter().flatten().find(|container| container.name == main);
    let state = spark.and_then(|container| container.state.as_ref());
    if let Some(ended) = state.and_then(|state| state.terminated.as_ref()) {
        let reason = ended.reason.as_deref().unwrap_or("Error");
        let message = format!("{}, exit code {}", printable(reason, 60), ended.exit_code);
        return ContainerState::Ended(Fault::new(Some(reason), message));
    }
    if matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")) {
        return ContainerState::Ended(why(&status.reason, &status.message));
    }
    if state.is_some_and(|state| state.running.is_some()) {
        return ContainerState::Running { ready: spark.is_some_and(|container| container.ready) };
    }
    let blockers = status.init_container_statuses.iter().flatten().chain(spark);
    let mut waits = blockers.filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    if let Some(wait) =
        waits.find(|wait| wait.reason.as_deref().is_some_and(|reason| STUCK.contains(&reason)))
    {
        return ContainerState::Stuck(why(&wait.reason, &wait.message));
    }
    let unscheduled =
        status.conditions.iter().flatten().find(|c| c.type_ == "PodScheduled" && c.status == "False");
    unscheduled.map_or(ContainerState::Waiting, |condition| {
        ContainerState::Stuck(why(&condition.reason, &condition.message))
    })
}

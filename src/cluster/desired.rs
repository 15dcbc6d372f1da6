//! A Cluster that is known to build, with what each round needs of its objects worked out once.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use tidepool_api::cluster::Cluster;
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_api::spark_conf::SparkConf;
use tidepool_api::valid::{Group, ImageAndAuth, KeySet, ValidCluster};
use tidepool_client::pods::{Fault, Role};
use tidepool_scaling::allocator::PodRequirements;
use tidepool_scaling::autoscaler::packing::Room;

use super::master::{self, ClaimRecord, MasterPhase, MasterPlan, Offer};
use super::revision::{PreviousRevision, RevisionId};
use super::rollouts::ProvenRevision;
use super::{connect, gateway, history, warehouse, workers};
use crate::pods::{Adaptation, Daemon, OperatorConfig, SparkPod, devices, strings};

#[derive(Clone, Debug)]
pub struct Desired {
    /// After the groups of the spec come their earlier revisions. A `RevisionId` indexes those, `shapes` and `rooms`.
    pub cluster: ValidCluster,
    pub config: Arc<OperatorConfig>,
    /// What a worker of each group asks of a node, with what admission adds.
    pub shapes: Vec<Arc<PodRequirements>>,
    /// What it offers to Spark.
    pub rooms: Vec<Room>,
    /// `None` until this leader has asked the API server.
    pub adaptation: Option<Adaptation>,
    /// Why the API server now refuses the master of a spec that it once took.
    pub master_refusal: Option<Fault>,
    /// Whether the namespace would give the master a claim that the spec does not ask for.
    pub claim_offer: Offer,
    /// The tables are on a claim of the user's that only one node can mount.
    pub has_unshared_claim: bool,
    /// Of the spec's groups, and then of its master.
    pub records: Vec<ProvenRevision>,
    /// The revisions that have worked, and the annotation that they are from.
    pub proven: Vec<ProvenRevision>,
    pub annotation: Option<String>,
    pub former: Vec<PreviousRevision>,
    /// The Cluster with the last master that worked, while the spec's has not.
    pub former_master: Option<Box<ValidCluster>>,
}

impl Desired {
    pub fn new(object: &Cluster, config: Arc<OperatorConfig>) -> Result<Self, Invalid> {
        let build = |cluster| Self::build(object, cluster, config.clone());
        if object.metadata.deletion_timestamp.is_none() {
            return ValidCluster::try_from(object).and_then(build);
        }
        // A deleted Cluster does without the parts of its spec that are invalid, so that they cannot block deletion.
        let essential = ValidCluster::without_options(object, object.restart_token())
            .and_then(build)
            .or_else(|_| ValidCluster::for_deletion(object).and_then(build))?;
        let whole = essential.cluster.clone().with_options(&object.spec).and_then(build);
        Ok(whole.unwrap_or(essential))
    }

    /// Builds each kind of pod once, so that no later round can fail to.
    fn build(
        object: &Cluster,
        mut cluster: ValidCluster,
        config: Arc<OperatorConfig>,
    ) -> Result<Self, Invalid> {
        if cluster.wants_keys != Some(false) {
            let rotation = object.annotations().get(names::ROTATED_AT).map_or("", String::as_str);
            cluster.image_and_auth.keys = Some(config.root_key.key_set(&cluster.uid, rotation).into());
        }
        let context = BuildContext::of_spec(&cluster, &config);
        master::template(&context)?;
        let groups = cluster.groups.iter();
        let shapes = groups.map(|group| shape(&cluster, group, &config)).collect::<Result<_, _>>()?;
        gateway::template(&context)?;
        connect::pod(&context)?;
        history::pod(&context)?;
        warehouse::pod(&context)?;
        Ok(Self {
            shapes,
            rooms: cluster.groups.iter().map(|group| room(&cluster, group)).collect(),
            records: ProvenRevision::of_spec(object, &cluster),
            cluster,
            config,
            adaptation: None,
            master_refusal: None,
            claim_offer: Offer::NotAsked,
            has_unshared_claim: false,
            proven: Vec::new(),
            annotation: None,
            former: Vec::new(),
            former_master: None,
        })
    }

    pub fn build_context<'a>(
        &'a self,
        image_and_auth: &'a ImageAndAuth,
        master: MasterPlan,
        protected: u32,
    ) -> BuildContext<'a> {
        let cluster = &self.cluster;
        let adaptation = self.adaptation.unwrap_or_default();
        let master_from = self.former_master.as_deref().filter(|_| master.goes_back).unwrap_or(cluster);
        BuildContext {
            cluster,
            config: &self.config,
            adaptation,
            image_and_auth,
            master: master.phase,
            master_from,
            default_claim: master.default_claim,
            protected,
            desired: Some(self),
        }
    }
}

pub(super) fn shape(
    cluster: &ValidCluster,
    group: &Group,
    config: &OperatorConfig,
) -> Result<Arc<PodRequirements>, Invalid> {
    let pod = workers::pod(&BuildContext::of_spec(cluster, config), group, "", None)?;
    Ok(Arc::new(PodRequirements::of(&pod.spec.unwrap_or_default())))
}

pub(super) fn room(cluster: &ValidCluster, group: &Group) -> Room {
    let devices = devices::offered(&cluster.spark_conf, &group.template);
    Room { cores: group.cores, memory_mib: group.memory_mib, devices }
}

/// What the objects of one cluster are built from.
#[derive(Clone, Copy)]
pub struct BuildContext<'a> {
    pub cluster: &'a ValidCluster,
    pub config: &'a OperatorConfig,
    pub adaptation: Adaptation,
    /// The settings in force, which lag the spec's until the cluster is idle.
    pub image_and_auth: &'a ImageAndAuth,
    pub master: MasterPhase,
    /// `cluster`, unless the master has gone back to an earlier revision.
    pub master_from: &'a ValidCluster,
    pub default_claim: Option<ClaimRecord>,
    /// How many pods the disruption budget covers.
    pub protected: u32,
    /// If `cluster` may have earlier revisions among its groups.
    pub desired: Option<&'a Desired>,
}

impl<'a> BuildContext<'a> {
    /// For the objects as they will be once the spec is in force.
    pub fn of_spec(cluster: &'a ValidCluster, config: &'a OperatorConfig) -> Self {
        let adaptation = Adaptation::default();
        let image_and_auth = &cluster.image_and_auth;
        Self {
            cluster,
            config,
            adaptation,
            image_and_auth,
            master: MasterPhase::Ready,
            master_from: cluster,
            default_claim: None,
            protected: 1,
            desired: None,
        }
    }

    /// The groups that a new application may get: the spec's, and the revisions that they would fall back on.
    pub fn offered(&self) -> impl Iterator<Item = &'a Group> {
        let groups = self.cluster.groups.iter().zip(RevisionId::all());
        groups
            .filter(move |(_, revision)| self.desired.is_none_or(|desired| desired.is_offered(*revision)))
            .map(|(group, _)| group)
    }

    /// Those in force. `None` while the cluster is open.
    pub fn keys(&self) -> Option<&'a KeySet> {
        self.image_and_auth.keys.as_deref()
    }

    pub fn pod(&self, daemon: Daemon) -> SparkPod {
        SparkPod::daemon(self.cluster, self.config, self.image_and_auth, self.adaptation, daemon)
    }

    /// A daemon that runs only on demand. It has no agent, and `spec.sparkConf` is not for it.
    pub fn server(&self, name: &str, daemon: Daemon) -> SparkPod {
        let cluster = &ValidCluster { spark_conf: SparkConf::new(), agent: false, ..self.cluster.clone() };
        let mut pod = SparkPod::daemon(cluster, self.config, self.image_and_auth, self.adaptation, daemon);
        self.adopt_server(&mut pod, name);
        pod
    }

    /// Makes it a bare pod of the Cluster's that may be evicted. Like a driver, it is open only to the cluster's own pods.
    pub fn adopt_server(&self, pod: &mut SparkPod, name: &str) {
        pod.metadata.name = Some(name.into());
        pod.metadata.namespace = Some(self.cluster.namespace.clone());
        pod.metadata.owner_references = Some(vec![self.owner()]);
        pod.metadata.labels.get_or_insert_default().remove(names::PROTECTED);
        pod.label(names::CLIENT, &self.cluster.name);
        pod.annotate(names::SAFE_TO_EVICT, "true");
    }

    pub fn speed_up(&self, pod: &mut SparkPod, role: Role) {
        if self.cluster.speed_ups.class_data {
            pod.use_class_data(self.cluster, self.keys(), role);
        }
        if self.cluster.speed_ups.late_jit && role != Role::Master {
            pod.optimise_late();
        }
    }

    pub fn selector(&self, role: Role) -> BTreeMap<String, String> {
        strings([(names::CLUSTER, &self.cluster.name), (names::ROLE, role.into())])
    }

    pub fn owner(&self) -> OwnerReference {
        owner(&self.cluster.name, &self.cluster.uid)
    }
}

pub fn owner(cluster: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: Cluster::api_version(&()).into(),
        kind: Cluster::kind(&()).into(),
        name: cluster.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}

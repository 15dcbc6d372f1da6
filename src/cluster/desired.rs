//! A Cluster that is known to build, with what each round needs of its objects worked out once.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;

use super::master::{self, MasterPhase};
use super::workers;
use crate::allocator::Shape;
use crate::api::cluster::Cluster;
use crate::api::names;
use crate::api::valid::{Invalid, Lockstep, ValidCluster};
use crate::pods::{Adaptation, Daemon, OperatorConfig, Role, SparkPod, strings};

#[derive(Clone, Debug)]
pub struct Desired {
    pub cluster: ValidCluster,
    pub config: Arc<OperatorConfig>,
    /// What a worker of each group asks of a node, with what admission adds.
    pub shapes: Vec<Arc<Shape>>,
    /// `None` until this leader has asked the API server.
    pub adaptation: Option<Adaptation>,
    /// The API server's words, while it refuses the master of a spec that it once took.
    pub master_refusal: Option<String>,
}

impl Desired {
    pub fn new(object: &Cluster, config: Arc<OperatorConfig>) -> Result<Self, Invalid> {
        match ValidCluster::try_from(object).and_then(|cluster| Self::build(cluster, config.clone())) {
            Err(_) if object.metadata.deletion_timestamp.is_some() => {
                Self::build(ValidCluster::for_deletion(object)?, config)
            }
            other => other,
        }
    }

    fn build(cluster: ValidCluster, config: Arc<OperatorConfig>) -> Result<Self, Invalid> {
        let builder = Builder::of_spec(&cluster, &config);
        master::template(&builder)?;
        let shape = |group| {
            Ok(Arc::new(Shape::of(&workers::pod(&builder, group, "", None)?.spec.unwrap_or_default())))
        };
        let shapes = cluster.groups.iter().map(shape).collect::<Result<_, Invalid>>()?;
        Ok(Self { cluster, config, shapes, adaptation: None, master_refusal: None })
    }

    pub fn builder<'a>(&'a self, lockstep: &'a Lockstep, master: MasterPhase, protected: u32) -> Builder<'a> {
        let adaptation = self.adaptation.unwrap_or_default();
        Builder { cluster: &self.cluster, config: &self.config, adaptation, lockstep, master, protected }
    }
}

/// What the objects of one cluster are built from.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub cluster: &'a ValidCluster,
    pub config: &'a OperatorConfig,
    pub adaptation: Adaptation,
    /// The settings in force, which lag the spec's until the cluster is idle.
    pub lockstep: &'a Lockstep,
    pub master: MasterPhase,
    /// How many pods the disruption budget covers.
    pub protected: u32,
}

impl<'a> Builder<'a> {
    /// For the objects as they will be once the spec is in force.
    pub fn of_spec(cluster: &'a ValidCluster, config: &'a OperatorConfig) -> Self {
        let (adaptation, lockstep) = (Adaptation::default(), &cluster.lockstep);
        Self { cluster, config, adaptation, lockstep, master: MasterPhase::Ready, protected: 1 }
    }

    pub fn pod(&self, daemon: Daemon) -> SparkPod {
        SparkPod::new(self.cluster, self.config, self.lockstep, self.adaptation, daemon)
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

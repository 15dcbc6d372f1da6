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
use crate::pods::{Daemon, OperatorConfig, Role, SparkPod, strings};

#[derive(Clone, Debug)]
pub struct Desired {
    pub cluster: ValidCluster,
    pub config: Arc<OperatorConfig>,
    /// What a worker of each group asks of a node.
    pub shapes: Vec<Arc<Shape>>,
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
        Ok(Self { cluster, config, shapes })
    }

    pub fn builder<'a>(&'a self, lockstep: &'a Lockstep, master: MasterPhase) -> Builder<'a> {
        Builder { cluster: &self.cluster, config: &self.config, lockstep, master }
    }
}

/// What the objects of one cluster are built from.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub cluster: &'a ValidCluster,
    pub config: &'a OperatorConfig,
    /// The settings in force, which lag the spec's until the cluster is idle.
    pub lockstep: &'a Lockstep,
    pub master: MasterPhase,
}

impl<'a> Builder<'a> {
    /// For the objects as they will be once the spec is in force.
    pub fn of_spec(cluster: &'a ValidCluster, config: &'a OperatorConfig) -> Self {
        Self { cluster, config, lockstep: &cluster.lockstep, master: MasterPhase::Ready }
    }

    pub fn pod(&self, daemon: Daemon) -> SparkPod {
        SparkPod::new(self.cluster, self.config, self.lockstep, daemon)
    }

    pub fn selector(&self, role: Role) -> BTreeMap<String, String> {
        strings([(names::CLUSTER, &self.cluster.name), (names::ROLE, role.into())])
    }

    pub fn owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: Cluster::api_version(&()).into(),
            kind: Cluster::kind(&()).into(),
            name: self.cluster.name.clone(),
            uid: self.cluster.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }
}

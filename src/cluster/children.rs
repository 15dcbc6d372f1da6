//! The objects that a Cluster has at most one of, and the parts that several of them are built from.

use std::fmt;

use k8s_openapi::api::apps::v1::{StatefulSetSpec, StatefulSetUpdateStrategy};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, PodTemplateSpec, ServicePort,
    VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use tidepool_api::cluster::Storage;
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::{PodView, Role};

use super::desired::BuildContext;
use super::master::MasterPhase;
use crate::pods::{selecting, strings};
use crate::runtime::cache::Dependents;
use crate::runtime::child::{ChildView, Kind, Manifest};

/// `None` if the cluster should not have the child.
pub type Built = Result<Option<Manifest>, Invalid>;

#[derive(Clone, Copy)]
pub struct Child {
    pub kind: Kind,
    /// Its name is the Cluster's, a dash, and this.
    pub suffix: &'static str,
    pub build: fn(&BuildContext, Self) -> Built,
}

impl PartialEq for Child {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.suffix) == (other.kind, other.suffix)
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.suffix)
    }
}

impl Child {
    pub fn name(self, cluster: &str) -> String {
        names::child(cluster, self.suffix)
    }

    pub fn build(self, context: &BuildContext) -> Built {
        (self.build)(context, self)
    }

    /// Gives `object` this child's name, labels and owner.
    pub fn manifest(self, context: &BuildContext, object: impl Resource + Serialize) -> Built {
        Ok(Some(self.manifest_for(&context.cluster.namespace, context.owner(), object)))
    }

    /// The same with no owner, so that it outlives the Cluster, and a namesake takes it on.
    pub fn kept(self, context: &BuildContext, object: impl Resource + Serialize) -> Built {
        let mut object = self.named(&context.cluster.namespace, &context.cluster.name, object);
        object.annotations_mut().insert(names::KEPT.into(), "true".into());
        Ok(Some(Manifest::new(object)))
    }

    pub fn manifest_for(
        self,
        namespace: &str,
        owner: OwnerReference,
        object: impl Resource + Serialize,
    ) -> Manifest {
        let mut object = self.named(namespace, &owner.name, object);
        object.meta_mut().owner_references = Some(vec![owner]);
        Manifest::new(object)
    }

    pub fn named<K: Resource>(self, namespace: &str, cluster: &str, mut object: K) -> K {
        let metadata = object.meta_mut();
        metadata.name = Some(self.name(cluster));
        metadata.namespace = Some(namespace.into());
        metadata.labels = Some(strings([(names::MANAGED_BY, names::MANAGER), (names::CLUSTER, cluster)]));
        object
    }

    /// What the cache has of it, if that is this Cluster's own.
    pub fn find<'a>(self, cluster: &ValidCluster, cached: &'a Dependents) -> Option<&'a ChildView> {
        let view = cached.children.get(self.kind, &self.name(&cluster.name));
        view.filter(|view| view.is_of(Some(&cluster.uid)))
    }

    /// The pod of a StatefulSet that is.
    pub fn pod<'a>(self, cluster: &ValidCluster, cached: &'a Dependents) -> Option<&'a PodView> {
        let set = self.find(cluster, cached)?;
        cached.pods.iter().find(|pod| pod.owner.as_ref() == Some(&set.uid)).map(AsRef::as_ref)
    }
}

/// A StatefulSet of one pod, or of none once a suspended cluster has drained, or while it is a master that sleeps.
pub fn single_pod(
    context: &BuildContext,
    child: Child,
    role: Role,
    template: PodTemplateSpec,
) -> StatefulSetSpec {
    let runs = if role == Role::Master { context.master.runs() } else { context.master != MasterPhase::Off };
    StatefulSetSpec {
        replicas: Some(runs.into()),
        service_name: Some(child.name(&context.cluster.name)),
        // The operator chooses the moment, and an unready pod must not block a fix.
        update_strategy: Some(StatefulSetUpdateStrategy {
            type_: Some("OnDelete".into()),
            rolling_update: None,
        }),
        pod_management_policy: Some("Parallel".into()),
        revision_history_limit: Some(1),
        selector: selecting(context.selector(role)),
        template,
        ..Default::default()
    }
}

pub fn claim(storage: &Storage) -> PersistentVolumeClaim {
    let requests = Some([("storage".into(), Quantity(storage.size.clone()))].into());
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        resources: Some(VolumeResourceRequirements { requests, limits: None }),
        storage_class_name: storage.storage_class_name.clone(),
        ..Default::default()
    };
    PersistentVolumeClaim { spec: Some(spec), ..Default::default() }
}

pub fn service_port(name: &str, number: u16) -> ServicePort {
    ServicePort {
        name: Some(name.into()),
        port: number.into(),
        protocol: Some("TCP".into()),
        ..Default::default()
    }
}

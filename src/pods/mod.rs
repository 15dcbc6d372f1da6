//! Pure: Spark's pods as we [build](SparkPod) them. `tidepool_client::pods` reads them back.

mod adaptation;
mod agent;
mod builder;
mod class_data;
pub mod devices;
pub mod gateway;
pub mod guard;
mod host_network;
mod jit;
pub mod keys;
mod launcher;
mod mempool;
mod off_limits;
pub mod redaction;
mod scratch;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Capabilities, Container, EnvVar, ResourceRequirements, SecurityContext};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use tidepool_api::ObjectKey;

pub use self::adaptation::Adaptation;
pub use self::builder::{
    Daemon, Jvm, SparkPod, claimed, config_map_volume, empty_dir, from_field, from_secret, optional,
    secret_volume,
};
use self::off_limits::OffLimits;
use crate::root_key::RootKey;

/// A driver writes here what its agent ships to the archive.
pub const KEPT_DIR: &str = "/var/lib/spark/kept";
/// What is said of a pod whose first address is not IPv4.
pub const NEEDS_IPV4: &str = "has an IPv6 address, which Tidepool does not support: \
                              use a cluster with IPv4, or a dual-stack one that has IPv4 first";

/// What the operator's own flags and identity add to every cluster. Changing the flags outdates no pod.
#[derive(Clone, Debug)]
pub struct OperatorConfig {
    /// The operator's namespace, from which the NetworkPolicies admit it.
    pub namespace: String,
    /// Our own image, which has the agent and the memory pool's Java binding.
    pub image: Option<String>,
    pub image_pull_policy: Option<String>,
    /// Whether clusters may have the agent at all.
    pub agent: bool,
    /// The size in bytes of the device plugin's unit.
    pub mempool_unit: i64,
    pub root_key: RootKey,
    /// The Secret in its namespace that has that key.
    pub root_key_secret: String,
    /// The service account that it runs as, if it does.
    pub account: Option<ObjectKey>,
}

#[cfg(test)]
impl Default for OperatorConfig {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            image: None,
            image_pull_policy: None,
            agent: true,
            mempool_unit: 64 << 20,
            root_key: RootKey::new(&[]),
            root_key_secret: "tidepool-root-key".into(),
            account: None,
        }
    }
}

impl OperatorConfig {
    fn off_limits(&self, namespace: &str) -> OffLimits {
        let account = self.account.as_ref().filter(|account| account.namespace == namespace);
        OffLimits {
            account: account.map(|account| account.name.clone()),
            root_key: (self.namespace == namespace).then(|| self.root_key_secret.clone()),
        }
    }

    /// A small container from our own image, if we know it.
    fn container(&self, name: &str, command: &[&str]) -> Option<Container> {
        Some(Container {
            name: name.into(),
            image: Some(self.image.clone()?),
            image_pull_policy: self.image_pull_policy.clone(),
            command: Some(command.iter().map(|word| word.to_string()).collect()),
            resources: Some(requesting("5m", 16)),
            security_context: Some(SecurityContext {
                read_only_root_filesystem: Some(true),
                ..unprivileged()
            }),
            ..Default::default()
        })
    }
}

/// Labels, annotations or Spark settings.
pub fn strings<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn selecting(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.into()), value_from: None }
}

fn requesting(cpu: &str, memory_mib: u32) -> ResourceRequirements {
    let requests =
        [("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(format!("{memory_mib}Mi")))];
    ResourceRequirements { requests: Some(requests.into()), ..Default::default() }
}

fn unprivileged() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
        ..Default::default()
    }
}

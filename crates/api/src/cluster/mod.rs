//! The `Cluster` resource as users write it. Doc comments here become the CRD's descriptions.

// Clippy takes two printer columns of the same type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod autoscaler;
mod connect;
mod gateway;
mod history;
mod master;
mod speed_ups;
mod warehouse;
mod worker_group;

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, ValidationRule,
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::autoscaler::{Autoscaler, DEFAULT_WINDOW, Policy, StepSettings};
pub use self::connect::{Connect, ValidConnect};
pub use self::gateway::{Gateway, Login, Ui, ValidGateway};
pub use self::history::{History, Place, ValidHistory};
pub use self::master::Master;
pub use self::speed_ups::SpeedUps;
pub use self::warehouse::{Catalog, Database, OwnMetastore, Tables, ValidWarehouse, Warehouse};
pub use self::worker_group::WorkerGroup;
use super::labels::Labels;
use super::python::Python;
use super::spark_conf::AUTHENTICATE;
use super::status::ClusterStatus;
use super::template::as_written;
use super::{names, scalars};

/// A StatefulSet's name may have 52 characters, and the master's ends in `-master`.
pub const LONGEST_NAME: usize = 45;

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tidepool.dev",
    version = "v1alpha1",
    kind = "Cluster",
    namespaced,
    shortname = "tpc",
    category = "tidepool",
    status = "ClusterStatus",
    doc = "A Spark standalone cluster whose workers follow demand.",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Wanted", type_ = "integer", json_path = ".status.workers.wanted"),
    printcolumn(name = "Slots", type_ = "integer", json_path = ".status.workers.slots"),
    printcolumn(name = "Workers", type_ = "integer", json_path = ".status.workers.ready"),
    printcolumn(name = "Busy", type_ = "integer", json_path = ".status.workers.busy"),
    printcolumn(
        name = "Limit",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Limited\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Queue", type_ = "string", json_path = ".spec.queue", priority = "1"),
    printcolumn(name = "Master", type_ = "string", json_path = ".status.masterUrl", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.autoscaler.policy != 'Step' || size(self.workerGroups) == 1",
    "message": "the Step policy scales a single worker group: remove the others, or use Demand",
    "fieldPath": ".workerGroups",
}]))]
pub struct ClusterSpec {
    /// The Spark image: an official one, or any with `SPARK_HOME` and `/bin/sh`.
    #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
    pub image: String,
    /// When a new image takes effect. `WhenIdle` waits until no application or driver is left, because
    /// Spark versions do not mix. `Rolling` replaces each worker as it falls idle.
    #[serde(default)]
    pub image_update: ImageUpdate,
    /// Spark settings for the master and the workers, of less than 256 KiB in all.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "scalars::settings")]
    pub spark_conf: BTreeMap<String, Value>,
    /// Whether its ports refuse callers without a key. They do by default, and the keys are generated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
    /// A secret from this namespace for Spark's own authentication, in place of the generated one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_secret_ref: Option<SecretRef>,
    /// The Queue whose share of the nodes this cluster uses.
    #[serde(default = "default_queue")]
    #[schemars(length(min = 1, max = 253))]
    pub queue: String,
    /// Drains the workers, then runs no pods.
    #[serde(default)]
    pub suspend: bool,
    /// How long busy workers may go on after suspension, deletion or a node drain.
    #[serde(default = "default_drain_timeout")]
    #[schemars(schema_with = "scalars::duration")]
    pub drain_timeout: String,
    /// A PodTemplateSpec for every pod that runs a job's code: workers, drivers and the Connect server. Each one's own
    /// template goes over it. Our container is `spark`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
    /// Packages for its Python jobs and for Connect, on drivers and executors alike.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<Python>,
    /// One catalog and one place for the tables of all its jobs and sessions. Both outlive the Cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warehouse: Option<Box<Warehouse>>,
    /// The master's pod.
    #[serde(default)]
    pub master: Master,
    /// Kinds of worker, in order of preference: an executor goes to the first that it fits.
    #[schemars(length(min = 1, max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "each worker group needs a name of its own",
    }]))]
    pub worker_groups: Vec<WorkerGroup>,
    /// How the number of workers is chosen.
    #[serde(default)]
    pub autoscaler: Autoscaler,
    /// The settings of all drivers. A driver of your own finds them in the Secret `<name>-client`.
    #[serde(default)]
    pub client: ClientSettings,
    /// Who may reach the master and the workers.
    #[serde(default)]
    pub network_policy: NetworkSettings,
    /// The sidecar that watches each pod's JVMs.
    #[serde(default)]
    pub agent: Agent,
    /// Spark Connect at `sc://<name>-connect:15002`. Its server runs only while it is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect: Option<Box<Connect>>,
    /// Read-only pages at `http://<name>-ui`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ui: Option<Ui>,
    /// Keep the output and the event log of every run. It turns `ui` on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Box<History>>,
    /// The small pod that serves those three, and wakes the master and the metastore.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Box<Gateway>>,
    /// What makes jobs answer sooner. All are on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speed_ups: Option<SpeedUps>,
    /// Up to 16 labels for all of its pods and for `tidepool usage`, such as a cost centre. An edit restarts nothing.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub pod_labels: Labels,
}

impl ClusterSpec {
    pub fn has_ui(&self) -> bool {
        self.ui.as_ref().map_or(self.history.is_some(), |ui| ui.enabled)
    }

    /// What it says of authentication, if anything. Spark's own setting counts only as a refusal.
    pub fn wants_keys(&self) -> Option<bool> {
        let sparks = self.spark_conf.get(AUTHENTICATE).map(as_written);
        let is_declined = sparks.is_some_and(|value| value.trim().eq_ignore_ascii_case("false"));
        self.authentication.map(|written| written.enabled).or(is_declined.then_some(false))
    }
}

impl Cluster {
    /// The part of every pod's revision that makes the pod restart: the annotation `restarted-at`, and a suffix for
    /// each setting that a pod reads only at its start. Running pods' revisions and the annotation `proven` contain
    /// these exact bytes.
    pub fn restart_token(&self) -> Option<String> {
        let mut token = self.annotations().get(names::RESTARTED_AT).cloned();
        let speed_ups = self.spec.speed_ups.unwrap_or_default();
        if self.spec.history.is_some() {
            token.get_or_insert_default().push_str("+history");
        }
        if !speed_ups.class_data {
            token.get_or_insert_default().push_str("-classData");
        }
        if !speed_ups.late_jit {
            token.get_or_insert_default().push_str("-lateJit");
        }
        token
    }
}

fn default_queue() -> String {
    "default".into()
}

fn default_drain_timeout() -> String {
    "10m".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ImageUpdate {
    #[default]
    WhenIdle,
    Rolling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Authentication {
    /// With `false`, whoever can reach its pods can run code and read output. A change takes effect when no
    /// application is left.
    #[serde(default = "yes")]
    pub enabled: bool,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key in it.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The size of the claim.
    #[schemars(schema_with = "scalars::size")]
    pub size: String,
    /// The claim's storage class. Defaults to the Kubernetes cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientSettings {
    /// Spark settings merged over ours in `spark-defaults.conf`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "scalars::settings")]
    pub spark_conf: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetworkSettings {
    /// Whether NetworkPolicies are made.
    pub enabled: bool,
    /// NetworkPolicy peers that may submit applications, beside the Cluster's own namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub clients: Vec<NetworkPolicyPeer>,
}

impl Default for NetworkSettings {
    fn default() -> Self {
        Self { enabled: true, clients: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Agent {
    /// Whether pods get the sidecar. The operator needs `--agent-image` for it, which the chart sets.
    pub enabled: bool,
}

impl Default for Agent {
    fn default() -> Self {
        Self { enabled: true }
    }
}

/// The CRD, with the rule on names, which only the schema's root can carry.
pub fn definition() -> CustomResourceDefinition {
    let mut crd = Cluster::crd();
    let roots = crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut());
    for root in roots {
        root.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: format!(
                "size(self.metadata.name) <= {LONGEST_NAME} && self.metadata.name.matches('^[a-z][-a-z0-9]*$')"
            ),
            message: Some(format!(
                "metadata.name becomes part of a Service's name, so it must start with a letter, have only \
                 lower-case letters, digits and '-', and be at most {LONGEST_NAME} characters long"
            )),
            ..Default::default()
        }]);
    }
    crd
}

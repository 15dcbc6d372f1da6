//! One of `spec.workerGroups`, as users write it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scalars;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.max >= self.min",
    "message": "max must not be below min",
    "fieldPath": ".max",
}]))]
pub struct WorkerGroup {
    /// Names the group in pod names and in the label `tidepool.dev/group`.
    #[schemars(length(max = 32), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Workers kept even when nothing runs.
    #[serde(default)]
    #[schemars(range(max = 10000))]
    pub min: u32,
    /// The most workers. Fenced and terminating pods do not count, nor does one that tries an edit.
    #[schemars(range(max = 10000))]
    pub max: u32,
    /// Cores that a worker offers to executors, and requests from Kubernetes.
    #[serde(default = "default_cores")]
    #[schemars(range(min = 1, max = 1024))]
    pub cores: u32,
    /// Memory that a worker offers to executors.
    #[serde(default = "default_memory")]
    #[schemars(schema_with = "scalars::size")]
    pub memory: String,
    /// Memory requested on top, for the daemon, off-heap use and Python. Defaults to a quarter of
    /// `memory`, and at least 768Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scalars::size")]
    pub memory_overhead: Option<String>,
    /// A hugepage-backed memory pool for each worker, in whole units of the device plugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scalars::size")]
    pub mempool: Option<String>,
    /// How long a worker may take to start, or wait for room on a node. Then its pod is withdrawn, the
    /// group backs off, and the next group is tried.
    #[serde(default = "default_start_timeout")]
    #[schemars(schema_with = "scalars::duration")]
    pub start_timeout: String,
    /// A PodTemplateSpec, merged over ours. Lists merge by name, and our container is `spark`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
}

fn default_cores() -> u32 {
    4
}

fn default_memory() -> String {
    "8Gi".into()
}

fn default_start_timeout() -> String {
    "5m".into()
}

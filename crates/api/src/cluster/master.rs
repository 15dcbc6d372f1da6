//! `spec.master`, as users write it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Storage;
use crate::scalars;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Master {
    /// Memory requested for the master, of which 60% is heap.
    #[schemars(schema_with = "scalars::size")]
    pub memory: String,
    /// A volume for recovery state, so that applications outlive the master's pod. No master starts without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// Without `storage`, the master gets a 1Gi claim of the default storage class, where that works. Set this to
    /// `false` for no claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_storage: Option<bool>,
    /// Once the Cluster has had no application and no worker for this long, the master goes, and the next job or call
    /// wakes it. At least 15s. By default it never sleeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scalars::duration")]
    pub sleep_after: Option<String>,
    /// A PodTemplateSpec, merged over ours. Lists merge by name, and our container is `spark`.
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
}

impl Default for Master {
    fn default() -> Self {
        Self {
            memory: "1Gi".into(),
            storage: None,
            default_storage: None,
            sleep_after: None,
            pod_template: Value::Null,
        }
    }
}

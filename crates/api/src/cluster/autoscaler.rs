//! `spec.autoscaler`, as users write it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scalars;

/// How long need must stay lower before workers go, unless the spec says otherwise.
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Autoscaler {
    /// `Demand` follows what applications ask for. `Step` is SPYT's rule.
    pub policy: Policy,
    /// Keeps each group at the number of workers that it has, within `min` and `max`.
    pub paused: bool,
    /// How often the master is read.
    #[schemars(schema_with = "scalars::duration")]
    pub period: String,
    /// Demand: how long need must stay lower before workers go.
    #[schemars(schema_with = "scalars::duration")]
    pub window: String,
    /// Demand: idle workers always kept.
    #[schemars(range(max = 10000))]
    pub min_free_workers: u32,
    /// How long shuffle files keep a worker once their application has no executors, or runs no jobs.
    #[schemars(schema_with = "scalars::duration")]
    pub shuffle_hold: String,
    /// The settings of the Step policy.
    pub step: StepSettings,
}

impl Default for Autoscaler {
    fn default() -> Self {
        Self {
            policy: Policy::Demand,
            paused: false,
            period: "1s".into(),
            window: format!("{}s", DEFAULT_WINDOW.as_secs()),
            min_free_workers: 0,
            shuffle_hold: "30m".into(),
            step: StepSettings::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Policy {
    Demand,
    Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.maxFreeWorkers >= self.minFreeWorkers",
    "message": "maxFreeWorkers must not be below minFreeWorkers",
    "fieldPath": ".maxFreeWorkers",
}]))]
pub struct StepSettings {
    /// How many periods a decrement waits after any change.
    #[schemars(range(max = 10000))]
    pub sliding_window_size: u32,
    /// Grow while fewer workers than this are idle.
    #[schemars(range(max = 10000))]
    pub min_free_workers: u32,
    /// Shrink while more workers than this are idle.
    #[schemars(range(max = 10000))]
    pub max_free_workers: u32,
    /// Workers added in one step.
    #[schemars(range(min = 1, max = 10000))]
    pub slot_increment_step: u32,
    /// Workers removed in one step.
    #[schemars(range(min = 1, max = 10000))]
    pub slot_decrement_step: u32,
}

impl Default for StepSettings {
    fn default() -> Self {
        Self {
            sliding_window_size: 1,
            min_free_workers: 1,
            max_free_workers: 1,
            slot_increment_step: 1,
            slot_decrement_step: 1,
        }
    }
}

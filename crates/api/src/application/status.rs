//! What the operator reports on an `Application`. It is also the record of which drivers have run.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How its run is going. With a schedule, its latest run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicationStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// `Scheduled` is between the runs of a schedule.
    pub phase: Phase,
    /// Why it waits, is short of executors, or ended, as one word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The same, and what would help.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The number of its latest driver, from 1.
    pub attempt: u32,
    /// How many drivers have ended, for whatever reason.
    pub ended_attempts: u32,
    /// How many of them had started and did not succeed, and so count against `retries`.
    pub failures: u32,
    /// How many of them have ended since one last ran for five minutes. The pause before the next doubles with each.
    #[serde(skip_serializing_if = "is_zero")]
    pub short_attempts: u32,
    /// Spark's ID for the latest driver's application. It is read from the driver's UI.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub app_id: String,
    /// The latest driver's pod.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub driver_pod: String,
    /// The latest driver's, once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// When the first driver started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// No driver starts before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_time: Option<Time>,
    /// When it ended for good.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
    /// From `startTime` to `endTime`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub duration: String,
    /// For a run of a schedule: the most executors that it wanted at once in its first minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_executors: Option<u32>,
    /// With a schedule: the same for the last run that had any. Workers for as many start ahead of the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_executors: Option<u32>,
    /// With a schedule: when its latest run was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_schedule_time: Option<Time>,
    /// With a schedule: when the next is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_schedule_time: Option<Time>,
    /// With a schedule: the Applications that are its runs, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<String>,
    /// `Complete` and `Failed`, as on a batch Job. While it runs, `HoldsNode` says that a node waits for it, and
    /// `EditPending` that its driver started before an edit. `Overdue` says that a schedule's run is due and has not
    /// been made, `TtlIgnored` that `ttl` has no effect, `SettingsIgnored` that some of `sparkConf` has none, and
    /// `SecretExposed` that a setting looks like a password.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::EnumIter,
    strum::IntoStaticStr,
    strum::Display,
)]
pub enum Phase {
    #[default]
    Waiting,
    Running,
    Succeeded,
    Failed,
    Suspended,
    Scheduled,
}

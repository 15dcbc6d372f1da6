//! The running stages that a Cluster's status lists.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Stage {
    /// Spark's ID of its application.
    pub app_id: String,
    /// Its number.
    pub id: u32,
    /// Where in the program it comes from.
    pub name: String,
    /// How many tasks it has.
    pub tasks: u32,
    /// Those that have succeeded.
    pub done: u32,
    /// Those that run.
    pub running: u32,
    /// A task that has run for far longer than the others did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub straggler: Option<Straggler>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Straggler {
    /// Its index in the stage.
    pub task: u32,
    /// The executor that runs it.
    pub executor: String,
    /// When it was launched.
    pub since: Time,
    /// What those that have succeeded took, on average.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual_seconds: Option<u32>,
}

impl Stage {
    /// `how_long` is the straggler's age in words.
    pub fn explain(&self, how_long: impl FnOnce(&Time) -> String) -> Option<String> {
        let (Self { app_id, id, .. }, Straggler { task, executor, since, usual_seconds }) =
            (self, self.straggler.as_ref()?);
        let usual =
            usual_seconds.map(|seconds| format!(", where the others took {seconds} s")).unwrap_or_default();
        Some(format!(
            "task {task} of stage {id} has run {} on executor {executor}{usual}. More workers would not speed it up: look \
             for skewed data or a call that hangs, with `tidepool profile --app {app_id} --executor {executor} --wall`",
            how_long(since)
        ))
    }
}

//! What the operator reports on a `Cluster`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reason::Reason;
use super::stage::Stage;

/// How many applications each list in the status names.
pub const LISTED: usize = 20;

/// What the operator last saw and decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// What drivers pass as `--master`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub master_url: String,
    /// Workers, over all groups.
    #[serde(default)]
    pub workers: WorkerCounts,
    /// The first 20 applications and drivers that have less than they ask for, or hold others up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Waiting>,
    /// The 20 applications that hold the most cores.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applications: Vec<Holder>,
    /// When the operator first saw this generation suspended. `drainTimeout` counts from here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended_at: Option<Time>,
    /// `Ready`, `Observed`, `Limited`, `Progressing`, `Recoverable` and `Authenticated`; with `ui`, `connect` or `history`, also `Gateway`, `Connect` and `History`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// What Spark Connect's clients dial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect_url: Option<String>,
    /// The UI's address inside the Kubernetes cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ui_url: Option<String>,
    /// The stages that run, up to five of each application. They may be 20 s old.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkerCounts {
    /// Workers that cannot be stopped, plus those that unmet demand would fill.
    pub need: u32,
    /// What the autoscaler asks for.
    pub wanted: u32,
    /// What the allocator granted.
    pub slots: u32,
    /// Registered with the master, and not fenced.
    pub ready: u32,
    /// Ready, with cores in use.
    pub busy: u32,
    /// Fenced, and not yet deleted.
    pub draining: u32,
    /// Started from an earlier spec.
    pub outdated: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    /// The ID of the application, or of the queued driver.
    pub app_id: String,
    /// Who submitted it. Spark does not say for a queued driver.
    pub user: String,
    /// Why it waits, as one word.
    pub reason: String,
    /// Why it waits, and what would help.
    pub message: String,
    /// When the operator first saw it wait.
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// The application's ID.
    pub app_id: String,
    /// Its name.
    pub name: String,
    /// Who submitted it.
    pub user: String,
    /// The cores that it was granted.
    pub cores: u32,
}

/// The types of a Cluster's conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum ConditionType {
    Ready,
    Observed,
    Limited,
    Progressing,
    Recoverable,
    Authenticated,
    Gateway,
    Connect,
    History,
    Warehouse,
}

/// Whether a condition is not as it is on a good day.
pub fn is_remarkable(condition: &Condition) -> bool {
    match condition.type_.parse() {
        Ok(ConditionType::Limited | ConditionType::Progressing) => condition.status == "True",
        Ok(ConditionType::Recoverable) | Err(_) => false,
        Ok(_) => condition.status != "True",
    }
}

/// The title and the message of each condition that is remarkable, gives an address of the gateway, says that the master
/// sleeps, or warns about the spec.
pub fn notable(conditions: &[Condition]) -> impl Iterator<Item = (String, &str)> {
    let is_gateways = |condition: &Condition| {
        matches!(
            condition.type_.parse(),
            Ok(ConditionType::Gateway
                | ConditionType::Connect
                | ConditionType::History
                | ConditionType::Warehouse)
        )
    };
    let may_have_note = |condition: &Condition| {
        matches!(
            condition.type_.parse(),
            Ok(ConditionType::Ready | ConditionType::Observed | ConditionType::Authenticated)
        ) && condition.status == "True"
    };
    let has_news = move |condition: &Condition| {
        (is_gateways(condition) || may_have_note(condition)) && !condition.message.is_empty()
    };
    conditions.iter().filter(move |condition| is_remarkable(condition) || has_news(condition)).map(
        move |condition| {
            let not = if condition.status == "True" || is_gateways(condition) { "" } else { "Not " };
            (
                format!(
                    "{not}{} ({})",
                    condition.type_,
                    tidepool_common::text::printable(&condition.reason, 64)
                ),
                condition.message.as_str(),
            )
        },
    )
}

impl ClusterStatus {
    /// Whether that condition gives one of these reasons.
    pub fn gives(&self, kind: ConditionType, reasons: &[Reason]) -> bool {
        let condition = self.condition(kind.into());
        condition.is_some_and(|condition| reasons.iter().any(|reason| reason.name() == condition.reason))
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }
}

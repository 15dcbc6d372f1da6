//! What the operator and a gateway tell each other, once a period. An upgrade replaces no gateway, so each side must
//! read every release of the other: fields are only added, and all have a default.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Id;
use crate::runs::{Census, Health};
use crate::usage::UsageInterval;

pub const PATH: &str = "/v1/exchange";
/// While the master sleeps, the operator only waits here. The gateway answers once somebody needs the operator.
pub const WAIT_PATH: &str = "/v1/wait";
/// It answers after this at the latest, since some networks drop a connection that is silent for five minutes.
pub const LONGEST_WAIT: Duration = Duration::from_secs(240);
/// The Connect server knows a shared job's sessions by a user's ID of this and the name of the job's pod.
pub const JOB_USER_PREFIX: &str = "tidepool-job:";

/// The notice that the operator sends. A new leader sends `null` until it has had a look.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayConfig {
    /// The UID of the Connect server's pod, until that has ended.
    pub server: Option<String>,
    /// Close that server's gate once no call has been in flight for this long.
    pub close_after_seconds: Option<u64>,
    /// End a session that has made no call for this long, unless it has a streaming query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_timeout_seconds: Option<u64>,
    /// Why no server will come, so that holding a call is of no use.
    pub refusal: Option<String>,
    /// What a held call waits for.
    pub delay: Option<String>,
    /// What keeps the history server from starting.
    pub history: Option<String>,
    /// What a driver is told that asks for the Cluster's own metastore.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metastore: Option<MetastoreNotice>,
    /// Whether a driver may register now. The operator says `false` here before it puts the master to sleep.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_master_awake: bool,
    /// The pods of the shared jobs that run or are about to. `None` if the operator cannot be sure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_jobs: Option<BTreeSet<String>>,
    /// The first page.
    pub page: Vec<Section>,
    /// For the archive.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sheets: Vec<UsageInterval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MetastoreNotice {
    /// Its `IP:PORT`, while its process runs.
    pub address: Option<String>,
    /// Otherwise, why not.
    pub why: String,
    /// Waiting for it is of no use.
    pub has_failed: bool,
}

/// All of it is plain text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Section {
    pub title: String,
    pub header: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub cells: Vec<String>,
    /// `master`, or Spark's ID of the worker or application that the first cell leads to.
    pub link: Option<String>,
}

/// The gateway's activity, which it sends in reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayReport {
    /// In flight, with those that are `held` for a server.
    pub calls: u32,
    pub held: u32,
    /// The server that gets no more calls, and so can be stopped.
    pub closed: Option<String>,
    /// What is wrong with its token or certificate.
    pub fault: Option<String>,
    /// Calls and page requests since it started, by [`Outcome`].
    pub requests: BTreeMap<String, u64>,
    pub archive: Option<Health>,
    /// A driver has asked for the Cluster's own metastore in the last few seconds.
    #[serde(rename = "wantsMetastore", skip_serializing_if = "std::ops::Not::not")]
    pub wants_metastore: bool,
    /// The same for the master.
    #[serde(rename = "wantsMaster", skip_serializing_if = "std::ops::Not::not")]
    pub wants_master: bool,
    #[serde(skip_serializing_if = "Callers::is_empty")]
    pub callers: Callers,
    /// Why a metastore that runs elsewhere cannot be reached.
    #[serde(rename = "metastoreFault", skip_serializing_if = "Option::is_none")]
    pub metastore_fault: Option<String>,
    /// The starts of the notice's sheets that need not be sent again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_sheets: Vec<i64>,
    /// The same for the outcomes in its census.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept_outcomes: Vec<Id>,
}

/// Who has a call to the Connect server in flight.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Callers {
    /// The pods of shared jobs.
    pub jobs: BTreeSet<String>,
    /// How many other sessions.
    pub others: u32,
}

impl Callers {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::IntoStaticStr)]
pub enum Outcome {
    Relayed,
    Unauthenticated,
    OverLimit,
    NoServer,
    ServerLost,
    PageServed,
    PageRefused,
    PageFailed,
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::typed;

    use super::*;

    #[test]
    fn the_first_form_is_still_read_and_later_fields_are_passed_over() {
        let page = json!([{"title": "t", "header": ["h"], "rows": [{"cells": ["c"], "link": "master"}]}]);
        let notice = json!({"server": "u", "closeAfterSeconds": 9, "refusal": "r", "delay": "d", "history": "h", "page": page});
        let archive = json!({"isOpen": true, "fault": "f", "isViewed": true});
        let activity = json!({"calls": 2, "held": 1, "closed": "u", "fault": "f", "requests": {"Relayed": 3}, "archive": archive});
        assert_eq!(json!(typed::<GatewayConfig>(notice.clone())), notice);
        assert_eq!(json!(typed::<GatewayReport>(activity.clone())), activity);
        assert_eq!(typed::<GatewayConfig>(json!({"later": 1})), GatewayConfig::default());
    }
}

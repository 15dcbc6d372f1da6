//! The `Application` resource as users write it. Doc comments here become the CRD's descriptions.

// Clippy takes two printer columns of the same type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

mod cron;
mod definition;
pub mod kubernetes_settings;
pub mod secret_reference;
pub mod settings;
pub mod shared;
mod sql;
mod status;
mod valid;

use std::collections::BTreeMap;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::cron::Timetable;
pub use self::definition::definition;
pub use self::status::{ApplicationStatus, Phase};
pub use self::valid::{ValidApplication, spark_mebibytes};
use super::digest::digest;
use super::python::Python;
use super::scalars;

/// How often a waiting `spark-submit` changes its annotation. An Application without the annotation is never cancelled.
pub const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);

/// A name is a label's value, and a scheduled run's has nine characters more.
pub const LONGEST_NAME: usize = 54;

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tidepool.dev",
    version = "v1alpha1",
    kind = "Application",
    namespaced,
    shortname = "tpa",
    category = "tidepool",
    status = "ApplicationStatus",
    doc = "A Spark job, run once or on a schedule, on a Cluster.",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Started", type_ = "date", json_path = ".status.startTime"),
    printcolumn(name = "Duration", type_ = "string", json_path = ".status.duration"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Attempt", type_ = "integer", json_path = ".status.attempt", priority = "1"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.cluster == oldSelf.cluster",
    "message": "an Application stays on its cluster: delete it and apply it again",
    "fieldPath": ".cluster",
}, {
    "rule": "has(self.schedule) == has(oldSelf.schedule)",
    "message": "a schedule cannot be added or removed: delete the Application and apply it again",
    "fieldPath": ".schedule",
}, {
    "rule": "!has(self.restart) || self.restart != 'Always' || self.retries == 0",
    "message": "restart: Always starts it again without limit, so retries would have no effect: remove one of them",
    "fieldPath": ".retries",
}]))]
pub struct ApplicationSpec {
    /// The Cluster to run on, in the same namespace.
    #[schemars(length(min = 1, max = 45), pattern("^[a-z][-a-z0-9]*$"))]
    pub cluster: String,
    /// The program: a key of `files`, a path in the image, or a URL that Spark can read. It is Python, R, a jar or SQL.
    #[schemars(length(min = 1, max = 2048))]
    pub main: String,
    /// For a jar whose manifest names none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub main_class: String,
    /// They reach the program exactly as written, but for references to `files.secret`. For SQL, each is
    /// `NAME=VALUE`, and gives the parameter `:NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// Files for the driver's working directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
    /// As spark-submit's `--py-files`: modules that the executors get too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub py_files: Vec<String>,
    /// As `--jars`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jars: Vec<String>,
    /// As `--packages`: Maven coordinates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// Packages for the driver and the executors, over the Cluster's and over the program's own inline metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<Python>,
    /// Spark settings, over the cluster's client settings. Those of Spark's own Kubernetes mode for the driver's pod work.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "scalars::settings")]
    pub spark_conf: BTreeMap<String, Value>,
    /// `Shared` runs a Python or SQL job as a client of the Cluster's Connect server, so it starts no JVM. The default
    /// is `Own`: a driver and executors of its own.
    #[serde(default, skip_serializing_if = "Session::is_own")]
    pub session: Session,
    /// The driver's pod.
    #[serde(default)]
    pub driver: Driver,
    /// How many more drivers may start after the first. Every driver that has started and does not succeed uses one,
    /// also if it is evicted, unless you suspend the Application.
    #[serde(default)]
    #[schemars(range(max = 1000))]
    pub retries: u32,
    /// `Always` is for streams: a new driver starts after any end, also after a success. The default is `Never`.
    #[serde(default, skip_serializing_if = "Restart::is_never")]
    pub restart: Restart,
    /// How long it may take, from its first driver's start. You can raise or lower it while the job runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scalars::duration")]
    pub timeout: Option<String>,
    /// How long after its end it is deleted, unless Argo CD, Flux or Helm tracks it. With a schedule, this is for each run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scalars::duration")]
    pub ttl: Option<String>,
    /// Stops the driver, and starts none. With a schedule, it only starts no further runs.
    #[serde(default)]
    pub suspend: bool,
    /// Runs it again and again, each time as an Application of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// Samples the driver and every executor from start to end, for `tidepool profile`. The Cluster needs `history`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<bool>,
    /// Who it is for, in `tidepool status` and `tidepool usage`. It is not authenticated, and gives no rights.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 100))]
    pub user: String,
    /// Labels for its driver's pod and for `tidepool usage`, over the Cluster's. An edit restarts nothing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pod_labels: BTreeMap<String, String>,
}

impl ApplicationSpec {
    /// A digest of the fields that only a new driver takes on. An edit of the others acts at once.
    pub fn driver_digest(&self) -> String {
        let for_driver = Self {
            retries: 0,
            restart: Restart::Never,
            timeout: None,
            ttl: None,
            suspend: false,
            pod_labels: BTreeMap::new(),
            ..self.clone()
        };
        digest(json!(for_driver))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Restart {
    #[default]
    Never,
    Always,
}

impl Restart {
    fn is_never(&self) -> bool {
        *self == Self::Never
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Session {
    #[default]
    Own,
    Shared,
}

impl Session {
    fn is_own(&self) -> bool {
        *self == Self::Own
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// A ConfigMap, each of whose keys becomes a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern("^[a-z0-9][-.a-z0-9]*$"))]
    pub config_map: Option<String>,
    /// The same for a Secret. With it, `${secret:KEY}` in a setting, an argument or a URL stands for that key's value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern("^[a-z0-9][-.a-z0-9]*$"))]
    pub secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Driver {
    /// Cores that it requests.
    #[schemars(range(min = 1, max = 1024))]
    pub cores: u32,
    /// Its heap. The pod requests `spark.driver.memoryOverhead` on top: by default a tenth, or for Python and R
    /// 40%, and at least 384Mi. Spark's settings for that share and that least amount count too. A shared job's pod
    /// requests just this much.
    #[schemars(schema_with = "scalars::size")]
    pub memory: String,
    /// Defaults to the image that the cluster runs now. It needs the same version of Spark.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// A PodTemplateSpec, merged over ours and the Cluster's. Lists merge by name, and our container is `spark`.
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
}

impl Default for Driver {
    fn default() -> Self {
        Self { cores: 1, memory: "1Gi".into(), image: String::new(), pod_template: Value::Null }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// Five fields as in a crontab, a word such as `@daily`, or an interval such as `@every 15m`.
    #[schemars(length(min = 1, max = 200))]
    pub cron: String,
    /// A name from the IANA database.
    #[serde(default = "default_time_zone")]
    pub time_zone: String,
    /// When a run is due and the last has not ended: `Forbid` waits for it, `Replace` deletes it, and `Allow`
    /// runs both.
    #[serde(default)]
    pub concurrency: Concurrency,
}

fn default_time_zone() -> String {
    "Etc/UTC".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Concurrency {
    #[default]
    Forbid,
    Replace,
    Allow,
}

//! `spec.connect`, as users write it and as it is parsed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{NameRef, SecretRef};
use crate::application::ValidApplication;
use crate::digest::digest;
use crate::field::{Invalid, duration, mebibytes, secret};
use crate::spark_conf::{self, SparkConf};
use crate::template::Template;
use crate::valid::ValidCluster;
use crate::{names, scalars};

/// A session must outlive the pause between two calls of one query, also while a new gateway starts.
const LEAST_IDLE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connect {
    /// Whether it is served. The image needs a Connect server, as Spark 4's have.
    pub enabled: bool,
    /// How long a session lasts after its last call, and the server after the last of all. An active streaming query keeps both. At least 15s.
    #[serde(default = "default_idle_timeout")]
    #[schemars(schema_with = "scalars::duration")]
    pub idle_timeout: String,
    /// The server's heap. Its pod requests a tenth more, and at least 384Mi more.
    #[serde(default = "default_memory")]
    #[schemars(schema_with = "scalars::size")]
    pub memory: String,
    /// A token of your own that clients may present, beside the generated one, from a Secret in this namespace.
    pub token_secret_ref: Option<SecretRef>,
    /// A Secret with `tls.crt` and `tls.key`. The address then speaks only TLS, which `;token=` insists on.
    pub tls_secret_ref: Option<NameRef>,
    /// Spark settings for the server, over the cluster's client settings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "scalars::settings")]
    pub spark_conf: BTreeMap<String, Value>,
    /// A PodTemplateSpec, merged over ours. Lists merge by name, and our container is `spark`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
}

fn default_idle_timeout() -> String {
    "1h".into()
}

fn default_memory() -> String {
    "2Gi".into()
}

#[derive(Clone, Debug)]
pub struct ValidConnect {
    pub idle_timeout: Duration,
    pub token: Option<SecretRef>,
    pub tls: Option<String>,
    /// To Spark and to the allocator, the server is one more driver.
    pub server: Arc<ValidApplication>,
    pub revision: String,
}

impl ValidConnect {
    pub(crate) fn new(written: &Connect, cluster: &ValidCluster) -> Result<Self, Invalid> {
        let idle_timeout = duration("spec.connect.idleTimeout", &written.idle_timeout)?;
        if idle_timeout < LEAST_IDLE_TIMEOUT {
            let problem =
                format!("must be at least {LEAST_IDLE_TIMEOUT:?}, or sessions would end under their queries");
            return Err(Invalid::new("spec.connect.idleTimeout", problem));
        }
        let token = written
            .token_secret_ref
            .as_ref()
            .map(|reference| secret("spec.connect.tokenSecretRef", reference))
            .transpose()?;
        let tls = written
            .tls_secret_ref
            .as_ref()
            .map(|reference| SecretRef { name: reference.name.clone(), key: "tls.crt".into() });
        let tls = tls
            .map(|reference| secret("spec.connect.tlsSecretRef", &reference))
            .transpose()?
            .map(|reference| reference.name);
        let memory_mib = mebibytes("spec.connect.memory", &written.memory, 480)?;
        let template =
            Template::check("spec.connect.podTemplate", &written.pod_template)?.over(&cluster.job_template);
        let theirs = spark_conf::for_connect("spec.connect.sparkConf", &written.spark_conf)?;
        let mut revision = digest(json!([
            idle_timeout.as_secs(),
            memory_mib,
            token,
            template,
            theirs,
            cluster.client_conf,
            cluster.agent,
            cluster.restart_token,
        ]));
        if !cluster.requirements.is_empty() {
            revision = digest(json!([revision, cluster.requirements]));
        }

        let ours = [
            ("spark.scheduler.mode", "FAIR"),
            ("spark.dynamicAllocation.initialExecutors", "1"),
            // Spark would end a session together with its streaming queries, so the gateway ends idle ones instead.
            ("spark.connect.session.manager.defaultSessionTimeout", "-1"),
            // Connect plans each query anew, so a finished one's shuffle files would only keep a worker.
            ("spark.sql.connect.shuffleDependency.fileCleanup.enabled", "true"),
            // By these two the operator sees work for which no call is in flight.
            ("spark.ui.enabled", "true"),
            ("spark.sql.streaming.metricsEnabled", "true"),
        ];
        let mut conf = SparkConf::from(ours.map(|(key, value)| (key.into(), value.into())));
        conf.extend(theirs);
        let server = ValidApplication {
            name: names::server(&cluster.name),
            generation: cluster.generation,
            main: "spark-internal".into(),
            main_class: Some(names::SERVER_CLASS.into()),
            conf,
            cores: 1,
            memory_mib,
            template,
            ..ValidApplication::default()
        };
        Ok(Self { idle_timeout, token, tls, server: Arc::new(server), revision })
    }
}

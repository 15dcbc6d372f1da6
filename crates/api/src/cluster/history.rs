//! `spec.history`, as users write it and as it is parsed.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{NameRef, SecretRef, Storage};
use crate::digest::digest;
use crate::field::{Invalid, duration, mebibytes, secret};
use crate::scalars;
use crate::template::Template;
use crate::valid::ValidCluster;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// One ReadWriteOnce volume, whose claim `<name>-archive` outlives the Cluster. Without this and `url`, 10Gi.
    pub storage: Option<Storage>,
    /// An object store in its place, as `s3://BUCKET/PREFIX`.
    #[schemars(length(max = 512))]
    pub url: Option<String>,
    /// A Secret with `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY`, and `AWS_REGION` or `AWS_ENDPOINT_URL`. Without it,
    /// the identity of the gateway's pod.
    pub secret_ref: Option<NameRef>,
    /// How long a run is kept after its end.
    #[serde(default = "default_retention")]
    #[schemars(schema_with = "scalars::duration")]
    pub retention: String,
    /// How long usage is kept. Without it, 400 days, or `retention` if that is longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "scalars::duration")]
    pub usage_retention: Option<String>,
    /// The most that is kept of one application, and again of its driver's output. An event log may take half.
    #[serde(default = "default_cap")]
    #[schemars(schema_with = "scalars::size")]
    pub max_per_application: String,
    /// A PodTemplateSpec for Spark's history server, merged over ours. Our container is `spark`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
}

fn default_retention() -> String {
    "168h".into()
}

fn default_cap() -> String {
    "1Gi".into()
}

#[derive(Clone, Debug)]
pub struct ValidHistory {
    pub place: Place,
    pub retention: Duration,
    /// `None` leaves it to the gateway.
    pub usage_retention: Option<Duration>,
    pub most_mib: u32,
    /// Of the history server.
    pub template: Template,
    pub revision: String,
}

#[derive(Clone, Debug, Serialize)]
pub enum Place {
    Volume {
        claim: Storage,
        mib: u32,
    },
    /// The address ends in the Cluster's namespace and name, so Clusters can share a prefix.
    Bucket {
        url: String,
        secret: Option<String>,
    },
}

impl ValidHistory {
    pub(crate) fn new(written: &History, cluster: &ValidCluster) -> Result<Self, Invalid> {
        let refuse = |field: &str, problem: &str| Err(Invalid::new(format!("spec.history{field}"), problem));
        let place = match (&written.url, &written.storage, &written.secret_ref) {
            _ if !cluster.agent => {
                return refuse("", "is shipped by the agent: set spec.agent.enabled to true");
            }
            (Some(_), Some(_), _) => {
                return refuse(".url", "the archive is in one place: remove this, or storage");
            }
            (None, _, Some(_)) => {
                return refuse(".secretRef", "is for an object store: add url, or remove this");
            }
            (None, claim, None) => {
                let claim =
                    claim.clone().unwrap_or(Storage { size: "10Gi".into(), storage_class_name: None });
                Place::Volume { mib: mebibytes("spec.history.storage.size", &claim.size, 2)?, claim }
            }
            (Some(url), None, reference) => {
                let is_plain = |word: &str| {
                    word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=".contains(c))
                        && !word.trim_matches('.').is_empty()
                };
                let rest = url.trim().trim_end_matches('/').split_once("://");
                let Some(("s3" | "s3a", rest)) = rest.filter(|(_, rest)| rest.split('/').all(is_plain))
                else {
                    let problem = "must be s3://BUCKET or s3://BUCKET/PREFIX, in letters, digits and '-_.='. An endpoint \
                                   goes into the Secret, as AWS_ENDPOINT_URL";
                    return refuse(".url", problem);
                };
                let reference =
                    reference.as_ref().map(|named| SecretRef { name: named.name.clone(), key: "any".into() });
                let reference =
                    reference.map(|named| secret("spec.history.secretRef", &named)).transpose()?;
                let url = format!("s3://{rest}/{}/{}", cluster.namespace, cluster.name);
                Place::Bucket { url, secret: reference.map(|named| named.name) }
            }
        };
        let template = Template::check("spec.history.podTemplate", &written.pod_template)?;
        let usage_retention = match &written.usage_retention {
            Some(text) => Some(duration("spec.history.usageRetention", text)?),
            None => None,
        };
        Ok(Self {
            place,
            usage_retention,
            retention: duration("spec.history.retention", &written.retention)?,
            most_mib: mebibytes("spec.history.maxPerApplication", &written.max_per_application, 2)?,
            revision: digest(json!([template])),
            template,
        })
    }

    /// Its part of the gateway's revision. A later field joins only when it is set, so that an upgrade replaces no gateway.
    pub(crate) fn gateway_settings(&self) -> Value {
        let mut settings = vec![json!(self.place), json!(self.retention.as_secs()), json!(self.most_mib)];
        if let Some(retention) = self.usage_retention {
            settings.push(json!({"usageRetention": retention.as_secs()}));
        }
        Value::Array(settings)
    }
}

//! `spec.gateway` and `spec.ui`, as users write them and as they are parsed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{LONGEST_NAME, ValidHistory};
use crate::digest::digest;
use crate::field::Invalid;
use crate::template::Template;
use crate::valid::ValidCluster;
use crate::{names, scalars};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ui {
    /// Whether they are served.
    #[serde(default = "super::yes")]
    pub enabled: bool,
    /// `Token`, the default, asks a browser for the Cluster's token. `None` is for an ingress with its own login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<Login>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Login {
    #[default]
    Token,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    /// A PodTemplateSpec, merged over ours. Lists merge by name, and our container is `gateway`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "scalars::unchecked_object")]
    pub pod_template: Value,
}

#[derive(Clone, Debug)]
pub struct ValidGateway {
    pub template: Template,
    pub revision: String,
}

impl ValidGateway {
    /// `None` if the cluster has nothing for a gateway to serve.
    pub(crate) fn new(written: Option<&Gateway>, cluster: &ValidCluster) -> Result<Option<Self>, Invalid> {
        if cluster.connect.is_none()
            && !cluster.ui
            && cluster.history.is_none()
            && cluster.warehouse.is_none()
            && cluster.master.sleep_after.is_none()
        {
            return Ok(None);
        }
        if cluster.name.len() >= LONGEST_NAME {
            let problem =
                format!("needs a Cluster with a name of under {LONGEST_NAME} characters, for its gateway's");
            return Err(Invalid::new("spec.gateway", problem));
        }
        let written = written.map_or(&Value::Null, |gateway| &gateway.pod_template);
        let template = Template::around("spec.gateway.podTemplate", written, &[names::GATEWAY])?;
        let secrets = cluster.connect.as_ref().map(|connect| json!([connect.token, connect.tls]));
        let archive = cluster.history.as_ref().map(ValidHistory::gateway_settings);
        let mut revision = digest(json!([secrets, cluster.ui, archive, template, cluster.restart_token]));
        if let Some(warehouse) = &cluster.warehouse {
            revision = digest(json!([revision, warehouse.gateway_settings()]));
        }
        if cluster.master.sleep_after.is_some() {
            revision = digest(json!([revision, "wake"]));
        }
        Ok(Some(Self { template, revision }))
    }
}

#[cfg(test)]
mod tests {
    use tidepool_testkit::{merged, stored_cluster};

    use super::*;
    use crate::cluster::Cluster;

    fn check(fields: Value) -> Result<ValidCluster, Invalid> {
        let spec = json!({"image": "spark", "workerGroups": [{"name": "a", "max": 1}], "connect": {"enabled": true}});
        ValidCluster::try_from(&stored_cluster::<Cluster>(merged(spec, fields)))
    }

    #[test]
    fn what_would_not_be_honoured_is_refused_by_name() {
        let conf =
            |key: &str| (json!({"connect": {"sparkConf": {key: "x"}}}), format!("connect.sparkConf[{key}]"));
        let spark = json!({"podTemplate": {"spec": {"containers": [{"name": "spark"}]}}});
        for (fields, field) in [
            conf("spark.master"),
            conf("spark.driver.memory"),
            conf("spark.connect.grpc.binding.port"),
            conf("spark.connect.authenticate.token"),
            conf("spark.connect.session.manager.defaultSessionTimeout"),
            (json!({"connect": {"idleTimeout": "5s"}}), "connect.idleTimeout".into()),
            (json!({"connect": {"tlsSecretRef": {"name": "My TLS"}}}), "connect.tlsSecretRef.name".into()),
            (json!({"history": {}, "agent": {"enabled": false}}), "history".into()),
            (json!({"history": {"url": "s3://a", "storage": {"size": "1Gi"}}}), "history.url".into()),
            (json!({"history": {"url": "https://a/b"}}), "history.url".into()),
            (json!({"history": {"url": "s3://a/../b"}}), "history.url".into()),
            (json!({"history": {"secretRef": {"name": "a"}}}), "history.secretRef".into()),
            (json!({"gateway": spark}), "gateway.podTemplate.spec.containers[0].name".into()),
        ] {
            assert_eq!(check(fields).unwrap_err().field, format!("spec.{field}"));
        }
    }

    #[test]
    fn usage_retention_replaces_a_gateway_only_when_it_is_set() {
        let settings =
            |history| check(json!({"history": history})).unwrap().history.unwrap().gateway_settings();
        assert_eq!(settings(json!({})).as_array().unwrap()[1..], [json!(604_800), json!(1024)]);
        assert_ne!(settings(json!({"usageRetention": "720h"})), settings(json!({})));
    }

    /// If these change, upgrading the operator replaces every gateway and ends every session.
    #[test]
    fn revisions_are_the_same_in_every_release() {
        let revisions = |fields| {
            check(fields)
                .map(|cluster| [cluster.connect.unwrap().revision, cluster.gateway.unwrap().revision])
                .unwrap()
        };
        assert_eq!(revisions(json!({})), ["96460b0cec13a721", "1bc434ac66f6d66a"]);
        assert_eq!(revisions(json!({"connect": {"memory": "4Gi"}}))[1], revisions(json!({}))[1]);
    }
}

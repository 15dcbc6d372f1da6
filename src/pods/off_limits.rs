//! Keeps a pod in the operator's own namespace from taking on the operator's powers.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};
use tidepool_api::field::Invalid;

/// What no pod in one namespace may use.
#[derive(Clone, Debug, Default)]
pub struct OffLimits {
    /// The operator's service account, which may make pods in every namespace.
    pub account: Option<String>,
    /// The Secret from which the keys of all Clusters come.
    pub root_key: Option<String>,
}

impl OffLimits {
    /// `field` is the template that has been laid over `pod`.
    pub fn check(&self, pod: &PodSpec, field: &str) -> Result<(), Invalid> {
        let names = [&pod.service_account_name, &pod.service_account];
        let named = names.into_iter().flatten().map(String::as_str).find(|name| !name.is_empty());
        let implied = (pod.automount_service_account_token != Some(false)).then_some("default");
        if let Some(account) = self.account.as_deref().filter(|account| named.or(implied) == Some(account)) {
            let problem = format!(
                "may not be {account:?}, which is the operator's own: give jobs an account of their own"
            );
            return Err(Invalid::new(format!("{field}.spec.serviceAccountName"), problem));
        }
        if let Some(secret) = self.root_key.as_deref().filter(|secret| mentions(&json!(pod), secret)) {
            return Err(Invalid::new(
                "spec",
                format!("may not name the Secret {secret:?}, which is the operator's own"),
            ));
        }
        Ok(())
    }
}

/// A pod can name a Secret in a dozen places, and Kubernetes adds to them.
fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(|value| mentions(value, name)),
        Value::Array(items) => items.iter().any(|value| mentions(value, name)),
        other => other == name,
    }
}

#[cfg(test)]
mod tests {
    use tidepool_testkit::typed;

    use super::*;

    #[test]
    fn a_pod_gets_neither_the_operators_account_nor_its_key() {
        let limits =
            OffLimits { account: Some("tidepool".into()), root_key: Some("tidepool-root-key".into()) };
        let from_key = json!([{"secretRef": {"name": "tidepool-root-key"}}]);
        for (pod, is_allowed) in [
            (json!({}), true),
            (json!({"serviceAccountName": "etl"}), true),
            (json!({"serviceAccountName": "tidepool"}), false),
            (json!({"serviceAccount": "tidepool"}), false),
            (json!({"volumes": [{"name": "a", "secret": {"secretName": "tidepool-root-key"}}]}), false),
            (json!({"containers": [{"name": "spark", "envFrom": from_key}]}), false),
        ] {
            assert_eq!(limits.check(&typed(pod.clone()), "spec").is_ok(), is_allowed, "{pod}");
            assert!(OffLimits::default().check(&typed(pod), "spec").is_ok());
        }
    }
}

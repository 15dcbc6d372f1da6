//! The objects other than pods that a resource owns. We keep them as they should be by server-side apply.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use serde_json::Value;
use tidepool_api::digest::digest;
use tidepool_api::names;
use tidepool_api::quantity::Quantity;
use tidepool_api::valid::ImageAndAuth;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr)]
pub enum Kind {
    NetworkPolicy,
    PodDisruptionBudget,
    Service,
    ConfigMap,
    PersistentVolumeClaim,
    StatefulSet,
}

impl Kind {
    pub fn group_and_plural(self) -> (&'static str, &'static str) {
        match self {
            Self::NetworkPolicy => ("networking.k8s.io", "networkpolicies"),
            Self::PodDisruptionBudget => ("policy", "poddisruptionbudgets"),
            Self::Service => ("", "services"),
            Self::ConfigMap => ("", "configmaps"),
            Self::PersistentVolumeClaim => ("", "persistentvolumeclaims"),
            Self::StatefulSet => ("apps", "statefulsets"),
        }
    }

    pub fn resource(self) -> ApiResource {
        let (group, plural) = self.group_and_plural();
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", self.into()), plural)
    }

    /// Only a claim's size can be edited, and that cannot be taken back.
    pub fn undoes_edits(self) -> bool {
        self != Self::PersistentVolumeClaim
    }
}

/// A child as it should be, ready for server-side apply.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub object: Value,
    /// Also in the object's annotations, so that comparing needs only metadata.
    pub digest: String,
}

impl Manifest {
    pub fn new(mut object: impl kube::Resource + serde::Serialize) -> Self {
        let digest = digest(serde_json::json!(object));
        object.meta_mut().annotations.get_or_insert_default().insert(names::APPLIED.into(), digest.clone());
        Self { object: serde_json::json!(object), digest }
    }

    /// Whether applying it to `found` is sure to change nothing. A field that is missing shows in the
    /// object. One that was added to a selector or a rule of ours shows only in its managers.
    pub fn is_met_by(&self, found: &DynamicObject) -> bool {
        let is_an_edit = |entry: &ManagedFieldsEntry| {
            let mut fields = entry.fields_v1.iter().flat_map(|fields| fields.0.as_object()).flatten();
            entry.manager.as_deref() != Some(names::MANAGER)
                && fields.any(|(field, _)| !matches!(field.as_str(), "f:metadata" | "f:status"))
        };
        !found.metadata.managed_fields.iter().flatten().any(is_an_edit)
            && contains(&serde_json::json!(found), &self.object)
    }
}

/// The API server adds defaults, drops what is empty, and respells quantities.
fn contains(found: &Value, ours: &Value) -> bool {
    match (found, ours) {
        (Value::Object(_) | Value::Null, Value::Object(ours)) => {
            ours.iter().all(|(field, ours)| contains(found.get(field).unwrap_or_default(), ours))
        }
        (Value::Array(found), Value::Array(ours)) => {
            found.len() == ours.len() && found.iter().zip(ours).all(|(found, ours)| contains(found, ours))
        }
        (Value::String(found), Value::String(ours)) => {
            found == ours || found.parse::<Quantity>().is_ok_and(|amount| ours.parse() == Ok(amount))
        }
        (Value::Null, _) => ours == false || ours == "" || ours.as_array().is_some_and(Vec::is_empty),
        _ => found == ours,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChildView {
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub created: Option<Timestamp>,
    pub owner: Option<String>,
    /// It is meant to have none.
    pub is_kept: bool,
    pub deleting: bool,
    /// The digest of what we last applied. `None` while someone else may have edited it since.
    pub applied: Option<String>,
    pub image_and_auth: Option<ImageAndAuth>,
    /// The annotation [`names::RECOVERY`].
    pub recovery: Option<Box<str>>,
    /// It has the annotation [`names::SECRETS`].
    pub has_secrets: bool,
    /// It is a claim that has a volume.
    pub is_bound: bool,
}

impl ChildView {
    pub fn is_of(&self, uid: Option<&String>) -> bool {
        self.owner.as_ref() == uid || (self.owner.is_none() && self.is_kept)
    }
}

impl From<&ObjectMeta> for ChildView {
    fn from(metadata: &ObjectMeta) -> Self {
        let annotation = |key| metadata.annotations.as_ref()?.get(key);
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            resource_version: metadata.resource_version.clone().unwrap_or_default(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            owner: tidepool_client::pods::controller_uid(metadata),
            is_kept: annotation(names::KEPT).is_some(),
            deleting: metadata.deletion_timestamp.is_some(),
            applied: annotation(names::APPLIED).cloned(),
            image_and_auth: annotation(names::LOCKSTEP).and_then(|text| serde_json::from_str(text).ok()),
            recovery: annotation(names::RECOVERY).map(|text| text.as_str().into()),
            has_secrets: annotation(names::SECRETS).is_some(),
            is_bound: annotation("pv.kubernetes.io/bind-completed").is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::{merged, typed};

    use super::*;

    #[test]
    fn an_edit_is_told_from_what_the_api_server_does() {
        let ours = json!({"metadata": {}, "spec": {"size": "1024Mi", "open": false, "ports": [{"port": 1}]}});
        let stored = json!({"metadata": {}, "spec": {"size": "1Gi", "ports": [{"port": 1, "target": 1}]}});
        let managed = |field: &str| json!({"metadata": {"managedFields": [{"manager": "kubectl", "fieldsV1": {field: {}}}]}});
        for (edit, is_met) in [
            (json!({}), true),
            (managed("f:status"), true),
            (managed("f:spec"), false),
            (json!({"spec": {"size": null}}), false),
            (json!({"spec": {"open": true}}), false),
            (json!({"spec": {"ports": []}}), false),
        ] {
            let manifest = Manifest { object: ours.clone(), digest: String::new() };
            assert_eq!(manifest.is_met_by(&typed(merged(stored.clone(), edit.clone()))), is_met, "{edit}");
        }
    }
}

//! Users' pod templates: what they may say, and how they merge over ours.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Map, Value};

use super::field::Invalid;
use super::names;
use super::quantity::{Quantity, QuantityError};

const FORBIDDEN: &[(&str, &str)] = &[
    ("/metadata/name", "the operator names pods"),
    ("/metadata/generateName", "the operator names pods"),
    ("/metadata/namespace", "pods run in the Cluster's namespace"),
    ("/metadata/ownerReferences", "the Cluster owns its pods"),
    ("/metadata/finalizers", "a stopped worker has to go"),
    ("/spec/nodeName", "it bypasses the scheduler and the allocator: use nodeSelector"),
    ("/spec/restartPolicy", "the operator replaces workers that end"),
];

/// A template that parses as a `PodTemplateSpec` and sets nothing that is the operator's.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Template(Map<String, Value>);

impl Template {
    pub fn check(field: &str, written: &Value) -> Result<Self, Invalid> {
        Self::around(field, written, &[names::CONTAINER, names::AGENT])
    }

    /// For a pod with these containers of ours, of which the first is its reason.
    pub fn around(field: &str, written: &Value, containers: &[&str]) -> Result<Self, Invalid> {
        if written.is_null() {
            return Ok(Self::default());
        }
        let invalid = |path: &str, problem: &str| Invalid::new(format!("{field}.{path}"), problem);
        let mut unknown = None;
        let mut note = |path: serde_ignored::Path| {
            unknown.get_or_insert(path.to_string().replace(".?", ""));
        };
        let parsed: PodTemplateSpec =
            serde_path_to_error::deserialize(serde_ignored::Deserializer::new(written, &mut note))
                .map_err(|error| invalid(&error.path().to_string(), &error.inner().to_string()))?;
        if let Some(path) = unknown {
            return Err(invalid(
                &path,
                "a PodTemplateSpec has no such field: check its spelling and indentation",
            ));
        }
        for (pointer, why) in FORBIDDEN {
            if written.pointer(pointer).is_some() {
                return Err(invalid(
                    &pointer[1..].replace('/', "."),
                    &format!("may not be set, because {why}"),
                ));
            }
        }
        let metadata = parsed.metadata.unwrap_or_default();
        for (kind, map) in [("labels", metadata.labels), ("annotations", metadata.annotations)] {
            let ours = |key: &String| key.starts_with(names::PREFIX) || key == names::MANAGED_BY;
            if let Some(key) = map.unwrap_or_default().into_keys().find(ours) {
                return Err(invalid(
                    &format!("metadata.{kind}[{key}]"),
                    "may not be set, because it is the operator's",
                ));
            }
        }
        for (index, container) in parsed.spec.unwrap_or_default().containers.iter().enumerate() {
            if container.name.is_empty() {
                return Err(invalid(
                    &format!("spec.containers[{index}].name"),
                    &format!("is missing: ours is `{}`", containers[0]),
                ));
            }
            if container.image.is_none() && !containers.contains(&container.name.as_str()) {
                let problem = format!(
                    "{:?} would be a new container, which needs an image: ours is `{}`",
                    container.name, containers[0]
                );
                return Err(invalid(&format!("spec.containers[{index}].name"), &problem));
            }
            if container.name == names::CONTAINER && container.image.is_some() {
                let problem = "may not be set, because Spark versions do not mix: use spec.image";
                return Err(invalid(&format!("spec.containers[{index}].image"), problem));
            }
        }
        check_quantities(field, written, false)?;
        Ok(Self(written.as_object().cloned().unwrap_or_default()))
    }

    /// What it says of the `spark` container.
    pub fn spark(&self) -> Option<&Value> {
        let containers = self.0.get("spec")?.get("containers")?.as_array()?;
        containers.iter().find(|container| container["name"] == names::CONTAINER)
    }

    /// The least memory that it requests for the `spark` container or limits it to: as written, and in bytes.
    pub fn spark_memory(&self) -> Option<(String, i64)> {
        let spark = self.spark()?;
        let amounts =
            ["/resources/requests/memory", "/resources/limits/memory"].into_iter().filter_map(|path| {
                let written = as_written(spark.pointer(path)?);
                Some((written.parse::<Quantity>().ok()?.units(), written))
            });
        amounts.min().map(|(bytes, written)| (written, bytes))
    }

    pub fn uses_host_network(&self) -> bool {
        self.0.get("spec").is_some_and(|spec| spec["hostNetwork"] == true)
    }

    pub fn annotates(&self, key: &str) -> bool {
        self.0.get("metadata").and_then(|metadata| metadata.get("annotations")?.get(key)).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a pod that works for jobs: it has their volumes, variables and identity, but not their size or their ports.
    pub fn for_helper(&self) -> Self {
        let mut template = self.clone();
        let Some(Value::Object(spec)) = template.0.get_mut("spec") else { return template };
        for field in ["hostNetwork", "hostname", "subdomain", "resources", "activeDeadlineSeconds"] {
            spec.remove(field);
        }
        let containers = spec.get_mut("containers").and_then(Value::as_array_mut).into_iter().flatten();
        for spark in containers.filter(|container| container["name"] == names::CONTAINER) {
            if let Value::Object(fields) = spark {
                fields.retain(|field, _| {
                    !["resources", "ports"].contains(&field.as_str()) && !field.ends_with("Probe")
                });
            }
        }
        template
    }

    /// Only those variables of the `spark` container whose names begin with `prefix`.
    pub fn variables(&self, prefix: &str) -> Self {
        let all = self.spark().and_then(|spark| spark["env"].as_array()).into_iter().flatten();
        let env: Vec<_> = all
            .filter(|variable| variable["name"].as_str().is_some_and(|name| name.starts_with(prefix)))
            .collect();
        if env.is_empty() {
            return Self::default();
        }
        let spec = serde_json::json!({"containers": [{"name": names::CONTAINER, "env": env}]});
        Self(Map::from_iter([("spec".into(), spec)]))
    }

    /// Both as one template, in which this one wins.
    pub fn over(&self, beneath: &Self) -> Self {
        if beneath.0.is_empty() {
            return self.clone();
        }
        let mut both = Value::Object(beneath.0.clone());
        self.merge_over(&mut both);
        Self(both.as_object().cloned().unwrap_or_default())
    }

    /// Lays the template over `ours`.
    pub fn merge_over(&self, ours: &mut Value) {
        merge_fields(ours, &self.0);
    }
}

/// The API server refuses a bad quantity without saying which it was.
fn check_quantities(path: &str, value: &Value, is_amount: bool) -> Result<(), Invalid> {
    match value {
        Value::Object(fields) => fields.iter().try_for_each(|(field, value)| match field.as_str() {
            // Users choose the keys of these.
            "labels" | "annotations" | "nodeSelector" | "matchLabels" | "volumeAttributes" | "options" => {
                Ok(())
            }
            "requests" | "limits" | "overhead" | "sizeLimit" => {
                check_quantities(&format!("{path}.{field}"), value, true)
            }
            _ => check_quantities(&format!("{path}.{field}"), value, is_amount),
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| check_quantities(&format!("{path}[{index}]"), item, false)),
        Value::String(text) if is_amount => match text.trim().parse::<Quantity>() {
            Err(error @ QuantityError::Malformed(_)) => Err(Invalid::new(path, error.to_string())),
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

/// YAML makes `2` a number and `2Gi` a string.
pub fn as_written(amount: &Value) -> String {
    amount.as_str().map_or_else(|| amount.to_string(), String::from)
}

fn merge_fields(ours: &mut Value, theirs: &Map<String, Value>) {
    let Value::Object(ours) = ours else {
        *ours = Value::Object(theirs.clone());
        return;
    };
    for (field, value) in theirs {
        match (ours.get_mut(field), value) {
            // YAML makes a null of a key with nothing under it, which nobody means as "remove".
            (_, Value::Null) => {}
            (Some(old), Value::Object(fields)) if !field.ends_with("Probe") => merge_fields(old, fields),
            (Some(Value::Array(old)), Value::Array(items)) => merge_list(field, old, items),
            _ => drop(ours.insert(field.clone(), value.clone())),
        }
    }
}

/// Only containers merge field by field. A variable, a volume or a probe has one source, so the
/// user's replaces ours.
fn merge_list(field: &str, ours: &mut Vec<Value>, theirs: &[Value]) {
    let key = match field {
        "volumeMounts" => "mountPath",
        "hostAliases" => "ip",
        "ports" => "containerPort",
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => "name",
        // Only users' templates have these, and each adds to those beneath it.
        "envFrom" | "tolerations" => {
            ours.retain(|old| !theirs.contains(old));
            return ours.extend_from_slice(theirs);
        }
        _ => return theirs.clone_into(ours),
    };
    for item in theirs {
        match (ours.iter_mut().find(|old| old[key] == item[key]), item) {
            (Some(old), Value::Object(fields)) if field.ends_with("ontainers") => merge_fields(old, fields),
            (Some(old), _) => old.clone_from(item),
            (None, _) => ours.push(item.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(template: Value) -> String {
        Template::check("t", &template).unwrap_err().to_string()
    }

    #[test]
    fn each_forbidden_setting_is_refused_by_name() {
        for (template, field) in [
            (json!({"metadata": {"name": "x"}}), "t.metadata.name"),
            (json!({"metadata": {"generateName": "x"}}), "t.metadata.generateName"),
            (json!({"metadata": {"namespace": "x"}}), "t.metadata.namespace"),
            (json!({"metadata": {"ownerReferences": []}}), "t.metadata.ownerReferences"),
            (json!({"metadata": {"finalizers": ["a/b"]}}), "t.metadata.finalizers"),
            (
                json!({"metadata": {"labels": {"tidepool.dev/role": "x"}}}),
                "t.metadata.labels[tidepool.dev/role]",
            ),
            (
                json!({"metadata": {"annotations": {"tidepool.dev/drain": ""}}}),
                "t.metadata.annotations[tidepool.dev/drain]",
            ),
            (json!({"spec": {"nodeName": "x"}}), "t.spec.nodeName"),
            (json!({"spec": {"restartPolicy": "Always"}}), "t.spec.restartPolicy"),
            (
                json!({"spec": {"containers": [{"name": "spark", "image": "x"}]}}),
                "t.spec.containers[0].image",
            ),
        ] {
            let refusal = refusal(template);
            assert!(refusal.starts_with(&format!("{field}: may not be set")), "{refusal}");
        }
    }

    #[test]
    fn a_template_that_does_not_parse_says_where() {
        let wrong_type = refusal(json!({"spec": {"containers": [{"name": "spark", "env": "A=b"}]}}));
        assert!(wrong_type.starts_with("t.spec.containers[0].env: invalid type"), "{wrong_type}");
        let typo = refusal(json!({"spec": {"nodeSelektor": {}}}));
        assert!(typo.starts_with("t.spec.nodeSelektor: "), "{typo}");
    }

    #[test]
    fn a_bad_quantity_and_a_misnamed_container_are_named() {
        let container = |container| refusal(json!({"spec": {"containers": [container]}}));
        let quantity = container(json!({"name": "spark", "resources": {"limits": {"memory": "16g"}}}));
        assert!(
            quantity.starts_with("t.spec.containers[0].resources.limits.memory: \"16g\" is not"),
            "{quantity}"
        );
        assert!(container(json!({"name": "worker"})).ends_with("ours is `spark`"));
        assert!(Template::check("t", &json!({"metadata": {"labels": {"limits": "none"}}})).is_ok());
    }

    #[test]
    fn a_jobs_own_secrets_join_the_clusters() {
        let with = |secrets: &[&str]| {
            let sources = Vec::from_iter(secrets.iter().map(|name| json!({"secretRef": {"name": name}})));
            Template::check("t", &json!({"spec": {"containers": [{"name": "spark", "envFrom": sources}]}}))
                .unwrap()
        };
        assert_eq!(with(&["db", "a"]).over(&with(&["a", "s3"])), with(&["s3", "db", "a"]));
    }

    #[test]
    fn lists_merge_by_name() {
        let mut ours = json!({"spec": {"containers": [
            {"name": "spark", "image": "i", "env": [{"name": "A", "valueFrom": {}}, {"name": "B", "value": "b"}]},
        ]}});
        let theirs = json!({"spec": {"containers": [
            {"name": "extra", "image": "e"},
            {"name": "spark", "env": [{"name": "A", "value": "a"}], "resources": {"requests": {"cpu": 0.5}}},
        ]}});
        Template::check("t", &theirs).unwrap().merge_over(&mut ours);
        let spark = json!({
            "name": "spark",
            "image": "i",
            "env": [{"name": "A", "value": "a"}, {"name": "B", "value": "b"}],
            "resources": {"requests": {"cpu": 0.5}},
        });
        assert_eq!(ours, json!({"spec": {"containers": [spark, {"name": "extra", "image": "e"}]}}));
    }
}

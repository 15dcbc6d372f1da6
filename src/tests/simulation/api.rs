//! The API server's answers to the operator's calls, with its preconditions.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_api::application::Application;
use tidepool_api::names;
use tidepool_client::pods::{Intent, Role, Stop};
use tidepool_testkit::typed;

use super::kube::cluster_of;
use super::world::World;

/// A call that is neither a list nor a watch.
pub struct Call {
    pub method: String,
    pub plural: String,
    /// Empty for a create.
    pub name: String,
    pub is_dry_run: bool,
    pub body: Vec<u8>,
}

/// The object, or a status code with its reason and message.
pub type Answer = Result<String, (u16, &'static str, &'static str)>;

const NOT_FOUND: (u16, &str, &str) = (404, "NotFound", "not found");
const EXISTS: (u16, &str, &str) = (409, "AlreadyExists", "already exists");
const MODIFIED: (u16, &str, &str) = (409, "Conflict", "the object has been modified");
const NAMESAKE: (u16, &str, &str) = (409, "Conflict", "Precondition failed: UID in precondition");

/// `wanted` is metadata, or a delete's preconditions.
fn check(
    wanted: &Value,
    uid: Option<&String>,
    version: Option<&String>,
) -> Result<(), (u16, &'static str, &'static str)> {
    let holds = |field: &str, is: Option<&String>| {
        wanted[field].as_str().is_none_or(|text| is.is_some_and(|is| is == text))
    };
    match (holds("uid", uid), holds("resourceVersion", version)) {
        (false, _) => Err(NAMESAKE),
        (_, false) => Err(MODIFIED),
        _ => Ok(()),
    }
}

impl World {
    pub fn answer(&mut self, call: &Call) -> Answer {
        let body = || serde_json::from_slice::<Value>(&call.body).expect("JSON");
        let (name, key) = (call.name.as_str(), (call.plural.clone(), call.name.clone()));
        match (call.method.as_str(), call.plural.as_str()) {
            // Only the second cluster finds a default storage class, so that masters run with a claim and without.
            ("POST", "persistentvolumeclaims") if body()["metadata"]["labels"][names::CLUSTER] == "c1" => {
                Ok(r#"{"metadata":{},"spec":{"storageClassName":"standard"}}"#.into())
            }
            ("POST", plural) if call.is_dry_run || plural == "events" => Ok(r#"{"metadata":{}}"#.into()),
            // No pod of the model reads one.
            ("PUT", "secrets") => Ok(r#"{"metadata":{}}"#.into()),
            ("GET", plural @ ("pods" | "clusters" | "applications")) => {
                self.kube.watches.get(plural, name).ok_or(NOT_FOUND)
            }
            ("POST", "pods") => self.create(serde_json::from_slice(&call.body).expect("a pod")),
            ("PATCH", "pods") => self.patch_pod(name, &body()),
            (method, "applications") => self.write_job(method, name, body()),
            ("DELETE", "pods") => self.delete(name, &body()),
            ("PATCH", "clusters") => self.patch_cluster(cluster_of(name), body()),
            ("PATCH", "queues") => {
                let queue: Value =
                    serde_json::from_str(&self.kube.watches.get("queues", name).ok_or(NOT_FOUND)?)
                        .expect("JSON");
                check(
                    &body()["metadata"],
                    None,
                    typed::<Option<String>>(queue["metadata"]["resourceVersion"].clone()).as_ref(),
                )?;
                Ok(self.kube.put_queue(name, &queue["spec"], &body()["status"]))
            }
            ("GET", _) => Ok(self.kube.children.get(&key).ok_or(NOT_FOUND)?.object.to_string()),
            ("PATCH", _) => self.apply_child(key, body()),
            ("DELETE", _) => {
                let child = self.kube.children.get(&key).ok_or(NOT_FOUND)?;
                check(&body()["preconditions"], Some(&child.view.uid), None)?;
                let object = child.object.to_string();
                self.kube.remove_child(&key);
                Ok(object)
            }
            (method, plural) => panic!("the model has no {method} for {plural}"),
        }
    }

    fn write_job(&mut self, method: &str, name: &str, mut body: Value) -> Answer {
        if method == "POST" {
            let object: Application = typed(body);
            let is_new = !self.jobs.objects.contains_key(&object.name_any());
            return if is_new { Ok(self.create_job(object)) } else { Err(EXISTS) };
        }
        let mut object = self.jobs.objects.get(name).ok_or(NOT_FOUND)?.clone();
        let wanted = &body[if method == "DELETE" { "preconditions" } else { "metadata" }];
        check(wanted, object.metadata.uid.as_ref(), object.metadata.resource_version.as_ref())?;
        if method == "DELETE" {
            return Ok(self.remove_job(name));
        }
        let status = object.status.insert(typed(body["status"].take()));
        self.note("Application status", || {
            format!("{name} {} {} {}", status.attempt, status.phase, status.reason)
        });
        Ok(self.put_job(object))
    }

    fn patch_cluster(&mut self, c: usize, mut patch: Value) -> Answer {
        let mut cluster = self.kube.clusters[c].clone().ok_or(NOT_FOUND)?;
        check(&patch["metadata"], cluster.metadata.uid.as_ref(), cluster.metadata.resource_version.as_ref())?;
        if let Some(shapes) = patch["metadata"]["annotations"][names::PROVEN].as_str() {
            cluster.annotations_mut().insert(names::PROVEN.into(), shapes.into());
            self.note("shapes recorded", || format!("c{c} {shapes}"));
        } else if patch["status"].is_null() {
            cluster.metadata.finalizers = typed(patch["metadata"]["finalizers"].take());
            if cluster.metadata.deletion_timestamp.is_some() {
                self.note("Cluster released", || format!("c{c}"));
            }
        } else {
            let status = cluster.status.insert(typed(patch["status"].take()));
            self.note("status", || {
                let reasons: Vec<_> = status.conditions.iter().map(|condition| &condition.reason).collect();
                let waiting: Vec<_> = status.waiting.iter().map(|waiting| &waiting.reason).collect();
                format!("c{c} {:?} {reasons:?} {waiting:?}", status.workers)
            });
        }
        Ok(self.kube.put_cluster(c, cluster))
    }

    fn apply_child(&mut self, key: (String, String), mut object: Value) -> Answer {
        let (c, old) = (cluster_of(&key.1), self.kube.children.get(&key));
        check(&object["metadata"], old.map(|old| &old.view.uid), None)?;
        if let Some(old) =
            old.filter(|old| old.object["metadata"]["annotations"] == object["metadata"]["annotations"])
        {
            return Ok(old.object.to_string());
        }
        let (uid, generation) = old.map(|old| (old.view.uid.clone(), old.view.generation)).unzip();
        object["metadata"]["uid"] = uid.unwrap_or_else(|| self.kube.watches.next_version()).into();
        if matches!(key.0.as_str(), "statefulsets" | "networkpolicies" | "poddisruptionbudgets") {
            object["metadata"]["generation"] = json!(generation.flatten().unwrap_or(0) + 1);
        }
        if key.0 == "statefulsets" {
            let spec = &object["spec"];
            if spec["replicas"] == 0 && key.1.ends_with("-master") {
                self.check_sleep(c, object["metadata"]["ownerReferences"][0]["uid"].as_str());
            }
            self.kube.templates.remove(&key.1);
            if spec["replicas"] == 1 {
                self.kube.templates.insert(key.1.clone(), typed(spec["template"].clone()));
            }
            if spec["replicas"] == 1 && key.1.ends_with("-master") {
                self.check_guards(c, object["metadata"]["ownerReferences"][0]["uid"].as_str());
            }
        }
        self.note("child applied", || format!("{key:?}"));
        self.kube.put_child(key.clone(), object);
        Ok(self.kube.children[&key].object.to_string())
    }

    fn create(&mut self, pod: core::Pod) -> Answer {
        let name = pod.metadata.name.clone().expect("a pod has a name");
        if self.kube.pods.contains_key(&name) {
            return Err(EXISTS);
        }
        let created = self.create_pod(pod);
        let view = self.kube.pods[&name].view.clone();
        if view.role == Some(Role::Packages) {
            return Ok(created);
        }
        if view.driver.is_some() {
            self.note(
                if view.role == Some(Role::Connect) { "server woken" } else { "driver created" },
                || name.clone(),
            );
            return Ok(created);
        }
        self.note(if view.replaces.is_some() { "replacement created" } else { "worker created" }, || {
            name.clone()
        });
        if name.rsplit('-').next().is_some_and(|suffix| suffix.starts_with('s')) {
            self.note("earlier shape created", String::new);
        }
        self.check_guards(cluster_of(&name), view.owner.as_deref());
        if view.replaces.is_none() {
            self.check_limits(cluster_of(&name), &view);
        }
        Ok(created)
    }

    fn patch_pod(&mut self, name: &str, patch: &Value) -> Answer {
        let (view, metadata) = (&self.kube.pods.get(name).ok_or(NOT_FOUND)?.view, &patch["metadata"]);
        check(metadata, Some(&view.uid), None)?;
        if let Some(intent) = metadata["annotations"][names::INTENT].as_str().and_then(Intent::parse) {
            self.check_intent(view.uid.clone(), intent);
        }
        if let Some(stop) = metadata["annotations"][names::STOP].as_str().and_then(Stop::parse) {
            self.check_stop(name, stop.cause);
        }
        self.note("pod patched", || format!("{name} {} {}", metadata["labels"], metadata["annotations"]));
        let deadline = patch["spec"]["activeDeadlineSeconds"].as_i64();
        deadline.iter().for_each(|_| self.note("driver stopped", || name.into()));
        let merge = |map: &mut Option<BTreeMap<String, String>>, patch: &Value| {
            for (key, value) in patch.as_object().into_iter().flatten() {
                match value.as_str() {
                    Some(value) => map.get_or_insert_default().insert(key.clone(), value.into()),
                    None => map.get_or_insert_default().remove(key),
                };
            }
        };
        Ok(self.kube.edit_pod(name, |pod| {
            merge(&mut pod.metadata.labels, &metadata["labels"]);
            merge(&mut pod.metadata.annotations, &metadata["annotations"]);
            pod.metadata.finalizers.take_if(|_| !metadata["$deleteFromPrimitiveList/finalizers"].is_null());
            let spec = pod.spec.get_or_insert_default();
            spec.active_deadline_seconds = deadline.or(spec.active_deadline_seconds);
        }))
    }

    fn delete(&mut self, name: &str, options: &Value) -> Answer {
        let view = self.kube.pods.get(name).ok_or(NOT_FOUND)?.view.clone();
        check(&options["preconditions"], Some(&view.uid), Some(&view.resource_version))?;
        let is_forced = options["gracePeriodSeconds"] == 0;
        if view.deleting && !is_forced {
            return self.kube.watches.get("pods", name).ok_or(NOT_FOUND);
        }
        match view.role {
            _ if view.deleting => {}
            Some(Role::Packages) => {}
            Some(Role::Driver) => self.check_driver_deletion(name),
            Some(Role::Connect | Role::Gateway) => self.check_door_deletion(name),
            _ => self.check_deletion(cluster_of(name), &view),
        }
        if is_forced {
            self.note("lost pod abandoned", || name.into());
            return Ok(self.force_pod(name));
        }
        Ok(self.delete_pod(name))
    }
}

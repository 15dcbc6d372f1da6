//! The writes that one object makes: to itself, its pods and its children. Each names the UID that it was
//! decided for, and puts its reply in the cache.

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ObjectMeta, Patch, Preconditions, PropagationPolicy};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use tidepool_api::{ObjectKey, names};
use tidepool_client::pods::{PodView, Stop};
use tokio::sync::Semaphore;

use super::cache::{Cache, Managed, NamedChild, Object};
use super::child::{ChildView, Kind, Manifest};
use super::kubernetes::{Error, Kubernetes, applying, creating, patching};

/// A new leader reads every child once, and must not open a connection for each object of a large fleet.
static CHILD_READS: Semaphore = Semaphore::const_new(32);

/// A pod as we saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: String,
    pub uid: String,
}

impl From<&PodView> for Target {
    fn from(pod: &PodView) -> Self {
        Self { name: pod.name.clone(), uid: pod.uid.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The world had moved on, so nothing was done. The next round decides afresh.
    Outdated,
    /// Something that we do not own has the name.
    NameTaken,
    Failed(String),
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        match error {
            Error::NotLeader => Self::Outdated,
            error if error.code() == Some(409) => Self::Outdated,
            error => Self::Failed(error.to_string()),
        }
    }
}

pub struct Writer<'a, K> {
    pub kubernetes: &'a Kubernetes,
    pub cache: &'a Cache<K>,
    pub key: &'a ObjectKey,
    pub metadata: &'a ObjectMeta,
}

impl<K: Managed> Writer<'_, K> {
    fn objects(&self) -> Api<Object<K>> {
        self.kubernetes.typed(&self.key.namespace)
    }

    fn pods(&self) -> Api<Pod> {
        self.kubernetes.typed(&self.key.namespace)
    }

    /// Whether the API server itself has no later spec than ours.
    pub async fn is_current(&self) -> Result<bool, Error> {
        let live = self.kubernetes.call(self.objects().get(&self.key.name)).await?;
        Ok((&live.meta().uid, live.meta().generation) == (&self.metadata.uid, self.metadata.generation))
    }

    /// Puts the API server's own copy of the object in the cache, after a write whose outcome is unknown.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.wrote_object(self.kubernetes.call(self.objects().get(&self.key.name)).await).map(drop)
    }

    /// Adds our finalizer or drops it, if that changes anything.
    pub async fn keep_finalizer(&self, keep: bool) -> Result<(), Error> {
        let present = || self.metadata.finalizers.iter().flatten().map(String::as_str);
        let is_deleted = self.metadata.deletion_timestamp.is_some();
        if present().any(|finalizer| finalizer == names::FINALIZER) == keep || (keep && is_deleted) {
            return Ok(());
        }
        let others = present().filter(|other| *other != names::FINALIZER);
        let finalizers: Vec<_> = others.chain(keep.then_some(names::FINALIZER)).collect();
        let metadata = json!({"resourceVersion": self.metadata.resource_version, "finalizers": finalizers});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let write = async { self.objects().patch(&self.key.name, &patching(), &patch).await };
        self.wrote_object(self.kubernetes.call(write).await).map(drop)
    }

    pub async fn annotate(&self, key: &str, value: &str) -> Result<Outcome, Error> {
        let patch =
            Patch::Merge(json!({"metadata": {"uid": self.metadata.uid, "annotations": {key: value}}}));
        let write = async { self.objects().patch(&self.key.name, &patching(), &patch).await };
        Ok(if self.wrote_object(self.kubernetes.call(write).await)? {
            Outcome::Done
        } else {
            Outcome::Outdated
        })
    }

    /// Says whether the object was still there.
    pub async fn write_status(&self, status: &impl Serialize) -> Result<bool, Error> {
        self.apply_status(status, json!({"name": self.key.name, "uid": self.metadata.uid})).await
    }

    /// The same, for a status that follows from the last, and so must not be written over any other.
    pub async fn advance_status(&self, status: &impl Serialize) -> Result<bool, Error> {
        let uid = &self.metadata.uid;
        let version = &self.metadata.resource_version;
        self.apply_status(status, json!({"name": self.key.name, "uid": uid, "resourceVersion": version}))
            .await
    }

    async fn apply_status(&self, status: &impl Serialize, metadata: Value) -> Result<bool, Error> {
        let patch = Patch::Apply(json!({
            "apiVersion": K::api_version(&()),
            "kind": K::kind(&()),
            "metadata": metadata,
            "status": status,
        }));
        let write = async { self.objects().patch_status(&self.key.name, &applying(), &patch).await };
        self.wrote_object(self.kubernetes.call(write).await)
    }

    fn wrote_object(&self, reply: Result<Object<K>, Error>) -> Result<bool, Error> {
        match reply {
            Err(error) if error.code() == Some(404) => return Ok(false),
            reply => self.cache.wrote_object(self.key, reply?),
        }
        Ok(true)
    }

    /// Creates or updates a child, unless it is as it should be, or is someone else's. If it is written, so are these
    /// `secrets` just before.
    pub async fn apply_child(
        &self,
        kind: Kind,
        name: String,
        mut manifest: Manifest,
        secrets: &[Secret],
    ) -> Result<Outcome, Error> {
        let objects = self.kubernetes.dynamic(&self.key.namespace, &kind.resource());
        // Server-side apply would adopt whatever has the name, and the cache has only what is labelled.
        let turn = CHILD_READS.acquire().await;
        let found = self.kubernetes.call(objects.get_opt(&name)).await?;
        drop(turn);
        let stored = match found {
            Some(found) if !ChildView::from(&found.metadata).is_of(self.metadata.uid.as_ref()) => {
                return Ok(Outcome::NameTaken);
            }
            Some(found) if manifest.is_met_by(&found) => found,
            found => {
                self.write_secrets(secrets).await?;
                if let Some((found, metadata)) = found.zip(manifest.object.get_mut("metadata")) {
                    metadata["uid"] = json!(found.metadata.uid);
                }
                self.kubernetes
                    .call(objects.patch(&name, &applying(), &Patch::Apply(manifest.object)))
                    .await?
            }
        };
        self.cache.wrote_child(self.key, NamedChild { kind, name, view: ChildView::from(&stored.metadata) });
        Ok(Outcome::Done)
    }

    /// Creates or replaces each. The API server refuses to replace one of another type.
    pub async fn write_secrets(&self, secrets: &[Secret]) -> Result<(), Error> {
        let api = self.kubernetes.typed::<Secret>(&self.key.namespace);
        for secret in secrets {
            let name = secret.name_any();
            // A full quota refuses a create even if the Secret exists.
            let written = match self.kubernetes.call(api.replace(&name, &creating(), secret)).await {
                Err(error) if error.code() == Some(404) => {
                    self.kubernetes.call(api.create(&creating(), secret)).await
                }
                replaced => replaced,
            };
            written.map_err(|error| match error.code() {
                Some(422) => Error::Other(format!(
                    "the Secret {name} is someone else's, so delete it, or rename the {}: {error}",
                    K::kind(&())
                )),
                _ => error,
            })?;
        }
        Ok(())
    }

    pub async fn remove_child(&self, kind: Kind, name: &str, uid: &str) -> Result<Outcome, Error> {
        let objects = self.kubernetes.dynamic(&self.key.namespace, &kind.resource());
        let reply = self.kubernetes.call(objects.delete(name, &only(uid, None))).await;
        let outcome = self.unless_gone(uid, reply)?.map_or(Outcome::Outdated, |_| Outcome::Done);
        self.cache.forget(self.key, uid);
        Ok(outcome)
    }

    /// A pod of ours that has the name already is the one whose creation's reply was lost.
    pub async fn create_pod(&self, name: &str, pod: &Pod) -> Result<Outcome, Error> {
        let (pod, outcome) = match self.kubernetes.call(self.pods().create(&creating(), pod)).await {
            Err(Error::Refused(status)) if status.is_already_exists() => {
                let Some(found) = self.kubernetes.call(self.pods().get_opt(name)).await? else {
                    return Ok(Outcome::Outdated);
                };
                (found, Outcome::Outdated)
            }
            reply => (reply?, Outcome::Done),
        };
        let view = PodView::from(&pod);
        let watched = pod.metadata.labels.is_some_and(|labels| labels.get(K::LABEL) == Some(&self.key.name));
        if view.owner != self.metadata.uid || !watched {
            return Ok(Outcome::NameTaken);
        }
        self.cache.wrote_pod(self.key, view);
        Ok(outcome)
    }

    /// Merges these into the pod's labels and annotations. A null removes one.
    pub async fn patch_pod(&self, pod: &Target, labels: Value, annotations: Value) -> Result<Outcome, Error> {
        let metadata = json!({"uid": pod.uid, "labels": labels, "annotations": annotations});
        self.change_pod(pod, Patch::Merge(json!({"metadata": metadata}))).await
    }

    /// Takes one finalizer off a pod, and leaves any others.
    pub async fn release_pod(&self, pod: &Target, finalizer: &str) -> Result<Outcome, Error> {
        self.change_pod(pod, release(pod, finalizer)).await
    }

    /// The same outside a round, where nothing keeps a late reply from bringing a deleted pod back into the cache. So
    /// the reply is not kept.
    pub async fn release_orphan(&self, pod: &Target, finalizer: &str) -> Result<(), Error> {
        let patch = release(pod, finalizer);
        let reply = self.kubernetes.call(self.pods().patch(&pod.name, &patching(), &patch)).await;
        self.unless_gone(&pod.uid, reply).map(drop)
    }

    /// Has its kubelet end a pod, which unlike a delete keeps its logs.
    pub async fn stop_pod(&self, pod: &Target, why: Option<Stop>) -> Result<Outcome, Error> {
        let mut patch = json!({"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": 1}});
        if let Some(why) = why {
            patch["metadata"]["annotations"] = json!({names::STOP: why.annotation()});
        }
        self.change_pod(pod, Patch::Merge(patch)).await
    }

    /// Asks the API server itself, and says whether the pod exists.
    pub async fn look_for_pod(&self, name: &str) -> Result<bool, Error> {
        let found = self.kubernetes.call(self.pods().get_opt(name)).await?;
        Ok(found.map(|pod| self.cache.wrote_pod(self.key, PodView::from(&pod))).is_some())
    }

    /// Deletes this object or another of its kind, unless it has gone.
    pub async fn delete_object(&self, name: &str, uid: &str) -> Result<(), Error> {
        let options =
            DeleteParams { propagation_policy: Some(PropagationPolicy::Background), ..only(uid, None) };
        let reply = self.kubernetes.call(self.objects().delete(name, &options)).await;
        self.unless_gone(uid, reply).map(drop)
    }

    async fn change_pod(&self, pod: &Target, patch: Patch<Value>) -> Result<Outcome, Error> {
        let reply = self.kubernetes.call(self.pods().patch(&pod.name, &patching(), &patch)).await;
        let Some(reply) = self.unless_gone(&pod.uid, reply)? else { return Ok(Outcome::Outdated) };
        let view = PodView::from(&reply);
        // A pod that is ending may already have lost its IP to another.
        let outcome = if view.deleting { Outcome::Outdated } else { Outcome::Done };
        self.cache.wrote_pod(self.key, view);
        Ok(outcome)
    }

    /// With a `resource_version`, the pod must not have changed at all since we looked.
    pub async fn delete_pod(
        &self,
        pod: &Target,
        resource_version: Option<String>,
        grace_period_seconds: Option<u32>,
    ) -> Result<Outcome, Error> {
        let options = DeleteParams { grace_period_seconds, ..only(&pod.uid, resource_version) };
        let reply = self.kubernetes.call(self.pods().delete(&pod.name, &options)).await;
        let Some(reply) = self.unless_gone(&pod.uid, reply)? else { return Ok(Outcome::Outdated) };
        let lingers = |left: &Pod| {
            left.metadata.deletion_grace_period_seconds.is_some_and(|grace| grace > 0)
                || left
                    .metadata
                    .finalizers
                    .iter()
                    .flatten()
                    .any(|finalizer| finalizer == names::OUTCOME_FINALIZER)
        };
        match reply.left().filter(lingers) {
            Some(terminating) => self.cache.wrote_pod(self.key, PodView::from(&terminating)),
            None => self.cache.forget(self.key, &pod.uid),
        }
        Ok(Outcome::Done)
    }

    /// `None`, and out of the cache, if the object with that UID no longer exists.
    fn unless_gone<T>(&self, uid: &str, reply: Result<T, Error>) -> Result<Option<T>, Error> {
        let is_gone = |error: &Error| match error.code() {
            Some(404) => true,
            Some(409) => error.to_string().contains("UID"),
            Some(422) => error.to_string().contains("metadata.uid"),
            _ => false,
        };
        match reply {
            Err(error) if is_gone(&error) => {
                self.cache.forget(self.key, uid);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

fn release(pod: &Target, finalizer: &str) -> Patch<Value> {
    Patch::Strategic(
        json!({"metadata": {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [finalizer]}}),
    )
}

fn only(uid: &str, resource_version: Option<String>) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.into()), resource_version })
}

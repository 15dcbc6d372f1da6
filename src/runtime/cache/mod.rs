//! For each object of one resource: the object, its pods and its children.
//!
//! Watches fill it, and so do the replies to our own writes. The newer version wins, so a round sees
//! what the last one did however late the watch is.

mod entry;
mod scopes;
mod watches;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use k8s_openapi::NamespaceResourceScope;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tidepool_api::{ObjectKey, names};
use tidepool_client::pods::PodView;
use tidepool_client::watch::Change;
use tidepool_common::lock;
use tokio::sync::{Notify, OwnedMutexGuard};

use self::entry::Entry;
pub use self::entry::{Cached, Children, NamedChild};
use self::scopes::Scopes;
use super::child::Kind;

/// A resource that has a controller.
pub trait Managed:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// The label in which its pods and children carry its name.
    const LABEL: &str;
    const CHILDREN: &[Kind];
}

/// One object that does not parse must not fail the list of all.
pub type Object<K> = DeserializeGuard<K>;

/// What a watch delivers: the object that something is labelled with, if any, and what is kept of it.
pub type Labelled<T> = Option<(ObjectKey, T)>;

pub struct Cache<K> {
    entries: Mutex<BTreeMap<ObjectKey, Box<Entry<K>>>>,
    /// Never locked before `entries`.
    scopes: Mutex<Scopes>,
    /// Notified when there may be something to [adopt](Self::adopt).
    pub(super) arrivals: Notify,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self { entries: Mutex::default(), scopes: Mutex::default(), arrivals: Notify::new() }
    }
}

/// What carries one object's label, whoever owns it.
#[derive(Clone, Debug, Default)]
pub struct Dependents {
    /// In order of name.
    pub pods: Vec<Arc<PodView>>,
    pub children: Arc<Children>,
}

/// While this exists, an object's task begins no round. Dropping it wakes the task.
pub struct Pause {
    _round: OwnedMutexGuard<()>,
    wake: Arc<Notify>,
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.wake.notify_one();
    }
}

/// Drops what only weighs.
pub fn prune<K: Resource>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    let annotations = &mut object.meta_mut().annotations;
    if let Some(all) = annotations {
        all.retain(|key, _| {
            key.starts_with(names::PREFIX) || names::FOREIGN_ANNOTATIONS.contains(&key.as_str())
        });
    }
    annotations.take_if(|ours| ours.is_empty());
    object
}

impl<K: Managed> Cache<K> {
    /// Takes a change from the watch of one namespace, or of all. Of children, it delivers those `kinds`.
    pub fn follow<T: Cached<K>>(&self, namespace: Option<&str>, kinds: &[Kind], change: Change<Labelled<T>>) {
        let mut entries = lock(&self.entries);
        let arrived = match change {
            Change::Put(item) => vec![item],
            Change::Deleted(None) => return,
            Change::Deleted(Some((key, item))) => {
                let Some(entry) = entries.get_mut(&key) else { return };
                T::sweep(entry, kinds, &|cached| cached == item.uid());
                entry.bury(item.uid());
                if entry.is_empty() {
                    entries.remove(&key);
                }
                return;
            }
            Change::Listed(items) => {
                let listed: HashSet<_> = items.iter().flatten().map(|(_, item)| item.uid()).collect();
                entries.retain(|key, entry| {
                    let covered = namespace.is_none_or(|namespace| namespace == key.namespace);
                    if covered && T::sweep(entry, kinds, &|cached| !listed.contains(cached)) {
                        entry.wake();
                    }
                    !entry.is_empty()
                });
                items
            }
        };
        for (key, item) in arrived.into_iter().flatten() {
            let entry = entries.entry(key).or_default();
            if item.put(entry) {
                entry.wake();
            }
            if entry.is_unattended() {
                self.arrivals.notify_one();
            }
        }
    }

    pub fn keys(&self) -> Vec<ObjectKey> {
        let entries = lock(&self.entries);
        entries.iter().filter(|(_, entry)| entry.object.is_some()).map(|(key, _)| key.clone()).collect()
    }

    /// The objects that no task looks after yet, each with what wakes the task that the caller starts.
    pub fn adopt(&self) -> Vec<(ObjectKey, Arc<Notify>)> {
        let mut entries = lock(&self.entries);
        let unattended =
            entries.iter_mut().filter(|(key, entry)| entry.is_unattended() && self.is_open(&key.namespace));
        unattended.map(|(key, entry)| (key.clone(), entry.wake.insert(Arc::default()).clone())).collect()
    }

    /// Lets another task write for this object. `None` if the object's own task is in a round, or has not started.
    pub fn pause(&self, key: &ObjectKey) -> Option<Pause> {
        let entries = lock(&self.entries);
        let entry = entries.get(key)?;
        Some(Pause { wake: entry.wake.clone()?, _round: entry.round.clone().try_lock_owned().ok()? })
    }

    /// Waits out any [`Pause`]. The object's task holds the guard during each round.
    pub(super) async fn lock_round(&self, key: &ObjectKey) -> Option<OwnedMutexGuard<()>> {
        let round = lock(&self.entries).get(key)?.round.clone();
        Some(round.lock_owned().await)
    }

    /// Starts a round. `None` means that the object is gone or its namespace is closed, and its task must end.
    pub fn begin(&self, key: &ObjectKey) -> Option<Arc<Object<K>>> {
        let mut entries = lock(&self.entries);
        let entry = entries.get_mut(key)?;
        entry.gone = Vec::new();
        let object = entry.object.clone().filter(|_| self.is_open(&key.namespace));
        if object.is_none() {
            entry.wake = None;
            if entry.is_empty() {
                entries.remove(key);
            }
        }
        object
    }

    pub fn object(&self, key: &ObjectKey) -> Option<Arc<Object<K>>> {
        lock(&self.entries).get(key)?.object.clone()
    }

    /// The pods that are being deleted, and whose owner is gone or only waits for them.
    pub fn orphans(&self) -> Vec<(ObjectKey, Arc<PodView>)> {
        let mut orphans = Vec::new();
        for (key, entry) in lock(&self.entries).iter() {
            if entry.pods.is_empty() || !self.is_open(&key.namespace) {
                continue;
            }
            let owner = entry.object.as_ref().map(|object| object.meta());
            let uid =
                owner.filter(|owner| owner.deletion_timestamp.is_none()).and_then(|owner| owner.uid.as_ref());
            let pods =
                entry.pods.iter().filter(|pod| pod.deleting && (uid.is_none() || pod.owner.as_ref() != uid));
            orphans.extend(pods.map(|pod| (key.clone(), pod.clone())));
        }
        orphans
    }

    pub fn dependents(&self, key: &ObjectKey) -> Dependents {
        let entries = lock(&self.entries);
        let of = |entry: &Entry<K>| Dependents { pods: entry.pods.clone(), children: entry.children.clone() };
        entries.get(key).map(|entry| of(entry)).unwrap_or_default()
    }

    /// The pods that are labelled with any name that begins with `prefix`.
    pub fn pods_under(&self, namespace: &str, prefix: &str) -> Vec<Arc<PodView>> {
        let entries = lock(&self.entries);
        let from_prefix = entries.range(ObjectKey::new(namespace, prefix)..);
        let under =
            from_prefix.take_while(|(key, _)| key.namespace == namespace && key.name.starts_with(prefix));
        under.flat_map(|(_, entry)| entry.pods.iter().cloned()).collect()
    }

    pub fn wrote_object(&self, key: &ObjectKey, object: Object<K>) {
        self.edit(key, |entry| {
            // The reply may carry an edit that the watch will now have nothing to add to.
            let old = entry.object.clone().filter(|old| old.meta().uid == object.meta().uid);
            if let Some(old) = old {
                let edited = old.meta().generation != object.meta().generation;
                if prune(object).put(entry) && edited {
                    entry.wake();
                }
            }
        });
    }

    pub fn wrote_pod(&self, key: &ObjectKey, pod: PodView) {
        self.edit(key, |entry| {
            pod.put(entry);
        });
    }

    /// This version of the child is known to be as we applied it.
    pub fn wrote_child(&self, key: &ObjectKey, child: NamedChild) {
        self.edit(key, |entry| entry.vouch_for(child));
    }

    /// The API server says that the pod or child with this UID is no more.
    pub fn forget(&self, key: &ObjectKey, uid: &str) {
        self.edit(key, |entry| entry.forget(uid));
    }

    fn edit(&self, key: &ObjectKey, edit: impl FnOnce(&mut Entry<K>)) {
        lock(&self.entries).get_mut(key).map(Box::as_mut).map(edit);
    }
}

fn key_of<K: Managed>(object: &Object<K>) -> Option<ObjectKey> {
    Some(ObjectKey::new(object.namespace()?, object.name_any()))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;
    use tidepool_api::cluster::Cluster;
    use tidepool_testkit::typed;

    use super::*;
    use crate::runtime::child::ChildView;

    fn key() -> ObjectKey {
        ObjectKey::new("a", "etl")
    }

    fn pod(version: u32) -> PodView {
        let metadata = json!({"name": "w", "uid": "u", "resourceVersion": version.to_string()});
        PodView::from(&typed(json!({"metadata": metadata})))
    }

    fn cache_in_a_round() -> Cache<Cluster> {
        let cache = Cache::default();
        let object: Object<Cluster> = typed(json!({"metadata": {"name": "etl", "uid": "c"}}));
        cache.follow(None, &[], Change::Put(Some((key(), object))));
        assert_eq!(cache.adopt().len(), 1);
        assert!(cache.begin(&key()).is_some());
        cache
    }

    #[test]
    fn a_late_watch_does_not_undo_our_own_write() {
        let cache = cache_in_a_round();
        cache.wrote_pod(&key(), pod(10));
        cache.follow(None, &[], Change::Put(Some((key(), pod(9)))));
        assert_eq!(cache.dependents(&key()).pods[0].resource_version, "10");
    }

    #[tokio::test]
    async fn a_pause_and_a_round_never_overlap() {
        let cache = cache_in_a_round();
        let round = cache.lock_round(&key()).await;
        assert!(cache.pause(&key()).is_none());
        drop(round);
        let pause = cache.pause(&key());
        assert!(cache.lock_round(&key()).now_or_never().is_none());
        drop(pause);
        assert!(cache.lock_round(&key()).now_or_never().is_some());
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_pod_back() {
        let cache = cache_in_a_round();
        cache.follow(None, &[], Change::Deleted(Some((key(), pod(11)))));
        cache.wrote_pod(&key(), pod(10));
        assert_eq!(cache.dependents(&key()).pods, []);
    }

    #[test]
    fn a_relist_removes_what_was_deleted_in_the_gap_and_only_in_its_namespace() {
        let cache = cache_in_a_round();
        cache.wrote_pod(&key(), pod(10));
        cache.follow::<PodView>(Some("b"), &[], Change::Listed(Vec::new()));
        assert_eq!(cache.dependents(&key()).pods.len(), 1);
        cache.follow::<PodView>(Some("a"), &[], Change::Listed(Vec::new()));
        assert_eq!(cache.dependents(&key()).pods, []);
    }

    #[test]
    fn a_closed_namespace_ends_its_tasks_and_gets_none_until_it_opens() {
        let cache = cache_in_a_round();
        cache.wrote_pod(&key(), PodView { deleting: true, ..pod(10) });
        assert_eq!(cache.orphans().len(), 1);
        cache.close(Some("b"));
        assert!(cache.begin(&key()).is_some());

        cache.close(Some("a"));
        assert_eq!(cache.clear("a"), None, "a round must not find its pods gone");
        assert!(cache.begin(&key()).is_none());
        assert!(cache.adopt().is_empty() && cache.orphans().is_empty());
        cache.open(Some("a"));
        assert_eq!(cache.adopt().len(), 1);

        cache.close(Some("a"));
        assert!(cache.begin(&key()).is_none());
        assert_eq!(cache.clear("a"), Some(vec![key()]));
        assert!(lock(&cache.entries).is_empty());
    }

    #[test]
    fn a_deleted_cluster_leaves_nothing_behind() {
        let cache = cache_in_a_round();
        cache.follow::<Object<Cluster>>(None, &[], Change::Listed(Vec::new()));
        assert!(cache.begin(&key()).is_none());
        assert!(lock(&cache.entries).is_empty());
    }

    #[test]
    fn a_childs_digest_is_believed_only_of_the_version_that_we_checked() {
        let cache = cache_in_a_round();
        let service = |version: u32| {
            let annotations = json!({"tidepool.dev/applied": "digest"});
            let metadata =
                json!({"uid": "s", "resourceVersion": version.to_string(), "annotations": annotations});
            NamedChild { kind: Kind::Service, name: "s".into(), view: ChildView::from(&typed(metadata)) }
        };
        let watch = |version| cache.follow(None, &[], Change::Put(Some((key(), service(version)))));
        let is_believed =
            || cache.dependents(&key()).children.get(Kind::Service, "s").unwrap().applied.is_some();
        watch(1);
        assert!(!is_believed());
        cache.wrote_child(&key(), service(1));
        assert!(is_believed());
        watch(3);
        cache.wrote_child(&key(), service(2));
        assert!(!is_believed());
    }
}

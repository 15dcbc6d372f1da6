//! What is cached under one key, and how each kind of thing gets in and out.

use std::sync::Arc;

use kube::Resource;
use tidepool_client::pods::PodView;
use tokio::sync::{Mutex, Notify};

use super::{Managed, Object};
use crate::runtime::child::{ChildView, Kind};

pub struct Entry<K> {
    pub(super) object: Option<Arc<Object<K>>>,
    /// In order of name.
    pub(super) pods: Vec<Arc<PodView>>,
    pub(super) children: Arc<Children>,
    /// UIDs deleted since the round began, which a late reply to a write must not bring back.
    pub(super) gone: Vec<String>,
    /// Present while a task looks after this key.
    pub(super) wake: Option<Arc<Notify>>,
    /// Locked during each round of that task, and by whoever pauses it.
    pub(super) round: Arc<Mutex<()>>,
}

impl<K> Default for Entry<K> {
    fn default() -> Self {
        Self {
            object: None,
            pods: Vec::new(),
            children: Arc::default(),
            gone: Vec::new(),
            wake: None,
            round: Arc::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct NamedChild {
    pub kind: Kind,
    pub name: String,
    pub view: ChildView,
}

#[derive(Clone, Debug, Default)]
pub struct Children(pub Vec<NamedChild>);

impl Children {
    pub fn get(&self, kind: Kind, name: &str) -> Option<&ChildView> {
        self.position(kind, name).map(|at| &self.0[at].view)
    }

    fn position(&self, kind: Kind, name: &str) -> Option<usize> {
        self.0.iter().position(|child| child.kind == kind && child.name == name)
    }
}

impl<K: Managed> Entry<K> {
    pub(super) fn wake(&self) {
        self.wake.iter().for_each(|wake| wake.notify_one());
    }

    pub(super) fn bury(&mut self, uid: &str) {
        if self.wake.is_some() {
            self.gone.push(uid.into());
        }
        self.wake();
    }

    pub(super) fn forget(&mut self, uid: &str) {
        self.pods.retain(|pod| pod.uid != uid);
        Arc::make_mut(&mut self.children).0.retain(|child| child.view.uid != uid);
    }

    pub(super) fn vouch_for(&mut self, child: NamedChild) {
        child.clone().put(self);
        let Some(at) = self.children.position(child.kind, &child.name) else { return };
        let cached = &mut Arc::make_mut(&mut self.children).0[at].view;
        if !may_differ(child.kind, cached, &child.view) {
            cached.applied = child.view.applied;
        }
    }

    pub(super) fn is_unattended(&self) -> bool {
        self.object.is_some() && self.wake.is_none()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.object.is_none() && self.wake.is_none() && self.pods.is_empty() && self.children.0.is_empty()
    }
}

/// Something that an [`Entry`] holds.
pub trait Cached<K> {
    fn uid(&self) -> &str;
    /// Keeps it if it is new, and says whether a round would care.
    fn put(self, entry: &mut Entry<K>) -> bool;
    /// Drops those whose UID `is_gone`, and says whether there were any.
    fn sweep(entry: &mut Entry<K>, kinds: &[Kind], is_gone: &dyn Fn(&str) -> bool) -> bool;
}

impl<K: Managed> Cached<K> for Object<K> {
    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn put(self, entry: &mut Entry<K>) -> bool {
        let version = |object: &Self| object.meta().resource_version.clone().unwrap_or_default();
        let newer = entry.object.as_ref().is_none_or(|old| is_newer(&version(&self), &version(old)));
        if newer {
            entry.object = Some(Arc::new(self));
        }
        newer
    }

    fn sweep(entry: &mut Entry<K>, _: &[Kind], is_gone: &dyn Fn(&str) -> bool) -> bool {
        entry.object.take_if(|object| is_gone(object.as_ref().uid())).is_some()
    }
}

impl<K: Managed> Cached<K> for PodView {
    fn uid(&self) -> &str {
        &self.uid
    }

    fn put(self, entry: &mut Entry<K>) -> bool {
        match entry.pods.binary_search_by(|pod| pod.name.cmp(&self.name)) {
            _ if entry.gone.contains(&self.uid) => false,
            Ok(at) if !is_newer(&self.resource_version, &entry.pods[at].resource_version) => false,
            Ok(at) => {
                let old =
                    Self { resource_version: self.resource_version.clone(), ..(*entry.pods[at]).clone() };
                let changed = self != old;
                entry.pods[at] = Arc::new(self);
                changed
            }
            Err(at) => {
                entry.pods.insert(at, Arc::new(self));
                true
            }
        }
    }

    fn sweep(entry: &mut Entry<K>, _: &[Kind], is_gone: &dyn Fn(&str) -> bool) -> bool {
        entry.pods.extract_if(.., |pod| is_gone(&pod.uid)).count() > 0
    }
}

impl<K: Managed> Cached<K> for NamedChild {
    fn uid(&self) -> &str {
        &self.view.uid
    }

    fn put(mut self, entry: &mut Entry<K>) -> bool {
        let at = entry.children.position(self.kind, &self.name);
        let old = at.map(|at| &entry.children.0[at].view);
        if entry.gone.contains(&self.view.uid)
            || old.is_some_and(|old| !is_newer(&self.view.resource_version, &old.resource_version))
        {
            return false;
        }
        // An edit leaves our digest in place, and one may have been made before we began to watch.
        if self.kind.undoes_edits() {
            let unchanged = old.filter(|old| !may_differ(self.kind, old, &self.view));
            self.view
                .applied
                .take_if(|digest| unchanged.is_none_or(|old| old.applied.as_ref() != Some(digest)));
        }
        let changed = old.is_none_or(|old| {
            self.view != ChildView { resource_version: self.view.resource_version.clone(), ..old.clone() }
        });
        let children = &mut Arc::make_mut(&mut entry.children).0;
        match at {
            Some(at) => children[at] = self,
            None => children.push(self),
        }
        changed
    }

    fn sweep(entry: &mut Entry<K>, kinds: &[Kind], is_gone: &dyn Fn(&str) -> bool) -> bool {
        let is_swept = |child: &mut Self| kinds.contains(&child.kind) && is_gone(&child.view.uid);
        Arc::make_mut(&mut entry.children).0.extract_if(.., is_swept).count() > 0
    }
}

/// Whether two views of a child may differ in more than its status.
fn may_differ(kind: Kind, one: &ChildView, other: &ChildView) -> bool {
    one.uid != other.uid
        || one.generation != other.generation
        || (one.generation.is_none() && kind.undoes_edits() && one.resource_version != other.resource_version)
}

fn is_newer(version: &str, than: &str) -> bool {
    match (version.parse::<u128>(), than.parse::<u128>()) {
        (Ok(version), Ok(than)) => version > than,
        _ => version != than,
    }
}

//! The state of the cache for each namespace, so that one which cannot be watched does not affect the others.
//!
//! A scope is one namespace, or with `None` all of them. It is closed while the cache cannot be trusted to have its
//! objects, since a round would take what is missing for deleted.

use tidepool_api::ObjectKey;
use tidepool_client::watch::Health;
use tidepool_common::lock;

use super::{Cache, Managed};

#[derive(Default)]
pub(super) struct Scopes(Vec<Scope>);

struct Scope {
    namespace: Option<String>,
    watches: Vec<Health>,
    is_open: bool,
}

impl Scopes {
    fn get(&mut self, namespace: Option<&str>) -> &mut Scope {
        let known = self.0.iter().position(|scope| scope.namespace.as_deref() == namespace);
        let at = known.unwrap_or_else(|| {
            self.0.push(Scope {
                namespace: namespace.map(String::from),
                watches: Vec::new(),
                is_open: false,
            });
            self.0.len() - 1
        });
        &mut self.0[at]
    }

    fn covering(&self, namespace: &str) -> Option<&Scope> {
        self.0.iter().find(|scope| scope.namespace.as_deref().is_none_or(|own| own == namespace))
    }
}

impl<K: Managed> Cache<K> {
    pub(super) fn add_watch(&self, namespace: Option<&str>) -> Health {
        let health = Health::default();
        lock(&self.scopes).get(namespace).watches.push(health.clone());
        health
    }

    /// Whether every watch of this scope has listed its objects.
    pub fn synced(&self, namespace: Option<&str>) -> bool {
        lock(&self.scopes).get(namespace).watches.iter().all(Health::synced)
    }

    /// Whether the API server denies some watch of this namespace.
    pub fn forbidden(&self, namespace: &str) -> bool {
        lock(&self.scopes)
            .covering(namespace)
            .is_some_and(|scope| scope.watches.iter().any(Health::forbidden))
    }

    /// Whether what the cache has of this namespace is current.
    pub fn healthy(&self, namespace: &str) -> bool {
        let is_healthy = |scope: &Scope| scope.is_open && scope.watches.iter().all(Health::healthy);
        lock(&self.scopes).covering(namespace).is_some_and(is_healthy)
    }

    /// Whether every watch is current, apart from those of single namespaces that are closed or about to be.
    pub fn healthy_where_permitted(&self) -> bool {
        lock(&self.scopes).0.iter().all(|scope| {
            let is_lost = !scope.is_open || scope.watches.iter().any(Health::forbidden);
            (scope.namespace.is_some() && is_lost) || scope.watches.iter().all(Health::healthy)
        })
    }

    /// A cache that no watch fills has no scopes, and is open.
    pub(super) fn is_open(&self, namespace: &str) -> bool {
        lock(&self.scopes).covering(namespace).is_none_or(|scope| scope.is_open)
    }

    /// Lets the objects of this scope have tasks.
    pub fn open(&self, namespace: Option<&str>) {
        lock(&self.scopes).get(namespace).is_open = true;
        self.arrivals.notify_one();
    }

    /// Forgets the watches of this scope, and has each of its tasks end after the round that it is in.
    pub fn close(&self, namespace: Option<&str>) {
        let entries = lock(&self.entries);
        let mut scopes = lock(&self.scopes);
        let scope = scopes.get(namespace);
        scope.is_open = false;
        scope.watches.clear();
        for (key, entry) in entries.iter() {
            if namespace.is_none_or(|namespace| namespace == key.namespace) {
                entry.wake();
            }
        }
    }

    /// Drops all that is cached of a closed namespace, and returns the keys. `None` while some task has yet to end.
    pub fn clear(&self, namespace: &str) -> Option<Vec<ObjectKey>> {
        let mut entries = lock(&self.entries);
        if entries.iter().any(|(key, entry)| key.namespace == namespace && entry.wake.is_some()) {
            return None;
        }
        Some(entries.extract_if(.., |key, _| key.namespace == namespace).map(|(key, _)| key).collect())
    }
}

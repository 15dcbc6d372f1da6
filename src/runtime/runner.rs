//! One task for each object, so that a slow one delays no other. It runs a round when the last one asked
//! for it, and whenever something of the object changes.

use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use tidepool_api::ObjectKey;
use tidepool_common::backoff::{Backoff, Waits};
use tokio::sync::Notify;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::Instrument;

use super::cache::{Cache, Managed, Object};

/// However many events arrive, rounds are no closer than this.
const SHORTEST_GAP: Duration = Duration::from_millis(50);
/// The pause after a round in which a write failed.
const SETBACK: Waits = (Duration::from_millis(250), Duration::from_secs(4));

/// Looks after one object. A namesake gets a new one.
pub trait Reconciler<K>: Send + 'static {
    fn round(&mut self, object: &Object<K>) -> impl Future<Output = Next> + Send;
    /// The object is gone.
    fn forget(&mut self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// This long after the round began, or sooner if something changes.
    Within(Duration),
    /// A write failed.
    BackOff,
}

/// `new` gets what wakes the object's task. Returns only if a task has panicked.
pub async fn run<K: Managed, R: Reconciler<K>>(
    cache: Arc<Cache<K>>,
    new: impl Fn(ObjectKey, Arc<Notify>) -> R + Clone + Send + 'static,
) -> JoinError {
    let mut tasks = JoinSet::new();
    loop {
        for (key, wake) in cache.adopt() {
            let span = tracing::info_span!("round", kind = %K::kind(&()), namespace = key.namespace, name = key.name);
            tasks.spawn(attend(cache.clone(), key, wake, new.clone()).instrument(span));
        }
        tokio::select! {
            biased;
            Some(ended) = tasks.join_next() => if let Err(panic) = ended { return panic },
            () = cache.arrivals.notified() => {}
        }
    }
}

async fn attend<K: Managed, R: Reconciler<K>>(
    cache: Arc<Cache<K>>,
    key: ObjectKey,
    wake: Arc<Notify>,
    new: impl Fn(ObjectKey, Arc<Notify>) -> R,
) {
    let mut reconciler = new(key.clone(), wake.clone());
    let mut uid = None;
    let mut backoff = Backoff::default();
    while let Some(round) = cache.lock_round(&key).await
        && let Some(object) = cache.begin(&key)
    {
        if uid != object.meta().uid && std::mem::replace(&mut uid, object.meta().uid.clone()).is_some() {
            reconciler.forget();
            reconciler = new(key.clone(), wake.clone());
        }
        let began = Instant::now();
        let next = reconciler.round(&object).await;
        drop(object);
        drop(round);
        let Next::Within(period) = next else {
            sleep(backoff.next(SETBACK.0, SETBACK.1)).await;
            continue;
        };
        backoff = Backoff::default();
        if timeout_at(began + period, wake.notified()).await.is_ok() {
            sleep_until(began + SHORTEST_GAP).await;
        }
    }
    reconciler.forget();
}

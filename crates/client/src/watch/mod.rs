//! Watches that keep only what their reader needs of each object, and know whether they are current.
//!
//! A quiet watch and a dead one look the same, so each asks the server to end it soon. One that is not
//! ended has gone silent. kube-runtime's watcher hides both that and its own reconnecting.

mod pruned;

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
pub use pruned::{Keep, Pruned};
use serde::de::DeserializeOwned;
use tidepool_common::backoff::{Backoff, Waits};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout, timeout_at};

const RETRY: Waits = (Duration::from_millis(250), Duration::from_secs(4));
/// How long one watch request lasts.
const RENEWAL: Duration = Duration::from_secs(30);
/// The same after a failure. Its end shows that everything before it has been delivered.
const CATCH_UP: Duration = Duration::from_secs(1);
const GRACE: Duration = Duration::from_secs(10);
const LIST_DEADLINE: Duration = Duration::from_secs(70);
/// Whole objects are in memory only a page at a time, and [`Pruned`] ones not even that.
const PAGE: u32 = 100;

#[derive(Debug)]
pub enum Change<T> {
    /// Everything that exists. What the reader has beyond this was deleted during a gap.
    Listed(Vec<T>),
    Put(T),
    Deleted(T),
}

/// Whether one watch has listed its objects and is still following them.
#[derive(Clone, Debug, Default)]
pub struct Health {
    state: Arc<Mutex<State>>,
    is_forbidden: Arc<AtomicBool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Unlisted,
    Current,
    Behind,
}

impl Health {
    /// The first list has been delivered.
    pub fn synced(&self) -> bool {
        *self.state() != State::Unlisted
    }

    /// Synced, and neither failed nor silent since it last caught up.
    pub fn healthy(&self) -> bool {
        *self.state() == State::Current
    }

    /// The API server has denied it the right to list or watch since it last caught up.
    pub fn forbidden(&self) -> bool {
        self.is_forbidden.load(Ordering::Relaxed)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        tidepool_common::lock(&self.state)
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Client(#[from] kube::Error),
    #[error("the API server went silent")]
    Silent(#[from] Elapsed),
    #[error("the API server hung up")]
    Closed,
}

/// Follows the objects of `api` that `config` selects, for ever, passing each through `prune` as it
/// arrives. Each watch backs off by itself.
pub fn changes<K, T>(
    api: Api<K>,
    config: Config,
    health: Health,
    prune: impl Fn(K) -> T + Send + 'static,
) -> impl Stream<Item = Change<T>> + Send + 'static
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + 'static,
{
    let watch = Watch { api, config, health, prune, version: None, open: None, backoff: Backoff::default() };
    futures::stream::unfold(watch, |mut watch| async {
        loop {
            match watch.step().await {
                Ok(Some(change)) => return Some((change, watch)),
                Ok(None) => {}
                Err(error) => tokio::time::sleep(watch.fail(&error)).await,
            }
        }
    })
}

struct Watch<K, F> {
    api: Api<K>,
    config: Config,
    health: Health,
    prune: F,
    /// Where to resume. `None` calls for a list.
    version: Option<String>,
    open: Option<Open<K>>,
    backoff: Backoff,
}

struct Open<K> {
    events: BoxStream<'static, kube::Result<WatchEvent<K>>>,
    began: Instant,
    deadline: Instant,
}

impl<K, T, F> Watch<K, F>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    F: Fn(K) -> T,
{
    async fn step(&mut self) -> Result<Option<Change<T>>, Error> {
        let Some(version) = &self.version else { return Box::pin(self.list()).await.map(Some) };
        let Some(open) = &mut self.open else {
            let lasts = if self.health.healthy() { RENEWAL } else { CATCH_UP };
            let params = WatchParams {
                label_selector: self.config.label_selector.clone(),
                field_selector: self.config.field_selector.clone(),
                timeout: Some(lasts.as_secs() as u32),
                ..WatchParams::default()
            };
            let events = timeout(lasts + GRACE, Box::pin(self.api.watch(&params, version))).await??.boxed();
            let began = Instant::now();
            self.open = Some(Open { events, began, deadline: began + lasts + GRACE });
            return Ok(None);
        };
        let (object, change): (_, fn(T) -> Change<T>) =
            match timeout_at(open.deadline, open.events.next()).await?.transpose()? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, Change::Put),
                Some(WatchEvent::Deleted(object)) => (object, Change::Deleted),
                Some(WatchEvent::Bookmark(bookmark)) => {
                    self.version = Some(bookmark.metadata.resource_version);
                    return Ok(None);
                }
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
                None if open.began.elapsed() < CATCH_UP / 2 => return Err(Error::Closed),
                None => {
                    self.caught_up();
                    return Ok(None);
                }
            };
        self.version = object.resource_version();
        Ok(Some(change((self.prune)(object))))
    }

    async fn list(&mut self) -> Result<Change<T>, Error> {
        let mut params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit: Some(PAGE),
            ..ListParams::default()
        };
        let mut listed = Vec::new();
        loop {
            let page = timeout(LIST_DEADLINE, self.api.list(&params)).await??;
            listed.extend(page.items.into_iter().map(&self.prune));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.version = Some(page.metadata.resource_version.unwrap_or_default());
                self.caught_up();
                return Ok(Change::Listed(listed));
            }
        }
    }

    fn caught_up(&mut self) {
        self.open = None;
        self.backoff = Backoff::default();
        *self.health.state() = State::Current;
        self.health.is_forbidden.store(false, Ordering::Relaxed);
    }

    /// Says how long to wait.
    fn fail(&mut self, error: &Error) -> Duration {
        tracing::warn!(resource = self.api.resource_url(), %error, "a watch failed, and will be retried");
        self.open = None;
        // Our version is too old for the server, or after a restore of etcd too new.
        if matches!(error, Error::Client(kube::Error::Api(status)) if matches!(status.code, 410 | 504)) {
            self.version = None;
        }
        if matches!(error, Error::Client(kube::Error::Api(status)) if status.code == 403) {
            self.health.is_forbidden.store(true, Ordering::Relaxed);
        }
        if self.health.synced() {
            *self.health.state() = State::Behind;
        }
        self.backoff.next(RETRY.0, RETRY.1)
    }
}

//! The loop around the ledger. Triggers gather, at most one pass is queued, and that pass serves them all.
//!
//! A pass and a trigger take the same lock, so a trigger falls either before a pass, which then serves it,
//! or after it, when it queues the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use prometheus::Registry;
use tidepool_api::ObjectKey;
use tidepool_client::watch::Health;
use tidepool_scaling::allocator::{Charge, Grant, Ledger, Request};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use super::clients::{ClientPods, Clients};
use super::metrics::Metrics;
use super::pace::Pace;
use super::status::Statuses;
use super::watches::{self, Healths};
use crate::runtime::clock::Clock;

/// What made a pass due.
#[derive(Clone, Copy, Debug)]
pub enum Trigger {
    Cluster,
    Node,
    Pod,
    Queue,
    /// The watches have failed, or recovered.
    Health,
}

/// A handle to the one allocator that all clusters share.
#[derive(Clone)]
pub struct Allocator(pub(super) Arc<Shared>);

pub(super) struct Shared {
    state: Mutex<State>,
    due: Notify,
    /// Notified once the clusters that exist at start are known.
    introduced: Notify,
    /// Counts the passes.
    pub passes: watch::Sender<u64>,
    pub healths: Healths,
    pub metrics: Metrics,
}

pub(super) struct State {
    pub ledger: Ledger,
    /// The clusters whose request waits for the next pass.
    candidates: BTreeMap<ObjectKey, oneshot::Sender<()>>,
    /// When the pass that is queued was queued.
    queued: Option<Instant>,
    wakers: HashMap<ObjectKey, Arc<Notify>>,
    /// The draining nodes, each with the time when it began to be.
    pub cordons: BTreeMap<String, Timestamp>,
    pub lost: BTreeSet<String>,
    pub clients: ClientPods,
}

impl Allocator {
    /// The future runs the watches and the loop, and writes the Queues' status while it `may_write`. Nothing
    /// is answered until it has listed the nodes, pods and Queues, and been told which clusters to
    /// [expect](Self::expect).
    pub(crate) fn watching<F: Fn() -> bool + Send + Sync>(
        (client, clock): (kube::Client, Arc<dyn Clock>),
        namespaces: Vec<String>,
        max_pending: u32,
        registry: &Registry,
        may_write: F,
    ) -> (Self, impl Future<Output = ()> + Send + use<F>) {
        let allocator = Self::new(max_pending, registry);
        let served = allocator.clone();
        let passes = async move {
            // An earlier pass would find every queue unused, and that would go into their statuses.
            served.0.introduced.notified().await;
            served.serve(Some(Pace::default())).await;
        };
        let statuses = Statuses::new(namespaces, clock);
        (allocator.clone(), watches::run(allocator, client, passes, statuses, may_write))
    }

    /// The loop alone, for whoever tells it of nodes, pods and Queues through [`Self::update`]. It never rests.
    pub fn detached(
        max_pending: u32,
        registry: &Registry,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let allocator = Self::new(max_pending, registry);
        (allocator.clone(), allocator.serve(None))
    }

    fn new(max_pending: u32, registry: &Registry) -> Self {
        let state = State {
            ledger: Ledger::new(max_pending),
            candidates: BTreeMap::new(),
            queued: None,
            wakers: HashMap::new(),
            cordons: BTreeMap::new(),
            lost: BTreeSet::new(),
            clients: ClientPods::default(),
        };
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            due: Notify::new(),
            introduced: Notify::new(),
            passes: watch::Sender::new(0),
            healths: Healths::default(),
            metrics: Metrics::new(registry),
        }))
    }

    async fn serve(self, mut pace: Option<Pace>) {
        loop {
            self.0.due.notified().await;
            let started = Instant::now();
            self.pass();
            let rest = pace.as_mut().map(|pace| pace.rest_after(started.into_std(), started.elapsed()));
            if let Some(rest) = rest.filter(|rest| !rest.is_zero()) {
                tokio::time::sleep(rest).await;
            }
        }
    }

    /// Names the clusters that exist at start. See [`Ledger::expect`].
    pub fn expect(&self, clusters: impl IntoIterator<Item = ObjectKey>) {
        self.state().ledger.expect(clusters);
        self.0.introduced.notify_one();
    }

    /// Answers at once if the request is unchanged, and otherwise after the pass that serves it. `wake` is
    /// notified when the answer later changes.
    ///
    /// The request must list every pod that the cluster has created under its earlier grants.
    pub async fn allocate(
        &self,
        key: &ObjectKey,
        request: Request,
        charges: Vec<Charge>,
        wake: &Arc<Notify>,
    ) -> Grant {
        let groups = request.groups.len();
        let served = {
            let mut state = self.state();
            if state.wakers.get(key).is_none_or(|known| !Arc::ptr_eq(known, wake)) {
                state.wakers.insert(key.clone(), wake.clone());
            }
            state.ledger.request(key, request, charges).then(|| {
                let (sender, served) = oneshot::channel();
                state.candidates.insert(key.clone(), sender);
                self.trigger(&mut state, Trigger::Cluster);
                served
            })
        };
        if let Some(served) = served {
            // The sender's going is the signal.
            let _ = served.await;
        }
        let mut state = self.state();
        let Some((grant, due)) = state.ledger.collect(key) else {
            // Withdrawn meanwhile: the cluster has no claim left.
            return Grant { groups: vec![Default::default(); groups], ..Grant::default() };
        };
        if due {
            self.trigger(&mut state, Trigger::Cluster);
        }
        grant
    }

    pub fn withdraw(&self, key: &ObjectKey) {
        self.state().wakers.remove(key);
        self.update(Trigger::Cluster, |ledger| ledger.withdraw(key));
    }

    /// Changes the ledger, and queues a pass if `change` says that one is due.
    pub fn update(&self, trigger: Trigger, change: impl FnOnce(&mut Ledger) -> bool) {
        let mut state = self.state();
        if change(&mut state.ledger) {
            self.trigger(&mut state, trigger);
        }
    }

    /// Waits until no pass is queued. Returns how many there have been.
    pub async fn settled(&self) -> u64 {
        let mut passes = self.0.passes.subscribe();
        while self.state().queued.is_some() && passes.changed().await.is_ok() {}
        *passes.borrow()
    }

    /// Nodes, pods and Queues have each been listed.
    pub fn synced(&self) -> bool {
        self.0.healths.all(Health::synced)
    }

    pub fn healthy(&self) -> bool {
        self.0.healths.all(Health::healthy)
    }

    /// Those of `nodes` that are cordoned, or about to be removed by a node autoscaler, and since when.
    pub(crate) fn cordons<'a>(&self, nodes: impl Iterator<Item = &'a String>) -> BTreeMap<String, Timestamp> {
        let state = self.state();
        nodes.filter_map(|node| Some((node.clone(), *state.cordons.get(node)?))).collect()
    }

    /// Those of `nodes` that Kubernetes has given up on.
    pub(crate) fn lost<'a>(&self, nodes: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
        let state = self.state();
        nodes.filter(|node| state.lost.contains(*node)).cloned().collect()
    }

    pub(crate) fn clients(&self, cluster: &ObjectKey) -> Clients {
        self.state().clients.of(cluster)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        tidepool_common::lock(&self.0.state)
    }

    fn trigger(&self, state: &mut State, trigger: Trigger) {
        self.0.metrics.triggered(trigger);
        if state.queued.is_none() {
            state.queued = Some(Instant::now());
            self.0.due.notify_one();
        }
    }

    fn pass(&self) {
        let mut state = self.state();
        let Some(queued) = state.queued.take() else { return };
        let started = Instant::now();
        let changed = state.ledger.pass();
        changed.iter().filter_map(|key| state.wakers.get(key)).for_each(|wake| wake.notify_one());
        state.candidates.clear();
        self.0.metrics.passed(started - queued, started.elapsed(), state.ledger.pending());
        self.0.passes.send_modify(|passes| *passes += 1);
    }
}

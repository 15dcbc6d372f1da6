//! Lists and watches the objects that a status is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tidepool_api::application::Application;
use tidepool_api::cluster::Cluster;
use tidepool_api::names;
use tidepool_api::queue::Queue;
use tidepool_client::pods::Role;
use tidepool_client::watch::{self, Change, Health};

use super::operator::Operator;
use super::worker::WorkerPod;
use crate::scope::NamespaceArgs;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const PAGE: u32 = 500;
/// Leaves out the drivers that have ended, of which there may be thousands.
const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// A namespace and a name.
type Key = (String, String);

/// A user may be allowed to see Clusters and not the rest, which is then `None`.
#[derive(Default)]
pub struct Objects {
    pub clusters: BTreeMap<Key, Cluster>,
    pub applications: Option<BTreeMap<Key, Application>>,
    /// With the other pods that have an agent.
    pub workers: Option<BTreeMap<Key, WorkerPod>>,
    pub queues: Option<BTreeMap<Key, Queue>>,
    /// Of a user who may not list them: those of its Clusters, and their parents, that it may get.
    pub own_queues: Vec<Queue>,
    pub operators: Option<BTreeMap<Key, Operator>>,
}

pub enum Update {
    Cluster(Box<Change<(Key, Cluster)>>),
    Application(Box<Change<(Key, Application)>>),
    Worker(Box<Change<(Key, WorkerPod)>>),
    Queue(Box<Change<(Key, Queue)>>),
    Operator(Box<Change<(Key, Operator)>>),
}

#[derive(Default)]
pub struct Healths {
    clusters: Health,
    pods: Health,
    queues: Health,
    applications: Health,
    pub leases: Health,
}

impl Healths {
    /// Whether a watch of something that the report shows has stopped working.
    pub fn is_behind(&self) -> bool {
        let shown = [&self.clusters, &self.pods, &self.queues, &self.applications];
        shown.iter().any(|watch| watch.synced() && !watch.healthy())
    }
}

impl Objects {
    pub fn apply(&mut self, update: Update) {
        fn apply<T>(objects: &mut BTreeMap<Key, T>, change: Change<(Key, T)>) {
            match change {
                Change::Listed(all) => *objects = all.into_iter().collect(),
                Change::Put((key, object)) => drop(objects.insert(key, object)),
                Change::Deleted((key, _)) => drop(objects.remove(&key)),
            }
        }
        match update {
            Update::Cluster(change) => apply(&mut self.clusters, *change),
            Update::Application(change) => apply(self.applications.get_or_insert_default(), *change),
            Update::Worker(change) => apply(self.workers.get_or_insert_default(), *change),
            Update::Queue(change) => apply(self.queues.get_or_insert_default(), *change),
            Update::Operator(change) => apply(self.operators.get_or_insert_default(), *change),
        }
    }
}

pub struct Source {
    clusters: Api<Cluster>,
    applications: Api<Application>,
    pods: Api<Pod>,
    queues: Api<Queue>,
    leases: Api<Lease>,
}

impl Source {
    pub fn new(client: Client, namespaces: &NamespaceArgs) -> Self {
        Self {
            clusters: namespaces.api(&client),
            applications: namespaces.api(&client),
            pods: namespaces.api(&client),
            queues: Api::all(client.clone()),
            leases: Api::all(client),
        }
    }

    pub async fn list(&self) -> Result<Objects> {
        let all = ListParams::default();
        let (applications, clusters, workers, queues, operators) = tokio::join!(
            list(&self.applications, all.clone(), whole),
            list(&self.clusters, all.clone(), whole),
            list(&self.pods, all.clone().labels(&roles_with_agents()).fields(NOT_ENDED), worker),
            list(&self.queues, all.clone(), whole),
            list(&self.leases, all.clone().labels(&role(names::OPERATOR)), operator),
        );
        let clusters = match clusters {
            Err(error) if code(&error) == Some(404) => {
                bail!(
                    "this Kubernetes cluster has no Tidepool: install the chart, or choose another --context"
                )
            }
            Err(error) if code(&error).is_none() => {
                bail!(
                    "cannot list Clusters: {}; check that kubectl works in this context",
                    error.root_cause()
                )
            }
            listed => listed.context("cannot list Clusters")?,
        };
        let mut objects = Objects {
            clusters,
            own_queues: Vec::new(),
            applications: if_allowed(applications).context("cannot list Applications")?,
            workers: if_allowed(workers).context("cannot list worker pods")?,
            queues: if_allowed(queues).context("cannot list Queues")?,
            operators: if_allowed(operators).context("cannot list the operators' leases")?,
        };
        self.get_own_queues(&mut objects).await;
        Ok(objects)
    }

    pub async fn get_own_queues(&self, objects: &mut Objects) {
        let clusters = objects.clusters.values().filter(|_| objects.queues.is_none());
        let mut names = Vec::from_iter(clusters.map(|cluster| cluster.spec.queue.clone()));
        let mut asked = BTreeSet::new();
        objects.own_queues.clear();
        while let Some(name) = names.pop() {
            if asked.insert(name.clone())
                && let Ok(Ok(queue)) = tokio::time::timeout(REQUEST_TIMEOUT, self.queues.get(&name)).await
            {
                names.extend(queue.spec.parent.clone());
                objects.own_queues.push(queue);
            }
        }
    }

    /// Follows the kinds that could be listed.
    pub fn watch(&self, listed: &Objects) -> (BoxStream<'static, Update>, Healths) {
        let health = Healths::default();
        let all = watcher::Config::default();
        let workers = all.clone().labels(&roles_with_agents()).fields(NOT_ENDED);
        let operators = all.clone().labels(&role(names::OPERATOR));
        let clusters = watch::changes(self.clusters.clone(), all.clone(), health.clusters.clone(), whole);
        let workers = watch::changes(self.pods.clone(), workers, health.pods.clone(), worker);
        let applications =
            watch::changes(self.applications.clone(), all.clone(), health.applications.clone(), whole);
        let queues = watch::changes(self.queues.clone(), all, health.queues.clone(), whole);
        let operators = watch::changes(self.leases.clone(), operators, health.leases.clone(), operator);
        let streams = [
            Some(clusters.map(Box::new).map(Update::Cluster).boxed()),
            listed
                .applications
                .is_some()
                .then(|| applications.map(Box::new).map(Update::Application).boxed()),
            listed.workers.is_some().then(|| workers.map(Box::new).map(Update::Worker).boxed()),
            listed.queues.is_some().then(|| queues.map(Box::new).map(Update::Queue).boxed()),
            listed.operators.is_some().then(|| operators.map(Box::new).map(Update::Operator).boxed()),
        ];
        (stream::select_all(streams.into_iter().flatten()).boxed(), health)
    }
}

pub fn whole<K: Resource>(mut object: K) -> (Key, K) {
    object.meta_mut().managed_fields = None;
    ((object.namespace().unwrap_or_default(), object.name_any()), object)
}

pub fn worker(pod: Pod) -> (Key, WorkerPod) {
    let (key, pod) = whole(pod);
    (key, WorkerPod::from(&pod))
}

pub fn operator(lease: Lease) -> (Key, Operator) {
    let (key, lease) = whole(lease);
    (key, Operator::from(&lease))
}

fn role(name: &str) -> String {
    format!("{}={name}", names::ROLE)
}

fn roles_with_agents() -> String {
    let roles = [Role::Worker, Role::Master, Role::Driver, Role::Connect].map(<&str>::from);
    format!("{} in ({})", names::ROLE, roles.join(","))
}

async fn list<K, T>(api: &Api<K>, params: ListParams, keep: fn(K) -> (Key, T)) -> Result<BTreeMap<Key, T>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let mut params = params.limit(PAGE);
    let mut kept = BTreeMap::new();
    loop {
        let page = tokio::time::timeout(REQUEST_TIMEOUT, api.list(&params)).await;
        let page =
            page.ok().with_context(|| format!("the API server did not answer in {REQUEST_TIMEOUT:?}"))??;
        kept.extend(page.items.into_iter().map(keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

fn code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

fn if_allowed<T>(listed: Result<T>) -> Result<Option<T>> {
    match listed {
        Err(error) if matches!(code(&error), Some(403 | 404)) => Ok(None),
        listed => listed.map(Some),
    }
}

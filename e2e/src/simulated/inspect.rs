//! What a test can see of its world, and ways to wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{DynamicObject, ListParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::Value;

use super::state::State;
use super::{Proxy, World, condition};

const TIMEOUT: Duration = Duration::from_secs(90);
const GLANCE: Duration = Duration::from_millis(50);

/// The value of the label `tidepool.dev/<key>`, or nothing.
pub fn label<'a>(pod: &'a Pod, key: &str) -> &'a str {
    pod.labels().get(&format!("tidepool.dev/{key}")).map_or("", String::as_str)
}

pub fn pod_ip(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.pod_ip.as_deref()).unwrap_or_default()
}

impl World {
    /// A Cluster as last seen, or null.
    pub fn cluster(&self, name: &str) -> Value {
        self.state.clusters.with(|clusters| clusters.get(name).cloned().unwrap_or_default())
    }

    pub fn status(&self, cluster: &str) -> Value {
        self.cluster(cluster)["status"].clone()
    }

    pub fn is(&self, cluster: &str, kind: &str) -> bool {
        condition(&self.status(cluster), kind)["status"] == "True"
    }

    /// The reason of a Cluster's condition, or nothing.
    pub fn reason(&self, cluster: &str, kind: &str) -> String {
        condition(&self.status(cluster), kind)["reason"].as_str().unwrap_or_default().to_owned()
    }

    /// The message of a Cluster's condition, or nothing.
    pub fn message(&self, cluster: &str, kind: &str) -> String {
        condition(&self.status(cluster), kind)["message"].as_str().unwrap_or_default().to_owned()
    }

    /// The master's pod, unless it is terminating.
    pub fn master(&self, cluster: &str) -> Option<Arc<Pod>> {
        let mut pods = self.pods(cluster).into_iter();
        pods.find(|pod| label(pod, "role") == "master" && pod.metadata.deletion_timestamp.is_none())
    }

    /// All pods with this Cluster's label, in order of name, terminating ones included.
    pub fn pods(&self, cluster: &str) -> Vec<Arc<Pod>> {
        self.state.pods.with(|pods| {
            let named = pods.range(cluster.to_owned()..).take_while(|(name, _)| name.starts_with(cluster));
            named
                .map(|(_, pod)| pod.borrow().clone())
                .filter(|pod| label(pod, "cluster") == cluster)
                .collect()
        })
    }

    /// The worker pods that are not terminating, whether or not they run.
    pub fn workers(&self, cluster: &str) -> Vec<Arc<Pod>> {
        let mut pods = self.pods(cluster);
        pods.retain(|pod| label(pod, "role") == "worker" && pod.metadata.deletion_timestamp.is_none());
        pods
    }

    /// The worker pods on which an executor or a driver really runs.
    pub fn busy_workers(&self, cluster: &str) -> Vec<Arc<Pod>> {
        let mut pods = self.workers(cluster);
        self.spark(cluster, |spark| {
            pods.retain(|pod| spark.worker_at(pod_ip(pod)).is_some_and(|worker| spark.is_busy(&worker.id)));
        });
        pods
    }

    /// Every worker pod that the Cluster has ever had, with the time when it appeared. For another role,
    /// ask for `<cluster>/<role>`.
    pub fn births(&self, cluster: &str) -> Vec<(String, Instant)> {
        self.state.births.with(|births| births.get(cluster).cloned().unwrap_or_default())
    }

    /// The Cluster's events, each as `reason: note`.
    pub async fn events(&self, cluster: &str) -> Vec<String> {
        self.events_with(&format!("involvedObject.name={cluster}")).await
    }

    /// Those of [`World::events`] that are warnings.
    pub async fn warnings(&self, cluster: &str) -> Vec<String> {
        self.events_with(&format!("involvedObject.name={cluster},type=Warning")).await
    }

    async fn events_with(&self, fields: &str) -> Vec<String> {
        let params = ListParams::default().fields(fields);
        let events = self.api::<Event>().list(&params).await.expect("events can be listed");
        let line = |e: Event| format!("{}: {}", e.reason.unwrap_or_default(), e.message.unwrap_or_default());
        events.into_iter().map(line).collect()
    }

    pub async fn until(&self, what: &str, mut is_so: impl FnMut() -> bool) {
        self.eventually(what, async || is_so()).await;
    }

    pub async fn eventually(&self, what: &str, mut is_so: impl AsyncFnMut() -> bool) {
        let start = Instant::now();
        while !is_so().await {
            assert!(start.elapsed() < TIMEOUT, "waited {TIMEOUT:?} in vain until {what}");
            tokio::time::sleep(GLANCE).await;
        }
        self.state.note(format!("TEST: {what}"));
    }

    /// Waits for a Ready Cluster that has exactly this many worker pods, all of them registered.
    pub async fn until_workers(&self, cluster: &str, count: usize) {
        self.until(&format!("{cluster} has {count} workers"), || {
            self.is(cluster, "Ready")
                && self.status(cluster)["workers"]["ready"].as_u64().unwrap_or(0) == count as u64
                && self.pods(cluster).iter().filter(|pod| label(pod, "role") == "worker").count() == count
                && self.spark(cluster, |spark| spark.alive_workers()) == count
        })
        .await;
    }

    /// Waits until the status describes the spec as it is now.
    pub async fn until_seen(&self, cluster: &str) {
        let generation =
            self.cluster_api().get(cluster).await.expect("the Cluster exists").metadata.generation;
        let is_seen = || self.status(cluster)["observedGeneration"].as_i64() == generation;
        self.until(&format!("{cluster}'s spec is seen"), is_seen).await;
    }

    /// Waits until the operator behind `proxy` has written nothing for three seconds and three looks at
    /// the master. `check` runs all the while.
    pub async fn until_at_rest(&self, cluster: &str, proxy: &Proxy, mut check: impl FnMut()) {
        let mark = || (proxy.writes().len(), Instant::now(), self.polls(cluster));
        let (mut writes, mut since, mut polls) = mark();
        self.until("the operator rests", || {
            check();
            if proxy.writes().len() != writes {
                (writes, since, polls) = mark();
            }
            since.elapsed().as_secs() >= 3 && self.polls(cluster) >= polls + 3
        })
        .await;
    }

    /// Checks that something stays so for a while. On a slow machine, the while lasts until the operator
    /// has looked at the master three times, so that it has had its chance to go wrong.
    pub async fn holds(&self, cluster: &str, seconds: u64, what: &str, mut is_so: impl FnMut() -> bool) {
        let (start, polls) = (Instant::now(), self.polls(cluster));
        self.until(&format!("the operator had its chance to break that {what}"), || {
            assert!(is_so(), "after {:?} it is no longer so that {what}", start.elapsed());
            start.elapsed().as_secs() >= seconds && self.polls(cluster) >= polls + 3
        })
        .await;
    }

    pub(super) fn describe(&self) -> String {
        let last = |lines: Vec<String>, count: usize| lines[lines.len().saturating_sub(count)..].join("\n");
        let statuses = self.state.clusters.with(|clusters| {
            clusters
                .iter()
                .take(3)
                .map(|(name, cluster)| format!("{name}: {}\n", cluster["status"]))
                .collect::<String>()
        });
        let mut text = format!("---- {}\n{statuses}", self.namespace);
        text += &last(self.state.diary.with(|diary| diary.clone()), 25);
        for path in self.state.operator_logs.with(|logs| logs.clone()) {
            let log = std::fs::read_to_string(&path).unwrap_or_default();
            text +=
                &format!("\n---- {}\n{}", path.display(), last(log.lines().map(str::to_owned).collect(), 12));
        }
        text
    }
}

pub async fn follow_clusters(api: Api<DynamicObject>, state: Arc<State>) {
    let mut events = watcher(api, watcher::Config::default()).default_backoff().boxed();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(cluster) | watcher::Event::InitApply(cluster)) => {
                let value = serde_json::to_value(&cluster).expect("it came as JSON");
                state.clusters.with(|clusters| clusters.insert(cluster.name_any(), value));
            }
            Ok(watcher::Event::Delete(cluster)) => {
                state.clusters.with(|clusters| clusters.remove(&cluster.name_any()));
            }
            _ => {}
        }
    }
}

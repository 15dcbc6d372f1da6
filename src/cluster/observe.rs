//! What a round knows of the world: the cache's word, and Spark's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::status::ConditionType;
use tidepool_client::pods::PodView;
use tidepool_wire::exchange::{GatewayConfig, GatewayReport};
use tidepool_wire::key::Purpose;
use tokio::time::Instant;

use super::desired::Desired;
use super::drivers::{self, DriverRequest, ScheduledDemand};
use super::round::Round;
use super::{connect, gateway, master};
use crate::queue::Clients;
use crate::runtime::cache::Dependents;
use crate::runtime::spark::Host;
use crate::spark::Snapshot;
use crate::spark::poller::{Poller, Subject};

#[derive(Clone, Debug)]
pub struct Observed {
    pub kubernetes: Dependents,
    pub spark: Result<Snapshot, Explanation>,
    /// Of its Applications, in order, each with whether it has been admitted.
    pub claims: Vec<(Arc<DriverRequest>, bool)>,
    pub bookings: Vec<ScheduledDemand>,
    /// `None` if there is none, or it does not answer.
    pub gateway: Option<GatewayReport>,
    /// Nodes under these pods that are cordoned or about to be removed, and since when.
    pub cordons: BTreeMap<String, Timestamp>,
    /// Nodes under these pods that Kubernetes has given up on.
    pub lost: BTreeSet<String>,
    pub clients: Clients,
    /// From the status, if it is about the current generation.
    pub suspended_at: Option<Timestamp>,
    /// The same for whether the master slept.
    pub was_asleep: bool,
}

/// The pods that were asked.
pub(super) struct Hosts {
    /// It is the one to fence at.
    pub master: Option<Arc<dyn Host>>,
    pub gateway: Option<Arc<dyn Host>>,
}

pub(super) async fn observe(
    round: &Round<'_>,
    desired: &Desired,
    poller: &mut Poller,
    notice: Option<&GatewayConfig>,
) -> (Observed, Hosts) {
    let Round { context, writer, previous, wake, .. } = round;
    let cluster = &desired.cluster;
    let root_key = &context.config.root_key;
    let before = context.cache.dependents(writer.key);
    let host_with = |pod: &PodView, key: Option<Arc<str>>| {
        let ip = pod.ip.filter(|_| pod.is_running() && !pod.deleting)?;
        Some(context.ports.spark.host(&cluster.namespace, &pod.name, ip, key))
    };
    // Each pod is asked with its own key, since keys change one pod after the other.
    let host = |pod: &PodView| {
        let keys = pod.image_and_auth.as_ref().and_then(|running| running.keys.as_ref());
        host_with(pod, keys.map(|keys| root_key.key(&cluster.uid, keys, Purpose::Pages).into()))
    };
    let master = master::pod(cluster, &before);
    let inherited = before.pods.iter().filter(|pod| master.is_some_and(|master| pod.predates(master)));
    let inherited: Vec<_> = inherited.filter_map(|pod| pod.ip).collect();
    let default_cores = master.and_then(|pod| pod.default_cores);
    let master = master.and_then(|pod| Some((pod.uid.as_str(), host(pod)?)));
    let worker_at = |ip| {
        let workers = before.pods.iter().filter(|pod| pod.is_worker_of(&cluster.uid) && pod.ip == Some(ip));
        workers.map(Arc::as_ref).find_map(host)
    };
    let has_drivers = before.pods.iter().any(|pod| pod.is_live_driver());
    let began = Instant::now();
    let mut spark = match &master {
        Some((master_uid, master)) => {
            let subject =
                Subject { master_uid, master, default_cores, worker_at, inherited: &inherited, has_drivers };
            poller.poll(subject, context.ports.clock.now(), wake).await
        }
        None => Err(Reason::MasterDown.because("the master's pod is not running")),
    };
    context.metrics.poll(began.elapsed());
    let is_current = context.is_current(&cluster.namespace);
    if let Some(snapshot) = spark.as_mut().ok().filter(|_| !is_current) {
        let doubt = "a watch on the API server failed or went silent, so its cache may be behind";
        snapshot.doubt = Some(Reason::StaleCache.because(doubt));
    }

    if let Some(snapshot) = spark.as_mut().ok().filter(|snapshot| snapshot.doubt.is_none()) {
        let suspects = drivers::suspects(&before, master::pod(cluster, &before), snapshot, host);
        snapshot.unlisted = poller.unlisted.examine(suspects, snapshot);
    }

    let gateway_host = gateway::STATEFUL_SET.pod(cluster, &before);
    let gateway_host =
        gateway_host.and_then(|pod| host_with(pod, Some(root_key.operator_key(&cluster.uid).into())));
    let gateway = match &gateway_host {
        Some(host) => Box::pin(gateway::exchange(host.clone(), notice)).await,
        None => None,
    };

    // Pods are read after Spark, so that they are no older than what it says of them.
    let kubernetes = context.cache.dependents(writer.key);
    let mut claims = context.admissions.claims(writer.key, wake);
    claims.splice(..0, connect::claim(desired, &kubernetes, gateway.as_ref(), &claims));
    let nodes = || kubernetes.pods.iter().filter_map(|pod| pod.node.as_ref());
    let cordons = context.allocator.cordons(nodes());
    let lost = context.allocator.lost(nodes().filter(|_| is_current));
    let is_status_current = previous.observed_generation == cluster.generation;
    let suspended_at = previous.suspended_at.as_ref().filter(|_| is_status_current);
    let observed = Observed {
        kubernetes,
        spark,
        claims,
        bookings: context.admissions.bookings(writer.key),
        gateway,
        cordons,
        lost,
        clients: context.allocator.clients(writer.key),
        suspended_at: suspended_at.map(|time| time.0),
        was_asleep: is_status_current && previous.gives(ConditionType::Ready, &[Reason::Asleep]),
    };
    (observed, Hosts { master: master.map(|(_, host)| host), gateway: gateway_host })
}

//! NetworkPolicies, which are the second wall behind the keys, and the only one of an open cluster.
//!
//! They restrict only ingress: what jobs may reach is for the namespace's owner to say.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule as Rule, NetworkPolicyPeer as Peer, NetworkPolicyPort as Port,
    NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tidepool_api::names::{
    self, AGENT_PORT, BLOCK_MANAGER_PORT, DRIVER_PORT, DRIVER_UI_PORT, MASTER_PORT, METASTORE_GATEWAY_PORT,
    METASTORE_PORT, PORT_RETRIES, SHUFFLE_PORT, WAKE_PORT, WORKER_UI_PORT,
};
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::Role;
use tidepool_wire::ports::{
    ARCHIVE_PORT, CLASS_DATA_PORT, CONNECT_PORT, GATEWAY_PORT, GATEWAY_UI_PORT, MASTER_UI_PORT,
};

use crate::cluster::children::{Built, Child};
use crate::cluster::desired::BuildContext;
use crate::pods::{selecting, strings};

pub fn master(context: &BuildContext, child: Child) -> Built {
    let mut readers = operator(context);
    let gateway =
        Peer { pod_selector: Some(selecting(context.selector(Role::Gateway))), ..Default::default() };
    if context.cluster.ui {
        readers.push(gateway);
    }
    let rules = [
        allow(clients(context), [port(MASTER_PORT)]),
        allow(readers, [port(MASTER_UI_PORT)]),
        Rule { ports: Some(vec![port(CLASS_DATA_PORT)]), ..members(context) },
    ];
    policy(context, child, context.selector(Role::Master), rules)
}

pub fn workers(context: &BuildContext, child: Child) -> Built {
    // A driver fetches large results from executors' block managers.
    let block_managers =
        Port { end_port: Some((BLOCK_MANAGER_PORT + PORT_RETRIES).into()), ..port(BLOCK_MANAGER_PORT) };
    let rules = [
        members(context),
        allow(clients(context), [block_managers, port(SHUFFLE_PORT)]),
        allow(operator(context), [port(WORKER_UI_PORT)]),
    ];
    policy(context, child, context.selector(Role::Worker), rules)
}

/// For namespaces that deny by default: lets executors and the master's proxy reach labelled drivers. The operator
/// asks a driver that the master does not list whether it still has an application.
pub fn drivers(context: &BuildContext, child: Child) -> Built {
    let rules = [members(context), allow(operator(context), [port(DRIVER_UI_PORT), port(DRIVER_PORT)])];
    policy(context, child, strings([(names::CLIENT, &context.cluster.name)]), rules)
}

/// A Connect server is under the drivers' policy, so clients cannot go round the gateway.
pub fn gateway(context: &BuildContext, child: Child) -> Built {
    if context.cluster.gateway.is_none() {
        return Ok(None);
    }
    let served = [CONNECT_PORT, GATEWAY_UI_PORT]
        .into_iter()
        .chain(context.cluster.history.as_ref().map(|_| ARCHIVE_PORT))
        .chain(context.cluster.own_metastore().map(|_| METASTORE_GATEWAY_PORT))
        .chain(context.cluster.master.sleep_after.map(|_| WAKE_PORT));
    let rules = [
        allow(clients(context), Vec::from_iter(served.map(port))),
        allow(operator(context), [port(GATEWAY_PORT)]),
    ];
    policy(context, child, context.selector(Role::Gateway), rules)
}

pub fn metastore(context: &BuildContext, child: Child) -> Built {
    if context.cluster.own_metastore().is_none() {
        return Ok(None);
    }
    policy(
        context,
        child,
        context.selector(Role::Metastore),
        [allow(clients(context), [port(METASTORE_PORT)])],
    )
}

/// Beside `rules`, anyone may read the agent's metrics.
fn policy(
    context: &BuildContext,
    child: Child,
    pods: BTreeMap<String, String>,
    rules: impl IntoIterator<Item = Rule>,
) -> Built {
    if context.cluster.network_clients.is_none() {
        return Ok(None);
    }
    let metrics = Rule { from: None, ports: Some(vec![port(AGENT_PORT)]) };
    let spec = NetworkPolicySpec {
        pod_selector: Some(selecting(pods)),
        policy_types: Some(vec!["Ingress".into()]),
        ingress: Some(rules.into_iter().chain([metrics]).collect()),
        egress: None,
    };
    child.manifest(context, NetworkPolicy { spec: Some(spec), ..Default::default() })
}

fn allow(from: Vec<Peer>, ports: impl Into<Vec<Port>>) -> Rule {
    Rule { from: Some(from), ports: Some(ports.into()) }
}

fn port(number: u16) -> Port {
    Port { protocol: Some("TCP".into()), port: Some(IntOrString::Int(number.into())), end_port: None }
}

fn clients(context: &BuildContext) -> Vec<Peer> {
    let namespace = Peer { pod_selector: Some(Default::default()), ..Default::default() };
    [namespace].into_iter().chain(context.cluster.network_clients.iter().flatten().cloned()).collect()
}

/// The cluster's own pods, on any port.
fn members(context: &BuildContext) -> Rule {
    let pods = selecting(strings([(names::CLUSTER, &context.cluster.name)]));
    let mut peers = vec![Peer { pod_selector: Some(pods), ..Default::default() }];
    if has_daemons_on_host_network(context.cluster) {
        peers.extend(address_ranges(context.cluster).cloned());
    }
    Rule { from: Some(peers), ports: None }
}

/// Such a pod calls from its node's address, which no pod selector matches.
fn has_daemons_on_host_network(cluster: &ValidCluster) -> bool {
    cluster.master.template.uses_host_network()
        || cluster.groups.iter().any(|group| group.template.uses_host_network())
}

fn address_ranges(cluster: &ValidCluster) -> impl Iterator<Item = &Peer> {
    cluster.network_clients.iter().flatten().filter(|peer| peer.ip_block.is_some())
}

/// Admitting the nodes' addresses unasked would open port 7077 to whatever else calls from them.
pub fn host_network_warning(cluster: &ValidCluster) -> Option<String> {
    let is_shut_out = cluster.network_clients.is_some()
        && has_daemons_on_host_network(cluster)
        && address_ranges(cluster).next().is_none();
    is_shut_out.then(|| {
        "a pod with hostNetwork calls from its node's address, which the NetworkPolicies do not admit: if they are \
         enforced, add the nodes' range as an ipBlock to spec.networkPolicy.clients"
            .into()
    })
}

fn operator(context: &BuildContext) -> Vec<Peer> {
    let pods = strings([("app.kubernetes.io/name", "tidepool"), ("app.kubernetes.io/component", "operator")]);
    vec![Peer {
        namespace_selector: Some(selecting(strings([(
            "kubernetes.io/metadata.name",
            &context.config.namespace,
        )]))),
        pod_selector: Some(selecting(pods)),
        ip_block: None,
    }]
}

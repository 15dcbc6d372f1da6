//! What a pod needs when its template puts it on the node's network.
//!
//! Kubernetes makes a host port of each port that such a pod declares, and the scheduler keeps pods with the same one
//! apart. So a node never has two such workers, and a worker's IP still names it to the master and to the fence.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use tidepool_api::names::{self, AGENT_PORT};
use tidepool_client::pods::CONTROL_PORT_NAME;
use tidepool_client::pods::Role;
use tidepool_wire::ports::CONNECT_PORT;

use super::builder::port;
use super::variable;

/// Each agent takes two ports: one for metrics, and the next for control.
const MASTER_AGENT_PORT: u16 = 9410;
const CONNECT_AGENT_PORT: u16 = 9412;
const FIRST_DRIVER_AGENT_PORT: u16 = 9500;
const DRIVER_AGENTS: u16 = 250;

/// Without this, the pod would ask the node's resolver, which does not know the master's Service.
pub(super) fn use_cluster_dns(spec: &mut PodSpec) {
    let is_default = matches!(spec.dns_policy.as_deref(), None | Some("ClusterFirst"));
    if spec.host_network == Some(true) && is_default {
        spec.dns_policy = Some("ClusterFirstWithHostNet".into());
    }
}

/// Lets the master, the Connect server and drivers share a node with a worker and with each other.
pub(super) fn separate_ports(spec: &mut PodSpec, role: Role, pod_name: &str) {
    if spec.host_network != Some(true) {
        return;
    }
    for container in &mut spec.containers {
        if container.name == names::AGENT
            && let Some(number) = agent_port(role, pod_name)
        {
            move_agent(container, number);
        }
        // A second server on the node would take the next port, and its Service would lead to the first.
        if container.name == names::CONTAINER && role == Role::Connect {
            let ports = container.ports.get_or_insert_default();
            if ports.iter().all(|declared| declared.container_port != i32::from(CONNECT_PORT)) {
                ports.push(port("connect", CONNECT_PORT));
            }
        }
    }
}

/// A worker's agent keeps the usual port, at which the operator calls it.
fn agent_port(role: Role, pod_name: &str) -> Option<u16> {
    match role {
        Role::Master => Some(MASTER_AGENT_PORT),
        Role::Connect => Some(CONNECT_AGENT_PORT),
        Role::Driver => {
            // Two drivers that draw the same ports go to different nodes, or one waits for the other.
            let hash =
                pod_name.bytes().fold(0u16, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
            Some(FIRST_DRIVER_AGENT_PORT + 2 * (hash % DRIVER_AGENTS))
        }
        Role::Worker | Role::Gateway | Role::History | Role::Metastore | Role::Packages | Role::Sweeper => {
            None
        }
    }
}

fn move_agent(agent: &mut Container, metrics_port: u16) {
    let usual_address = format!("0.0.0.0:{AGENT_PORT}");
    for word in agent.command.iter_mut().flatten() {
        *word = word.replace(&usual_address, &format!("0.0.0.0:{metrics_port}"));
    }
    let ports = agent.ports.get_or_insert_default();
    for declared in ports.iter_mut().filter(|declared| declared.container_port == i32::from(AGENT_PORT)) {
        declared.container_port = metrics_port.into();
    }
    let control_port = metrics_port + 1;
    ports.push(port(CONTROL_PORT_NAME, control_port));
    agent.env.get_or_insert_default().push(variable("TIDEPOOL_CONTROL_PORT", &control_port.to_string()));
}

//! Lists the agents that a verb is to ask.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tidepool_client::pods::CONTROL_PORT_NAME;
use tidepool_client::port_forward;
use tidepool_wire::http::Route;
use tidepool_wire::ports::CONTROL_PORT;

use super::Agent;
use crate::scope::NamespaceArgs;

pub enum Finder {
    Address(SocketAddr),
    Pods { namespaces: NamespaceArgs, client: Client, params: Box<ListParams>, wanted: String },
}

impl Finder {
    /// At least one.
    pub async fn agents(&self) -> Result<Vec<Agent>> {
        let (namespaces, client, params, wanted) = match self {
            Self::Address(at) => {
                return Ok(vec![Agent::new(at.to_string(), Route::Direct(at.ip()), at.port())]);
            }
            Self::Pods { namespaces, client, params, wanted } => (namespaces, client, params, wanted),
        };
        let running = namespaces
            .api::<Pod>(client)
            .list(params)
            .await
            .with_context(|| format!("cannot list the pods {wanted}"))?
            .items;
        ensure!(!running.is_empty(), "there is no running pod {wanted}: check the name, and --namespace");
        let agent = |pod: &Pod| {
            let port = control_port(pod);
            let namespace = pod.namespace().unwrap_or_default();
            let pod = pod.name_any();
            let shown = if namespaces.all_namespaces { format!("{namespace}/{pod}") } else { pod.clone() };
            Agent::new(shown, port_forward::route(Api::namespaced(client.clone(), &namespace), pod), port)
        };
        let agents: Vec<_> = running.iter().filter(|pod| has_agent(pod)).map(agent).collect();
        ensure!(
            !agents.is_empty(),
            "no running pod {wanted} has the agent: it needs agent.enabled in both the Cluster and the Helm chart"
        );
        Ok(agents)
    }
}

/// Agents on the host's network each have their own.
fn control_port(pod: &Pod) -> u16 {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    let own = ports.find(|port| port.name.as_deref() == Some(CONTROL_PORT_NAME));
    own.and_then(|port| port.container_port.try_into().ok()).unwrap_or(CONTROL_PORT)
}

fn has_agent(pod: &Pod) -> bool {
    let containers =
        pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
    containers
        .flat_map(|container| container.ports.iter().flatten())
        .any(|port| port.name.as_deref() == Some("jvm-metrics"))
}

//! Forwards a port on this machine to a Cluster's gateway, which asks such a caller for no token.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use tidepool_api::names;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::scope::NamespaceArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster, or an application on it
    pub name: String,
    #[command(flatten)]
    pub namespaces: NamespaceArgs,
    /// The port on this machine [default: any that is free]
    #[arg(short, long, default_value_t = 0, hide_default_value = true)]
    pub port: u16,
}

pub struct Forward {
    listener: TcpListener,
    gateway: GatewayPort,
}

#[derive(Clone)]
struct GatewayPort {
    pods: Api<Pod>,
    pod: String,
    port: u16,
}

impl Forward {
    /// Fails at once if the gateway cannot be reached.
    pub async fn open(client: Client, cluster: &str, remote_port: u16, local_port: u16) -> Result<Self> {
        let pods = Api::default_namespaced(client);
        let gateway = GatewayPort { pods, pod: names::gateway_pod(cluster), port: remote_port };
        gateway.connect().await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local_port)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on port {local_port}: choose another --port"))?;
        Ok(Self { listener, gateway })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    pub async fn run(self) -> Result<()> {
        loop {
            let (mut caller, _) = self.listener.accept().await?;
            caller.set_nodelay(true)?;
            let gateway = self.gateway.clone();
            tokio::spawn(async move {
                match gateway.connect().await {
                    Ok(mut gateway) => drop(tokio::io::copy_bidirectional(&mut caller, &mut gateway).await),
                    Err(error) => eprintln!("{error}"),
                }
            });
        }
    }
}

impl GatewayPort {
    async fn connect(&self) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        let Self { pods, pod, port } = self;
        match pods.portforward(pod, &[*port]).await {
            Ok(mut ports) => ports.take_stream(*port).context("the port was not forwarded"),
            Err(error) => bail!(
                "cannot forward to pod {pod} ({}): it must run, which `tidepool status` shows",
                tidepool_client::port_forward::explain(error)
            ),
        }
    }
}

/// The command that turns a feature of a Cluster on.
pub fn how_to_enable(namespace: &str, cluster: &str, feature: &str) -> String {
    let patch = format!(r#"{{"spec": {{"{feature}": {{"enabled": true}}}}}}"#);
    format!(
        "Turn it on with:\n  kubectl --namespace {namespace} patch tpc {cluster} --type merge --patch '{patch}'"
    )
}

//! `tidepool ui`

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tidepool_api::names;
use tidepool_wire::ports::GATEWAY_UI_PORT;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::scope::NamespaceArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster, or an application on it
    name: String,
    #[command(flatten)]
    namespaces: NamespaceArgs,
    /// The port on this machine [default: any that is free]
    #[arg(short, long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        let (client, cluster) = self.namespaces.cluster(&self.name).await?;
        let namespace = client.default_namespace().to_owned();
        let name = &cluster.name_any();
        if !cluster.spec.has_ui() {
            bail!(
                "{name} has no UI. Turn it on with:\n  \
                 kubectl --namespace {namespace} patch tpc {name} --type merge --patch '{{\"spec\": {{\"ui\": {{\"enabled\": true}}}}}}'"
            );
        }
        let pods = Api::<Pod>::default_namespaced(client);
        let pod = names::gateway_pod(name);
        forward(&pods, &pod).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener
            .with_context(|| format!("cannot listen on port {}: choose another --port", self.port))?;
        println!("http://{}/", listener.local_addr()?);
        eprintln!("That is the UI of {name}, until you press Ctrl-C.");
        loop {
            let (mut browser, _) = listener.accept().await?;
            let pods = pods.clone();
            let pod = pod.clone();
            tokio::spawn(async move {
                match forward(&pods, &pod).await {
                    Ok(mut gateway) => drop(tokio::io::copy_bidirectional(&mut browser, &mut gateway).await),
                    Err(error) => eprintln!("{error}"),
                }
            });
        }
    }
}

async fn forward(pods: &Api<Pod>, pod: &str) -> Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    match pods.portforward(pod, &[GATEWAY_UI_PORT]).await {
        Ok(mut ports) => ports.take_stream(GATEWAY_UI_PORT).context("the port was not forwarded"),
        Err(error) => bail!(
            "cannot forward to pod {pod} ({}): it must run, which `tidepool status` shows",
            tidepool_client::port_forward::explain(error)
        ),
    }
}

//! The flags that choose an API server and a namespace.

use anyhow::{Context, Result};
use kube::api::ListParams;
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use tidepool_api::cluster::Cluster;
use tidepool_client::KubeconfigArgs;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Scope {
    #[command(flatten)]
    pub kubeconfig: KubeconfigArgs,
    /// The namespace [default: the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,
}

impl Scope {
    /// A client whose default namespace is the chosen one.
    pub async fn client(&self) -> Result<Client> {
        let mut config = self.kubeconfig.config().await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(Client::try_from(config)?)
    }
}

#[derive(clap::Args, Clone)]
pub struct NamespaceArgs {
    #[command(flatten)]
    pub scope: Scope,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl NamespaceArgs {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        client: &Client,
    ) -> Api<K> {
        if self.all_namespaces { Api::all(client.clone()) } else { Api::default_namespaced(client.clone()) }
    }

    pub async fn clusters(&self, client: &Client) -> Result<Vec<Cluster>> {
        Ok(self.api(client).list(&ListParams::default()).await.context("cannot list Clusters")?.items)
    }
}

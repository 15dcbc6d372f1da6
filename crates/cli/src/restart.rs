//! `tidepool restart`

use anyhow::{Context, Result, bail};
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use serde_json::json;
use tidepool_api::cluster::Cluster;
use tidepool_api::names;

use crate::scope::NamespaceArgs;
use crate::target::{Prefer, bare};

#[derive(clap::Args)]
pub struct Args {
    /// The Cluster
    name: String,
    #[command(flatten)]
    namespaces: NamespaceArgs,
    /// Also change its generated secrets, once no application is left
    #[arg(long)]
    rotate: bool,
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        if self.namespaces.all_namespaces {
            self.namespaces.find(&self.name, Prefer::Cluster).await?;
        }
        let client = self.namespaces.scope.client().await?;
        let name = bare(&self.name);
        let namespace = client.default_namespace().to_owned();
        let now = jiff::Timestamp::now();
        let mut annotations = json!({names::RESTARTED_AT: now});
        if self.rotate {
            annotations[names::ROTATED_AT] = json!(now);
        }
        let patch = json!({"metadata": {"annotations": annotations}});
        let clusters = Api::<DeserializeGuard<Cluster>>::default_namespaced(client);
        match clusters.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                bail!(
                    "there is no Cluster {name:?} in namespace {namespace:?}: `tidepool status -A` lists them all"
                )
            }
            Err(kube::Error::Api(status)) => bail!("cannot restart {name}: {}", status.message),
            reply => drop(reply.context("cannot reach the API server")?),
        }
        println!(
            "Workers are replaced as they fall idle, and the master when no application is left.\n\
             `tidepool status {name} --namespace {namespace} --watch` follows it."
        );
        if self.rotate {
            println!(
                "The old secrets work until then. Afterwards, restart the notebooks and other pods of your own that use \
                 the Secret {}.",
                names::child(name, names::CLIENT_SUFFIX)
            );
        }
        Ok(())
    }
}

//! `tidepool submit`, which is also what runs under the name `spark-submit`.

mod files;
mod flags;
mod follow;
mod manifest;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use self::follow::Follower;
use self::manifest::Manifest;
use super::Scope;
use super::output::print;
use crate::api::application::Application;
use crate::api::names;

#[derive(clap::Args)]
#[command(args_override_self = true, version)]
pub struct Args {
    /// The Cluster, unless --master names it
    #[arg(long, value_name = "NAME", conflicts_with = "master")]
    cluster: Option<String>,
    /// Print the Application's name and return. It runs on by itself
    #[arg(long)]
    detach: bool,
    /// Print the YAML, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Further attempts after a failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// How long it may take, such as 2h
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    /// How long after its end the Application is deleted
    #[arg(long, value_name = "TIME", default_value = "24h")]
    ttl: String,
    /// Sample it from start to end, for `tidepool profile NAME`
    #[arg(long)]
    profile: bool,
    /// Who it is for, in `tidepool status` and `tidepool usage`. It is not authenticated
    #[arg(long, value_name = "NAME", env = "USER", hide_env_values = true)]
    user: Option<String>,
    /// A label for its driver's pod and for `tidepool usage`
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// The driver's image [default: the cluster's]
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// A local file, local:///PATH in the image, or a URL; and then its own arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<String>,
    #[command(flatten)]
    spark: flags::Flags,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut manifest = Manifest::of(&self)?;
        let need_upload = manifest.files.need_upload();
        if self.dry_run {
            if need_upload {
                eprintln!(
                    "warning: its files do not fit a ConfigMap, so only `tidepool submit` itself can run this"
                );
            }
            return print(&manifest.yaml()?).map(drop);
        }
        if self.spark.verbose {
            eprint!("{}", crate::yaml::to_string(&manifest.application)?);
        }
        if !self.detach {
            manifest.application.annotations_mut().insert(names::HEARTBEAT.into(), "0".into());
        }
        let scope = Scope { namespace: manifest.application.namespace(), ..self.scope };
        let client = scope.client().await?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let application = create(&client, &manifest).await?;
        let name = application.name_any();
        if self.detach {
            let _ = print(&format!("{name}\n"))?;
            if !need_upload {
                return Ok(());
            }
            eprintln!(
                "{name}: its files do not fit a ConfigMap, so they are copied once its driver has started"
            );
        } else {
            eprintln!(
                "{name}: Submitted to {} in namespace {}",
                application.spec.cluster,
                client.default_namespace()
            );
        }
        let follower = Follower {
            client: &client,
            application: &application,
            files: &manifest.files,
            detaches: self.detach,
        };
        let cancelled = tokio::select! {
            ended = follower.run() => match ended {
                Ok(code) => std::process::exit(code),
                Err(error) => Err(error),
            },
            _ = interrupt.recv() => Ok(130),
            _ = terminate.recv() => Ok(143),
        };
        let applications = Api::<Application>::default_namespaced(client);
        let params = DeleteParams::background();
        tokio::select! {
            deleted = applications.delete(&name, &params) => match deleted {
                Ok(_) => eprintln!("{name}: Cancelled, and deleted"),
                Err(error) if cancelled.is_ok() => eprintln!("warning: cannot delete {name}: {}", super::refusal::plain(&error.into())),
                Err(_) => {}
            },
            _ = interrupt.recv() => {}
        }
        std::process::exit(cancelled?)
    }
}

/// The ConfigMap comes first, so that the Application need not wait for it, and then goes with the Application.
async fn create(client: &Client, manifest: &Manifest) -> Result<Application> {
    let (maps, name) =
        (Api::<ConfigMap>::default_namespaced(client.clone()), manifest.application.name_any());
    let refusal = |error| match error {
        kube::Error::Api(status) if status.code == 404 && status.message.contains("namespaces") => {
            anyhow!("{}", status.message)
        }
        kube::Error::Api(status) if status.code == 404 => {
            anyhow!("this Kubernetes cluster has no Applications: install the chart, or apply its CRDs")
        }
        kube::Error::Api(status) => anyhow!("{}", status.message),
        error => anyhow!("cannot reach the API server ({error}): check that kubectl works in this context"),
    };
    if let Some(map) = &manifest.config_map {
        maps.create(&PostParams::default(), map).await.map_err(refusal)?;
    }
    let created = Api::<Application>::default_namespaced(client.clone())
        .create(&PostParams::default(), &manifest.application)
        .await;
    let tidied = match (&created, &manifest.config_map) {
        (Ok(application), Some(_)) => {
            let patch = Patch::Merge(json!({"metadata": {"ownerReferences": [application.owner_ref(&())]}}));
            maps.patch_metadata(&name, &PatchParams::default(), &patch).await.map(drop)
        }
        (Err(_), Some(_)) => maps.delete(&name, &DeleteParams::default()).await.map(drop),
        (_, None) => Ok(()),
    };
    if let Err(error) = tidied {
        eprintln!("warning: the ConfigMap {name} has to be deleted by hand: {}", refusal(error));
    }
    created.map_err(refusal)
}

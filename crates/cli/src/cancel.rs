//! `tidepool cancel`

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::api::{ListParams, Patch, PatchParams};
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use serde_json::json;
use tidepool_api::application::Application;
use tidepool_api::names;

use crate::application::{self, has_ended, summary};
use crate::scope::NamespaceArgs;

const OPERATOR_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The Application. For a schedule, its runs that have not ended
    name: String,
    #[command(flatten)]
    namespaces: NamespaceArgs,
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        let (client, application) = application::named(&mut self.namespaces, &self.name).await?;
        let api = Api::default_namespaced(client);
        if application.spec.schedule.is_none() {
            return cancel(&api, application).await;
        }
        let name = application.name_any();
        let runs = api.list(&ListParams::default().labels(&format!("{}={name}", names::SCHEDULE))).await?;
        let active = Vec::from_iter(runs.into_iter().filter(|run| !has_ended(run)));
        if active.is_empty() {
            println!("{name}: No run is under way");
        }
        for run in active {
            cancel(&api, run).await?;
        }
        if !application.spec.suspend {
            println!("The schedule goes on. To stop it, set its spec.suspend.");
        }
        Ok(())
    }
}

/// Returns once its status is final. That may be another outcome, if the job was just ending.
async fn cancel(api: &Api<Application>, application: Application) -> Result<()> {
    let name = application.name_any();
    if has_ended(&application) {
        println!("{name}: It had ended already: {}", summary(&application.status.unwrap_or_default()));
        return Ok(());
    }
    // With the UID, a namesake that has just taken its place is not cancelled.
    let patch = json!({"metadata": {"uid": application.uid(), "annotations": {names::CANCEL: "true"}}});
    let patched = api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
    patched.with_context(|| format!("cannot cancel {name}"))?;
    let ended =
        await_condition(api.clone(), &name, |found: Option<&Application>| found.is_none_or(has_ended));
    let Ok(ended) = tokio::time::timeout(OPERATOR_TIMEOUT, ended).await else {
        bail!("{name} is marked as cancelled, but the operator has not ended it yet: see `tidepool status`");
    };
    let status = ended?.and_then(|application| application.status);
    println!("{name}: {}", status.map_or("Deleted".into(), |status| summary(&status)));
    Ok(())
}

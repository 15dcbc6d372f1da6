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
        let name = application.name_any();
        if application.spec.schedule.is_none() && has_ended(&application) {
            println!("{name}: It had ended already: {}", summary(&application.status.unwrap_or_default()));
            return Ok(());
        }
        if application.spec.schedule.is_none() {
            return cancel(&api, vec![application]).await;
        }
        let runs = api.list(&ListParams::default().labels(&format!("{}={name}", names::SCHEDULE))).await?;
        let active = Vec::from_iter(runs.into_iter().filter(|run| !has_ended(run)));
        if active.is_empty() {
            println!("{name}: No run is under way");
        }
        cancel(&api, active).await?;
        if !application.spec.suspend {
            println!("The schedule goes on. To stop it, set its spec.suspend.");
        }
        Ok(())
    }
}

/// Returns once each status is final. That may be another outcome, if a job was just ending.
async fn cancel(api: &Api<Application>, mut runs: Vec<Application>) -> Result<()> {
    // Those that wait go first, or the end of a running one would let the next start.
    runs.sort_by_key(|run| run.status.as_ref().is_some_and(|status| status.attempt > status.ended_attempts));
    for run in &runs {
        let name = run.name_any();
        // With the UID, a namesake that has just taken its place is not cancelled.
        let patch = json!({"metadata": {"uid": run.uid(), "annotations": {names::CANCEL: "true"}}});
        let patched = api.patch_metadata(&name, &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.with_context(|| format!("cannot cancel {name}"))?;
    }
    for name in runs.iter().map(ResourceExt::name_any) {
        let ended =
            await_condition(api.clone(), &name, |found: Option<&Application>| found.is_none_or(has_ended));
        let Ok(ended) = tokio::time::timeout(OPERATOR_TIMEOUT, ended).await else {
            bail!(
                "{name} is marked as cancelled, but the operator has not ended it yet: see `tidepool status`"
            );
        };
        let status = ended?.and_then(|application| application.status);
        println!("{name}: {}", status.map_or("Deleted".into(), |status| summary(&status)));
    }
    Ok(())
}

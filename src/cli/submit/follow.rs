//! Stays with an Application until it has ended: its progress, its drivers' files and output, and the heartbeat.

use anyhow::{Result, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::sync::watch;

use super::files::Files;
use crate::api::application::{Application, ApplicationStatus, Phase};
use crate::api::names;
use crate::application::BEAT;
use crate::cli::application::{driver_output, summary};
use crate::cli::output::print_bytes;
use crate::cluster::drivers;

pub struct Follower<'a> {
    pub client: &'a Client,
    pub application: &'a Application,
    pub files: &'a Files,
    /// It returns once the first driver has its files.
    pub detaches: bool,
}

impl Follower<'_> {
    /// Returns the code to exit with.
    pub async fn run(&self) -> Result<i32> {
        let (sender, statuses) = watch::channel(ApplicationStatus::default());
        tokio::select! {
            Err(error) = self.report(&sender) => Err(error),
            () = self.beat(), if !self.detaches => bail!("the heartbeat stopped"),
            code = self.attend(statuses) => code,
        }
    }

    fn api(&self) -> Api<Application> {
        Api::default_namespaced(self.client.clone())
    }

    async fn beat(&self) {
        for beat in 1u64.. {
            tokio::time::sleep(BEAT).await;
            let patch =
                Patch::Merge(json!({"metadata": {"annotations": {names::HEARTBEAT: beat.to_string()}}}));
            let (api, name) = (self.api(), self.application.name_any());
            if let Ok(Err(error)) =
                tokio::time::timeout(BEAT, api.patch_metadata(&name, &PatchParams::default(), &patch)).await
            {
                eprintln!(
                    "warning: {name} is cancelled unless its annotation can be renewed: {}",
                    crate::cli::refusal::plain(&error.into())
                );
            }
        }
    }

    async fn report(&self, sender: &watch::Sender<ApplicationStatus>) -> Result<()> {
        let name = self.application.name_any();
        let (mut changes, mut shown) =
            (watcher::watch_object(self.api(), &name).default_backoff().boxed(), String::new());
        while let Some(change) = changes.next().await {
            let status = match change {
                Ok(Some(object)) if object.metadata.uid == self.application.metadata.uid => object.status,
                Ok(_) => bail!("{name} was deleted"),
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 403 => {
                    bail!("{}", status.message)
                }
                Err(error) => (eprintln!("warning: cannot watch {name} for now: {error}"), None).1,
            };
            let Some(status) = status else { continue };
            // The last word comes after the driver's.
            if !is_over(&status) && shown != summary(&status) {
                shown = summary(&status);
                eprintln!("{name}: {shown}");
            }
            sender.send_replace(status);
        }
        bail!("cannot watch {name}")
    }

    async fn attend(&self, mut statuses: watch::Receiver<ApplicationStatus>) -> Result<i32> {
        let (name, uid) = (self.application.name_any(), self.application.uid().unwrap_or_default());
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        for attempt in 1.. {
            let has_run = |it: &ApplicationStatus| {
                it.ended_attempts >= attempt || (it.attempt == attempt && it.phase == Phase::Running)
            };
            let status = statuses.wait_for(|status| has_run(status) || is_over(status)).await?.clone();
            if status.attempt < attempt {
                break;
            }
            let pod = drivers::name(&name, &uid, attempt);
            if self.files.need_upload() && status.ended_attempts < attempt && !is_over(&status) {
                let has_ended = statuses.wait_for(|status| status.ended_attempts >= attempt);
                match self.files.upload(&pods, &pod).await {
                    Ok(()) if self.detaches => return Ok(0),
                    // A driver that was evicted meanwhile is followed by another.
                    Err(error) if tokio::time::timeout(BEAT, has_ended).await.is_err() => return Err(error),
                    _ => {}
                }
            }
            driver_output(&pods, &pod, true, None, print_bytes).await;
        }
        let status = statuses.borrow().clone();
        eprintln!("{name}: {}", summary(&status));
        Ok(if status.phase == Phase::Succeeded {
            0
        } else {
            status.exit_code.filter(|code| *code != 0).unwrap_or(1)
        })
    }
}

fn is_over(status: &ApplicationStatus) -> bool {
    matches!(status.phase, Phase::Succeeded | Phase::Failed)
}

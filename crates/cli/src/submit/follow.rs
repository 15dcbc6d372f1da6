//! Stays with an Application until it has ended: its progress, its drivers' files and output, and the heartbeat.
//!
//! Each of those goes on by itself, so that output which nobody reads holds up none of the others.

use std::convert::Infallible;
use std::io::Write;
use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tidepool_api::application::HEARTBEAT_PERIOD;
use tidepool_api::application::{Application, ApplicationStatus, Phase};
use tidepool_api::names;
use tidepool_api::reason::Reason;
use tidepool_client::pods::driver_pod_name;
use tidepool_client::refusal::plain;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::files::Files;
use super::installation;
use super::messages::Messages;
use super::upload::upload;
use crate::application::{Line, driver_output, summary};
use crate::output::print_bytes;

/// A connection that was open while the machine slept or changed its network stays silent, and is never closed. So one
/// that has been silent for this long is replaced.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The API server ends each watch after this time, so that a healthy one never reaches [`READ_TIMEOUT`].
const WATCH_SECONDS: u32 = 20;
/// How long the log of an attempt that has ended may bring nothing. It leaves time to replace a silent connection.
const LOG_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the operator may take to report the end of a driver that went away under an upload.
const REPORT_TIME: Duration = Duration::from_secs(10);

/// Why an Application could not be followed to its end.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0} was deleted before its outcome could be read")]
    Deleted(String),
    #[error("{0}")]
    MayNotWatch(String),
    #[error("{}", plain(.0))]
    Upload(anyhow::Error),
}

pub struct Follower<'a> {
    /// It has [`READ_TIMEOUT`].
    pub client: &'a Client,
    /// It has no such timeout, since a pod sends nothing while it receives a file.
    pub upload_client: &'a Client,
    pub application: &'a Application,
    pub files: &'a Files,
    pub messages: &'a Messages,
    /// The latest that was seen.
    pub status: watch::Sender<ApplicationStatus>,
}

impl Follower<'_> {
    /// Returns the code to exit with, once the Application has ended and all of its output has been written.
    pub async fn until_the_end(&self) -> Result<i32, Failure> {
        let watching = async {
            tokio::select! {
                watched = self.watch() => watched,
                Err(failure) = self.upload_to_each_driver() => Err(failure),
                never = installation::show(Api::default_namespaced(self.client.clone()), self.status.subscribe(), self.messages) => match never {},
                never = self.beat(), if self.has_heartbeat() => match never {},
            }
        };
        tokio::try_join!(watching, async {
            self.print_output().await;
            Ok(())
        })?;
        Ok(self.report_outcome())
    }

    /// Returns the code to exit with, once a driver has its files or the Application has ended without one.
    pub async fn until_uploaded(&self) -> Result<i32, Failure> {
        let uploading = async {
            let mut attempt = 1;
            while self.wait_for_driver(attempt).await {
                if self.upload(attempt).await? {
                    return Ok(());
                }
                attempt += 1;
            }
            std::future::pending().await
        };
        tokio::select! {
            watched = self.watch() => watched.map(|()| self.report_outcome()),
            uploaded = uploading => uploaded.map(|()| 0),
        }
    }

    pub fn has_heartbeat(&self) -> bool {
        self.application.annotations().contains_key(names::HEARTBEAT)
    }

    pub fn has_ended(&self) -> bool {
        is_over(&self.status.borrow())
    }

    /// An Application with an invalid spec has failed without ending, and would run if its Cluster changed.
    pub fn was_refused(&self) -> bool {
        self.status.borrow().reason == Reason::InvalidSpec.name()
    }

    fn api(&self) -> Api<Application> {
        Api::default_namespaced(self.client.clone())
    }

    fn pod_name(&self, attempt: u32) -> String {
        driver_pod_name(&self.application.name_any(), &self.application.uid().unwrap_or_default(), attempt)
    }

    fn report_outcome(&self) -> i32 {
        let status = self.status.borrow();
        self.messages.say(format!("{}: {}", self.application.name_any(), summary(&status)));
        if status.phase == Phase::Succeeded {
            return 0;
        }
        status.exit_code.filter(|code| *code != 0).unwrap_or(1)
    }

    async fn beat(&self) -> Infallible {
        let name = self.application.name_any();
        let mut beat = 0u64;
        loop {
            sleep(HEARTBEAT_PERIOD).await;
            beat += 1;
            let patch =
                Patch::Merge(json!({"metadata": {"annotations": {names::HEARTBEAT: beat.to_string()}}}));
            let renewed =
                timeout(HEARTBEAT_PERIOD, self.api().patch_metadata(&name, &PatchParams::default(), &patch))
                    .await;
            if let Ok(Err(error)) = renewed {
                let error = plain(&error.into());
                self.messages.say(format!(
                    "warning: {name} is cancelled unless its annotation can be renewed: {error}"
                ));
            }
        }
    }

    /// Keeps `status` up to date through any outage, and returns when the Application has ended.
    async fn watch(&self) -> Result<(), Failure> {
        let name = self.application.name_any();
        let config =
            watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(WATCH_SECONDS);
        let mut events = pin!(watcher::watcher(self.api(), config).default_backoff());
        let mut is_listed = false;
        let mut has_warned = false;
        while !self.has_ended() {
            let event = match events.next().await.expect("a watcher tries again for ever") {
                Ok(event) => event,
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 403 => {
                    return Err(Failure::MayNotWatch(status.message));
                }
                Err(error) => {
                    if !has_warned {
                        self.messages
                            .say(format!("warning: cannot watch {name} for now, and keeps trying: {error}"));
                    }
                    has_warned = true;
                    continue;
                }
            };
            let is_gone = match event {
                Event::Init => {
                    is_listed = false;
                    continue;
                }
                Event::InitDone => !is_listed,
                Event::InitApply(object) | Event::Apply(object) => {
                    is_listed = true;
                    !self.record(object)
                }
                Event::Delete(object) => {
                    self.record(object);
                    !self.has_ended()
                }
            };
            if is_gone {
                return Err(Failure::Deleted(name));
            }
            has_warned = false;
        }
        Ok(())
    }

    /// Takes the object's status, unless it is a namesake. Says whether it did.
    fn record(&self, object: Application) -> bool {
        if object.metadata.uid != self.application.metadata.uid {
            return false;
        }
        if let Some(status) = object.status {
            let before = self.status.send_replace(status.clone());
            // The last word comes after the driver's output.
            if !is_over(&status) && summary(&status) != summary(&before) {
                self.messages.say(format!("{}: {}", self.application.name_any(), summary(&status)));
            }
        }
        true
    }

    async fn wait_for(&self, holds: impl FnMut(&ApplicationStatus) -> bool) {
        self.status.subscribe().wait_for(holds).await.expect("the sender is ours");
    }

    /// Waits until this attempt's driver has started. Says `false` if the Application has ended without it.
    async fn wait_for_driver(&self, attempt: u32) -> bool {
        self.wait_for(|status| {
            let runs = status.attempt == attempt && status.phase == Phase::Running;
            runs || has_attempt_ended(status, attempt)
        })
        .await;
        self.status.borrow().attempt >= attempt
    }

    async fn upload_to_each_driver(&self) -> Result<(), Failure> {
        let mut attempt = 1;
        while self.files.need_upload() && self.wait_for_driver(attempt).await {
            self.upload(attempt).await?;
            attempt += 1;
        }
        Ok(())
    }

    /// Says whether this attempt's driver got its files before it ended.
    async fn upload(&self, attempt: u32) -> Result<bool, Failure> {
        let pods = Api::<Pod>::default_namespaced(self.upload_client.clone());
        let uploading = async {
            let uploaded = upload(self.files, &pods, &self.pod_name(attempt)).await;
            if uploaded.is_err() {
                // The driver may have been evicted, and then another follows.
                sleep(REPORT_TIME).await;
            }
            uploaded
        };
        tokio::select! {
            biased;
            () = self.wait_for(|status| has_attempt_ended(status, attempt)) => Ok(false),
            uploaded = uploading => uploaded.map(|()| true).map_err(Failure::Upload),
        }
    }

    async fn print_output(&self) {
        let mut attempt = 1;
        while self.wait_for_driver(attempt).await {
            let pods = Api::<Pod>::default_namespaced(self.client.clone());
            let pod = self.pod_name(attempt);
            let mut status = self.status.subscribe();
            let ended = async move {
                _ = status.wait_for(|status| has_attempt_ended(status, attempt)).await;
            };
            let runtime = tokio::runtime::Handle::current();
            // A write to a full pipe blocks its thread, so it must not be the one on which everything else runs.
            let printing = move || runtime.block_on(print_log(&pods, &pod, ended));
            let printed = tokio::task::spawn_blocking(printing).await;
            if !printed.unwrap_or(false) {
                let pod = self.pod_name(attempt);
                self.messages.say(format!("warning: the end of the output of {pod} may be missing"));
            }
            attempt += 1;
        }
    }
}

/// Says `false` if it gave up on a log that does not end although its attempt has, as on a node that was lost.
async fn print_log(pods: &Api<Pod>, pod: &str, attempt_ended: impl Future<Output = ()>) -> bool {
    let progress = Notify::new();
    let print = |line: Line| {
        progress.notify_one();
        if !line.is_error {
            return print_bytes(line.text);
        }
        // The output goes on when nobody reads the log any more.
        _ = std::io::stderr().write_all(line.text);
        Ok(ControlFlow::Continue(()))
    };
    tokio::select! {
        () = driver_output(pods, pod, true, None, print) => true,
        () = stalls_after(attempt_ended, &progress) => false,
    }
}

/// Returns once `start` has, and there has then been no progress for [`LOG_TIMEOUT`].
async fn stalls_after(start: impl Future<Output = ()>, progress: &Notify) {
    start.await;
    while timeout(LOG_TIMEOUT, progress.notified()).await.is_ok() {}
}

fn has_attempt_ended(status: &ApplicationStatus, attempt: u32) -> bool {
    status.ended_attempts >= attempt || is_over(status)
}

fn is_over(status: &ApplicationStatus) -> bool {
    matches!(status.phase, Phase::Succeeded | Phase::Failed)
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_log_is_given_up_only_when_it_brings_nothing_after_its_attempt_has_ended() {
        let start = Instant::now();
        let progress = Notify::new();
        let last_line = async {
            sleep(Duration::from_secs(1100)).await;
            progress.notify_one();
        };
        tokio::join!(stalls_after(sleep(Duration::from_secs(1000)), &progress), last_line);
        assert_eq!(start.elapsed(), Duration::from_secs(1100) + LOG_TIMEOUT);
    }
}

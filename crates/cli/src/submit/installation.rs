//! Shows uv's progress while an Application waits for its Python packages.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use tidepool_api::application::ApplicationStatus;
use tidepool_api::names;
use tidepool_api::reason::Reason;
use tidepool_client::pods::Role;
use tidepool_common::text::printable;
use tokio::sync::watch;

use super::messages::Messages;

const RETRY_DELAY: Duration = Duration::from_millis(300);

/// It only informs, so a log that cannot be read stops nothing.
pub async fn show(
    pods: Api<Pod>,
    mut status: watch::Receiver<ApplicationStatus>,
    messages: &Messages,
) -> Infallible {
    let mut shown = BTreeSet::new();
    loop {
        let waits = |status: &ApplicationStatus| status.reason == Reason::InstallingPackages.name();
        let message = status.wait_for(waits).await.expect("the sender outlives this").message.clone();
        tokio::select! {
            _ = follow(&pods, &message, &mut shown, messages) => {}
            _ = status.wait_for(|status| status.attempt > status.ended_attempts) => {}
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// The status names the pod. `shown` has the UIDs of those whose log has been followed.
async fn follow(
    pods: &Api<Pod>,
    status: &str,
    shown: &mut BTreeSet<Option<String>>,
    messages: &Messages,
) -> Result<()> {
    let selector = format!("{}={}", names::ROLE, <&str>::from(Role::Packages));
    let all = pods.list_metadata(&ListParams::default().labels(&selector)).await?;
    let is_new =
        |pod: &&_| status.contains(&ResourceExt::name_any(*pod)) && !shown.contains(&ResourceExt::uid(*pod));
    let pod = all.iter().find(is_new).context("there is no such pod yet")?;
    let following =
        LogParams { container: Some(names::CONTAINER.into()), follow: true, ..LogParams::default() };
    let mut lines = pods.log_stream(&pod.name_any(), &following).await?.lines();
    shown.insert(pod.uid());
    while let Some(line) = lines.try_next().await? {
        messages.say(printable(&line, 500));
    }
    Ok(())
}

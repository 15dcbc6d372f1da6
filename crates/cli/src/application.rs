//! What the verbs share about an Application: finding it by name, its status in a line, and its driver's output.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::AsyncBufReadExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, Client, ResourceExt};
use tidepool_api::application::{Application, ApplicationStatus};
use tidepool_api::names;
use tidepool_client::pods::DriverView;
use tidepool_common::text::printable;
use tidepool_launcher::plan::ERROR_MARK;
use tidepool_wire::Id;

use crate::scope::NamespaceArgs;
use crate::target::{Prefer, bare};

const RECONNECT: Duration = Duration::from_millis(250);

/// `None` also for a user who may not read Applications, and may mean Spark's ID.
pub async fn find(client: Client, name: &str) -> Option<Application> {
    Api::default_namespaced(client).get_opt(name).await.ok()?
}

/// The Application of that name, in the namespace where it is.
pub async fn named(namespaces: &mut NamespaceArgs, written: &str) -> Result<(Client, Application)> {
    if namespaces.all_namespaces {
        namespaces.find(written, Prefer::Application).await?;
    }
    let client = namespaces.scope.client().await?;
    let (name, namespace) = (bare(written), client.default_namespace());
    let found =
        if Id::is_valid(name) { Api::default_namespaced(client.clone()).get_opt(name).await? } else { None };
    let found = found.with_context(|| {
        format!("there is no Application {name:?} in namespace {namespace:?}: `tidepool list -A` shows where each is")
    })?;
    Ok((client, found))
}

pub fn has_ended(application: &Application) -> bool {
    application.status.as_ref().is_some_and(|status| status.end_time.is_some())
}

pub fn summary(status: &ApplicationStatus) -> String {
    let took = if status.duration.is_empty() { String::new() } else { format!(" after {}", status.duration) };
    let why = if status.message.is_empty() {
        String::new()
    } else {
        format!(" ({}): {}", status.reason, status.message)
    };
    printable(&format!("{}{took}{why}", status.phase), 2000)
}

/// Spark's ID for its latest driver's application.
pub fn spark_id(application: &Application) -> Result<Id> {
    let status = application.status.clone().unwrap_or_default();
    let id = status.app_id.parse().ok();
    id.with_context(|| {
        format!("{} has not registered with its master. It is {}", application.name_any(), summary(&status))
    })
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403)
}

/// One of a driver's, with its end.
pub struct Line<'a> {
    pub text: &'a [u8],
    /// It was written to standard error, as Spark's log is.
    pub is_error: bool,
}

fn without_mark(line: &[u8]) -> Option<Vec<u8>> {
    Some([line.strip_suffix(b"\n").unwrap_or(line).strip_suffix(ERROR_MARK.as_bytes())?, b"\n"].concat())
}

/// Hands over each line once, as it was written. To follow is to go on through broken connections until the driver ends.
pub async fn driver_output(
    pods: &Api<Pod>,
    pod: &str,
    follow: bool,
    tail: Option<u64>,
    mut line: impl FnMut(Line) -> Result<ControlFlow<()>>,
) {
    // The time of the last line, and how many had it.
    let mut last = None::<(Timestamp, usize)>;
    loop {
        let is_over = |pod: Option<Pod>| {
            pod.is_none_or(|pod| DriverView::of(&pod).is_none_or(|driver| driver.end.is_some()))
        };
        let is_final = !follow || pods.get_opt(pod).await.is_ok_and(is_over);
        let params = LogParams {
            container: Some(names::CONTAINER.into()),
            follow: !is_final,
            timestamps: true,
            since_time: last.and_then(|(time, _)| Timestamp::from_second(time.as_second()).ok()),
            tail_lines: tail.filter(|_| last.is_none()).map(u64::cast_signed),
            ..Default::default()
        };
        let mut seen = last;
        let read = async {
            let mut stream = Box::pin(pods.log_stream(pod, &params).await?);
            let mut bytes = Vec::new();
            while stream.read_until(b'\n', &mut bytes).await? > 0 && (is_final || bytes.ends_with(b"\n")) {
                let (stamp, text) =
                    bytes.split_at(bytes.iter().position(|byte| *byte == b' ').map_or(0, |at| at + 1));
                let time = match String::from_utf8_lossy(stamp).trim_end().parse::<Timestamp>() {
                    // Asked for the lines since some time, the kubelet may begin in the middle of a long one.
                    Err(_) if seen.is_some() => Timestamp::MIN,
                    time => time?,
                };
                match &mut seen {
                    Some((until, _)) if time < *until => {}
                    Some((until, left @ 1..)) if time == *until => *left -= 1,
                    _ => {
                        seen = None;
                        last = Some((
                            time,
                            last.filter(|(at, _)| *at == time).map_or(1, |(_, count)| count + 1),
                        ));
                        let unmarked = without_mark(text);
                        if line(Line {
                            text: unmarked.as_deref().unwrap_or(text),
                            is_error: unmarked.is_some(),
                        })?
                        .is_break()
                        {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                }
                bytes.clear();
            }
            anyhow::Ok(ControlFlow::Continue(()))
        };
        match read.await {
            Err(error) if follow && tidepool_client::refusal::is_network_failure(&error) => {
                tokio::time::sleep(4 * RECONNECT).await;
            }
            Err(error) if is_final || is_forbidden(&error) => {
                return eprintln!(
                    "warning: cannot read the output of {pod}: {}",
                    printable(&tidepool_client::refusal::plain(&error), 400)
                );
            }
            Ok(flow) if is_final || flow.is_break() => return,
            Ok(_) => tokio::time::sleep(RECONNECT).await,
            Err(_) => tokio::time::sleep(4 * RECONNECT).await,
        }
    }
}

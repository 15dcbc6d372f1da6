//! Copies the files that do not fit a Secret into a driver's pod.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use tidepool_api::names;
use tidepool_client::pods::WORK_DIR;
use tidepool_client::refusal::is_network_failure;
use tidepool_launcher::plan::UPLOADED_FILE;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::files::Files;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the connection broke")]
struct ConnectionBroke;

/// Then lets the driver start. While the network fails, it keeps trying.
pub async fn upload(files: &Files, pods: &Api<Pod>, pod: &str) -> Result<()> {
    for (name, file) in &files.0 {
        let copy = async || {
            file.check_unchanged()?;
            write(pods, pod, name, tokio::fs::File::open(&file.path).await?, file.size).await
        };
        through_outages(copy).await.with_context(|| format!("cannot copy {name:?} to {pod}"))?;
    }
    // Only this is repeated if its reply is lost, since the driver may be reading the files by then.
    through_outages(async || write(pods, pod, UPLOADED_FILE, tokio::io::empty(), 0).await).await
}

async fn through_outages(copy: impl AsyncFn() -> Result<()>) -> Result<()> {
    loop {
        match copy().await {
            Err(error) if error.is::<ConnectionBroke>() || is_network_failure(&error) => {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            copied => return copied,
        }
    }
}

/// It counts bytes, since not every API server can pass on the end of the input.
async fn write(
    pods: &Api<Pod>,
    pod: &str,
    name: &str,
    content: impl AsyncRead + Unpin,
    size: u64,
) -> Result<()> {
    let script = r#"head -c "$2" >"$1"; test "$(stat -c %s "$1")" = "$2"; chmod +x "$1" || :"#;
    let command =
        ["sh", "-ec", script, "sh", &format!("{WORK_DIR}/{name}"), &size.to_string()].map(String::from);
    let params = AttachParams::default()
        .container(names::CONTAINER)
        .stdin(true)
        .stdout(false)
        .max_stdin_buf_size(1 << 20);
    let mut process =
        pods.exec(pod, command, &params).await.context("it needs `get` and `create` on pods/exec")?;
    let mut input = process.stdin().context("no input")?;
    let mut errors = process.stderr().context("no output")?;
    let status = process.take_status();
    let mut content = content.take(size);
    let mut complaint = String::new();
    let (copied, _) =
        tokio::join!(tokio::io::copy(&mut content, &mut input), errors.read_to_string(&mut complaint));
    let status = status.context("no status")?.await.ok_or(ConnectionBroke)?;
    ensure!(status.status.as_deref() == Some("Success"), "{complaint}{}", status.message.unwrap_or_default());
    Ok(copied.map(drop)?)
}

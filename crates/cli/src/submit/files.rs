//! The submitter's own files. They reach the driver's working directory in a Secret, or are copied into its pod.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use tidepool_api::names;
use tidepool_client::pods::WORK_DIR;
use tidepool_client::refusal::is_network_failure;
use tidepool_launcher::plan::UPLOADED_FILE;
use tokio::io::{AsyncRead, AsyncReadExt};

/// Kubernetes takes 1 MiB.
const SECRET_BYTES: u64 = 900 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the connection broke")]
struct ConnectionBroke;

/// By the name that the driver sees: where it is, and its size.
#[derive(Default)]
pub struct Files(BTreeMap<String, (PathBuf, u64)>);

impl Files {
    /// Takes a local file along. Returns what the driver is to call it, or a URL as it is.
    pub fn add(&mut self, written: &str) -> Result<String> {
        let path = written.strip_prefix("file://").or(written.strip_prefix("file:")).unwrap_or(written);
        if path.contains(":/") {
            return Ok(written.into());
        }
        let (path, alias) =
            path.split_at(path.rfind('#').filter(|_| !Path::new(path).exists()).unwrap_or(path.len()));
        let metadata = std::fs::File::open(path).and_then(|file| file.metadata());
        let metadata = metadata.with_context(|| {
            format!("cannot read {path:?} (for a file in the image, write local:///PATH)")
        })?;
        ensure!(metadata.is_file(), "{path:?} is not a file: put a directory in a zip archive");
        let name = path.rsplit('/').next().unwrap_or(path);
        let place = std::fs::canonicalize(path)?;
        let (known, _) = self.0.entry(name.into()).or_insert((place.clone(), metadata.len()));
        ensure!(*known == place, "{path:?} and {known:?} would both be {name:?} to the driver: rename one");
        Ok(format!("{name}{alias}"))
    }

    pub fn need_upload(&self) -> bool {
        let is_key = |name: &String| {
            !name.starts_with("..")
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        self.0.values().map(|(_, size)| size).sum::<u64>() > SECRET_BYTES || !self.0.keys().all(is_key)
    }

    /// For the job's Secret. It is empty if they do not fit one.
    pub fn contents(&self) -> Result<BTreeMap<String, ByteString>> {
        if self.need_upload() {
            return Ok(BTreeMap::new());
        }
        self.0.iter().map(|(name, (path, _))| Ok((name.clone(), ByteString(std::fs::read(path)?)))).collect()
    }

    /// Copies them into a driver's pod, and lets it start. While the network fails, it keeps trying.
    pub async fn upload(&self, pods: &Api<Pod>, pod: &str) -> Result<()> {
        for (name, (path, size)) in &self.0 {
            let copy = async || {
                let file = tokio::fs::File::open(path).await?;
                ensure!(file.metadata().await?.len() == *size, "{path:?} has changed since it was submitted");
                write(pods, pod, name, file, *size).await
            };
            through_outages(copy).await.with_context(|| format!("cannot copy {name:?} to {pod}"))?;
        }
        // Only this is repeated if its reply is lost, since the driver may be reading the files by then.
        through_outages(async || write(pods, pod, UPLOADED_FILE, tokio::io::empty(), 0).await).await
    }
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
    let script = r#"head -c "$2" >"$1"; test "$(stat -c %s "$1")" = "$2""#;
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

//! Two ways to run the operator: installed by Helm under its own RBAC, or as a local process.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::process::Child;
use tokio::sync::Mutex;

use crate::command::{cluster_tool, helm, kubectl, output};
use crate::sandbox::State;
use crate::{TIDEPOOL_IMAGE, http, paths, wait};

/// Selects the operator's pods.
pub const OPERATOR_PODS: &str = "app.kubernetes.io/name=tidepool,app.kubernetes.io/component=operator";
const LOG_PREFIX: &str = "operator-";

/// Plain `kubectl apply -f crds/`. A test that installs the chart does not call this: Helm owns the CRDs then.
pub async fn install_crds() -> Result<()> {
    kubectl(&["apply", "-f", "crds/"]).await?;
    wait::until("the CRDs to be served", 60, async || {
        kubectl(&["wait", "--for=condition=Established", "-f", "crds/"]).await.map(|_| true)
    })
    .await
}

/// The release `tidepool`, with the image built from this checkout.
pub struct Chart;

impl Chart {
    pub const NAMESPACE: &str = "tidepool-system";

    /// Installs or upgrades `charts/tidepool` with these further values, and waits until it is ready.
    pub async fn install(values: Value) -> Result<()> {
        Self::install_from(&paths::repo("charts/tidepool"), values).await
    }

    pub async fn install_from(chart: &Path, values: Value) -> Result<()> {
        Self::install_as("tidepool", Self::NAMESPACE, chart, values).await
    }

    pub(crate) async fn install_as(
        release: &str,
        namespace: &str,
        chart: &Path,
        values: Value,
    ) -> Result<()> {
        // Helm refuses a release on which another Helm is at work.
        static HELM: Mutex<()> = Mutex::const_new(());
        let _turn = HELM.lock().await;
        let (repository, tag) = TIDEPOOL_IMAGE.split_once(':').context("the image has no tag")?;
        let image = tempfile::NamedTempFile::new()?;
        fs::write(&image, serde_json::json!({"image": {"repository": repository, "tag": tag}}).to_string())?;
        let mut command = cluster_tool("helm")?;
        command.args(["upgrade", "--install", release]).arg(chart);
        command.args(["--namespace", namespace, "--create-namespace", "--wait"]);
        command.arg(format!("--timeout={}s", 120 * wait::patience()));
        command.arg("--values").arg(image.path()).args(["--values", "-"]);
        if let Err(error) = output(&mut command, &values.to_string()).await {
            let logs = ["logs", "--selector=app.kubernetes.io/name=tidepool", "--tail=30"];
            for args in [&["get", "pods"][..], &["events"], &logs] {
                let shown = kubectl(&[&["--namespace", namespace], args].concat()).await;
                eprintln!("{}", shown.unwrap_or_else(|error| error.to_string()));
            }
            return Err(error);
        }
        Ok(())
    }

    pub async fn uninstall() -> Result<()> {
        helm(&["uninstall", "tidepool", "--namespace", Self::NAMESPACE, "--wait"]).await.map(drop)
    }
}

/// `tidepool operator`, run from the kubeconfig outside the checkout. Dropping it is `kill -9`.
pub struct LocalOperator {
    /// Where it serves `/metrics`, `/healthz` and `/readyz`.
    pub address: String,
    child: Child,
    log: PathBuf,
}

impl LocalOperator {
    /// Starts the build's operator with further arguments, and waits until it is ready.
    pub async fn start(args: &[&str]) -> Result<Self> {
        let operator = Self::spawn(&paths::tidepool(), args)?;
        operator.ready().await?;
        Ok(operator)
    }

    pub fn spawn(program: &Path, args: &[&str]) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let log = State::current()?.log(&format!("{LOG_PREFIX}{}", address.port()));
        let file = File::create(&log)?;
        let mut command = cluster_tool(program)?;
        command.args(["operator", "--listen", &address.to_string()]).args(args).current_dir("/");
        command.env("NO_COLOR", "1").stdout(file.try_clone()?).stderr(file).kill_on_drop(true);
        let child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self { address: address.to_string(), child, log })
    }

    pub async fn ready(&self) -> Result<()> {
        let probe = async || http::get(&self.address, "/readyz").await.map(|_| true);
        wait::until("the operator to be ready", 90, probe).await.with_context(|| self.log())
    }

    /// `None` once it has exited.
    pub fn pid(&mut self) -> Option<u32> {
        self.child.try_wait().ok()?;
        self.child.id()
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        let pid = self.pid().and_then(|pid| Pid::from_raw(pid.cast_signed()));
        Ok(kill_process(pid.context("the operator has exited")?, signal)?)
    }

    /// SIGTERM, which hands the lease over, so that the next operator need not wait for it.
    pub async fn stop(mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        wait::until("the operator to exit", 30, async || Ok(self.pid().is_none())).await
    }

    pub async fn metrics(&self) -> Result<String> {
        http::get(&self.address, "/metrics").await
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

/// The names and logs of the two local operators that wrote last.
pub(crate) fn local_logs() -> Vec<(String, String)> {
    let entries = State::current().ok().and_then(|state| fs::read_dir(state.logs()).ok());
    let mut logs: Vec<_> = entries.into_iter().flatten().flatten().collect();
    logs.retain(|entry| entry.file_name().to_string_lossy().starts_with(LOG_PREFIX));
    logs.sort_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
    let read = |entry: &fs::DirEntry| fs::read_to_string(entry.path()).unwrap_or_default();
    logs.iter().rev().take(2).map(|entry| (entry.file_name().display().to_string(), read(entry))).collect()
}

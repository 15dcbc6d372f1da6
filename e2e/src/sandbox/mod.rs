//! A real Kubernetes in private namespaces, of one node unless a test adds a [`SecondNode`].
//!
//! ```text
//! sandbox up | with
//!   └─ keeper       in the host's namespaces: borrows cgroups and hugepages, and gives them back
//!        └─ init    PID 1 of new namespaces: mounts, the network, and the daemons, which it restarts
//! ```
//!
//! When init ends, the kernel takes every process, pod, mount and interface with it. The network has no way
//! out, so the fixed token and the open kubelet are within nobody else's reach.

mod daemons;
mod host;
mod init;
mod isolate;
mod keeper;
mod node;
mod state;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

pub use daemons::Daemon;
pub use init::init;
pub use keeper::keep;
pub use node::SecondNode;
pub use state::State;

use crate::{paths, wait};

pub const NODE_NAME: &str = "node-1";
pub const NODE_IP: &str = "10.244.0.1";
/// Every address in this range is local to the sandbox, so simulated pods can listen there.
pub const SIMULATED_RANGE: &str = "10.128.0.0/9";
/// The name of the sandbox that `up` leaves running.
const KEPT: &str = "kept";

#[derive(clap::Args, Default, serde::Serialize, serde::Deserialize)]
pub struct Options {
    /// Only etcd, the API server, the controller manager and the scheduler, for simulated nodes
    #[arg(long)]
    pub no_node: bool,
    /// Add this many 2 MiB hugepages to the host's for the sandbox's life, and mount /dev/hugepages in it
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub hugepages: u64,
    /// Leave out the images of Spark
    #[arg(long)]
    pub no_spark: bool,
    /// Keep the caller's network, and leave changes in it. For a throw-away guest that has no default route
    #[arg(long)]
    pub guest_network: bool,
    /// Load only this image archive and the pause image; may be repeated
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// Run this minor version, from kubernetes-VERSION in the cache [default: the newest]
    #[arg(long, value_name = "VERSION", env = "TIDEPOOL_KUBERNETES")]
    pub kubernetes: Option<String>,
    /// Put this Spark, from images/spark-VERSION.tar in the cache, under the name of the examples' image
    #[arg(long, value_name = "VERSION", env = "TIDEPOOL_SPARK")]
    pub spark: Option<String>,
    /// It is the second node of the sandbox whose directory is above its own.
    #[arg(skip)]
    pub joins: bool,
}

impl Options {
    fn node(&self) -> &'static node::Node {
        if self.joins { &node::SECOND } else { &node::FIRST }
    }

    fn has_store(&self) -> bool {
        !self.no_node && !self.no_spark && self.image.is_empty()
    }
}

pub async fn up(options: &Options) -> Result<()> {
    let state = State::named(KEPT);
    let mut keeper = spawn_keeper(&state, options)?;
    let started = tokio::select! {
        started = ready(&state, &mut keeper) => started.and_then(|()| Ok(fs::write(state.detached(), "")?)),
        () = interrupted() => Err(anyhow::anyhow!("interrupted")),
    };
    if started.is_err() {
        keeper.wait().await?;
        return started;
    }
    eprintln!("Try: {} run kubectl get pods --all-namespaces", std::env::current_exe()?.display());
    Ok(())
}

pub async fn run(command: &[OsString]) -> Result<ExitCode> {
    let state = State::named(KEPT);
    ensure!(state.is_alive(), "no sandbox is up: start one with `make sandbox-up`");
    // Ctrl-C is for the command, which may be a shell.
    let _ignored = signal(SignalKind::interrupt())?;
    enter(&state, command).await
}

pub async fn down() -> Result<()> {
    let state = State::named(KEPT);
    if state.is_alive() {
        fs::remove_file(state.detached()).context("the sandbox is still starting or stopping")?;
        wait::until("the sandbox to stop", 120, async || Ok(!state.is_alive())).await?;
    }
    keeper::sweep();
    Ok(())
}

pub async fn with(options: &Options, command: &[OsString]) -> Result<ExitCode> {
    let state = State::named(&format!("{:08x}", fastrand::u32(..)));
    let mut keeper = spawn_keeper(&state, options)?;
    let work = async {
        ready(&state, &mut keeper).await?;
        enter(&state, command).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = interrupted() => Ok(ExitCode::from(130)),
    };
    // Waiting closes the keeper's input, which is its sign to stop.
    let stopped = keeper.wait().await?;
    let code = outcome?;
    ensure!(stopped.success(), "the sandbox did not stop cleanly");
    Ok(code)
}

fn spawn_keeper(state: &State, options: &Options) -> Result<Child> {
    ensure!(rustix::process::geteuid().is_root(), "the sandbox runs a real kubelet, which needs root");
    let needed: &[_] = match options {
        Options { no_node: true, .. } => &["tools/.done"],
        _ if options.has_store() => &["tools/.done", "runtime/.done", "store"],
        _ => &["tools/.done", "runtime/.done", "images/pause.tar"],
    };
    for path in needed.iter().map(|path| paths::cache().join(path)) {
        ensure!(path.exists(), "{} is missing: run `make sandbox images`", path.display());
    }
    keeper::sweep();
    ensure!(!state.is_alive(), "a sandbox is up already: stop it with `make sandbox-down`");
    let lock = state.create(options)?;
    // Its own process group spares the keeper the terminal's Ctrl-C. It holds the lock, as its standard output.
    let program =
        if options.joins { paths::target().join("debug/sandbox") } else { std::env::current_exe()? };
    let mut keeper = Command::new(program);
    keeper.arg("keep").arg(state.dir()).process_group(0);
    Ok(keeper.stdin(Stdio::piped()).stdout(lock).stderr(state.open_log("sandbox")?).spawn()?)
}

async fn ready(state: &State, keeper: &mut Child) -> Result<()> {
    let start = Instant::now();
    while !state.ready().exists() {
        if keeper.try_wait()?.is_some() {
            let logs = State::last_logs();
            let why = fs::read_to_string(logs.join("sandbox.log")).unwrap_or_default();
            bail!("the sandbox did not start; its logs are in {}\n{why}", logs.display());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    eprintln!("The sandbox is up after {:.1?}.", start.elapsed());
    Ok(())
}

async fn enter(state: &State, command: &[OsString]) -> Result<ExitCode> {
    let mut nsenter = Command::new("nsenter");
    nsenter.args(["--net", "--mount", "--pid", "--uts", "--ipc", "--target", &state.init_pid()?.to_string()]);
    nsenter.args(["env", "--chdir"]).arg(std::env::current_dir()?).args(command);
    // A proxy of the host's cannot be reached from inside.
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        nsenter.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    let status = nsenter.envs(state.environment()).status().await.context("cannot start nsenter")?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

async fn interrupted() {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.map(|kind| signal(kind).expect("these signals can be handled"));
    futures::future::select_all(signals.iter_mut().map(|each| Box::pin(each.recv()))).await;
}

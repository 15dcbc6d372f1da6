//! The sandbox's command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tidepool_e2e::sandbox::{self, Options, State};

/// A real Kubernetes in private namespaces. Needs root.
#[derive(Parser)]
#[command(name = "sandbox")]
enum Verb {
    /// Start it, and leave it running
    Up(Options),
    /// Run a command inside the one that is up, with KUBECONFIG set and kubectl and helm on the PATH
    Run {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Stop the one that is up
    Down,
    /// Start a new one, run a command inside, and stop it
    With {
        #[command(flatten)]
        options: Options,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    Keep { state: PathBuf },
    #[command(hide = true)]
    Init { state: PathBuf },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    match Verb::parse() {
        Verb::Run { command } => return sandbox::run(&command).await,
        Verb::With { options, command } => return sandbox::with(&options, &command).await,
        Verb::Up(options) => sandbox::up(&options).await?,
        Verb::Down => sandbox::down().await?,
        Verb::Keep { state } => sandbox::keep(&State::at(state)).await?,
        Verb::Init { state } => sandbox::init(&State::at(state)).await?,
    }
    Ok(ExitCode::SUCCESS)
}

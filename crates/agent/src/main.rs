//! The agent's program. It links nothing of the operator, since most of what a process has resident is its own code.

use std::process::ExitCode;

use clap::Parser;

/// Watch the JVMs of this pod
#[derive(Parser)]
#[command(name = "tidepool-agent", version)]
struct Program {
    #[command(flatten)]
    args: tidepool_agent::Args,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match Program::parse().args.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

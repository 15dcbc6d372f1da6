//! `tidepool operator` linked alone, for its pods: most of what a process has resident is its own program.

use std::process::ExitCode;

use clap::Parser;

/// Run the operator
#[derive(Parser)]
#[command(name = "tidepool-operator", version)]
struct Program {
    #[command(flatten)]
    args: tidepool_operator::Args,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match tidepool_operator::run(Program::parse().args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", tidepool_client::refusal::plain(&error));
            ExitCode::FAILURE
        }
    }
}

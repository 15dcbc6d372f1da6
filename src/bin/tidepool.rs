//! The program `tidepool`: the verbs that people run, and those that start the operator and the agent.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use tidepool_client::refusal;

/// The names under which it is `tidepool submit`. Airflow allows no others.
const SPARK_SUBMIT: [&str; 3] = ["spark-submit", "spark2-submit", "spark3-submit"];

/// Autoscale shared Spark standalone clusters on Kubernetes without losing a task.
#[derive(Parser)]
#[command(name = "tidepool", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    #[command(flatten)]
    ForPeople(tidepool_cli::Verb),
    /// Run the operator, in a pod or from a kubeconfig
    Operator(tidepool_operator::Args),
    /// Watch the JVMs of this pod (the sidecar, in Tidepool's image)
    #[command(disable_help_flag = true)]
    Agent {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

impl Verb {
    async fn run(self) -> Result<()> {
        match self {
            Self::ForPeople(verb) => verb.run(Cli::command).await,
            Self::Operator(args) => tidepool_operator::run(args).await,
            Self::Agent { arguments } => become_agent(&arguments),
        }
    }
}

/// The agent is a program of its own, since it runs only on Linux and should be small.
fn become_agent(arguments: &[OsString]) -> Result<()> {
    let agent = std::env::current_exe()?.with_file_name("tidepool-agent");
    let error = Command::new(&agent).args(arguments).exec();
    Err(error).with_context(|| format!("cannot start {}, which comes with Tidepool's image", agent.display()))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments
        .first()
        .is_some_and(|program| SPARK_SUBMIT.iter().any(|name| Path::new(program).ends_with(name)))
    {
        arguments.splice(..1, ["tidepool", "submit", "--as-spark-submit"].map(Into::into));
    }
    match Cli::parse_from(arguments).verb.run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", refusal::plain(&error));
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_reads_durations_and_sizes_alike() {
        for (command, values) in [
            ("simulate a.csv --window", ["1d", "1m30s"]),
            ("simulate a.csv --startup", ["1d", "1m30s"]),
            ("simulate a.csv --driver-startup", ["1d", "1m30s"]),
            ("simulate a.csv --executor-startup", ["1d", "1m30s"]),
            ("profile job --duration", ["90", "1m30s"]),
            ("operator --mempool-unit", ["2g", "2Gi"]),
        ] {
            let parse =
                |value| Cli::try_parse_from(format!("tidepool {command} {value}").split(' ')).map(drop);
            for value in values {
                parse(value).unwrap_or_else(|error| panic!("{command} {value}: {error}"));
            }
            assert!(parse("2x").is_err(), "{command}");
        }
    }

    #[test]
    fn the_agent_gets_all_of_its_arguments_as_they_were_written() {
        for written in [&["--driver=u", "--listen", "127.0.0.1:1"][..], &["--help"], &[]] {
            let parsed = Cli::parse_from([&["tidepool", "agent"], written].concat());
            assert!(matches!(parsed.verb, Verb::Agent { arguments } if arguments == written), "{written:?}");
        }
    }
}

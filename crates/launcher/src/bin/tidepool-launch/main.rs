//! The first process of Spark's containers and of the agent's, and the stand-in for `java` where there are class-data
//! archives. It is linked statically, since it runs in whatever image has Spark.

mod agent;
mod class_data;
mod connect_client;
mod daemon;
mod driver;
mod environment;
mod install;
mod mask;
mod output;
mod packages;
mod process;
mod settings;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tidepool_launcher::plan::{Delivery, Plan};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    let arguments: Vec<OsString> = arguments.collect();
    let result = if Path::new(&name).ends_with("java") {
        class_data::stand_in(&arguments)
    } else {
        dispatch(arguments)
    };
    match result {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            eprintln!("tidepool-launch: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Only the operator and the launcher itself write these command lines. The result is the exit code.
fn dispatch(arguments: Vec<OsString>) -> Result<u8> {
    let words: Option<Vec<&str>> = arguments.iter().map(|argument| argument.to_str()).collect();
    match words.context("an argument is not UTF-8")?.as_slice() {
        ["run", plan_file, arguments @ ..] => return run(plan_file, arguments),
        ["install", folder, signal] => install::install(Delivery { folder, signal })?,
        ["install", folder, signal, "agent", program, arguments @ ..] => {
            agent::hide_from_jobs()?;
            install::try_to_install(Delivery { folder, signal });
            return agent::supervise(program, arguments);
        }
        ["install", folder, signal, "libraries", from, to] => {
            install::try_to_install(Delivery { folder, signal });
            install::copy_files(Path::new(from), Path::new(to))
                .with_context(|| format!("cannot copy {from} to {to}"))?;
        }
        ["detach", arguments @ ..] => process::spawn_orphan(arguments)?,
        ["make-archives", practice_job] => class_data::make_archives(practice_job)?,
        ["download", archive, timeout] => class_data::download(archive, timeout)?,
        _ => bail!("this program is started by Tidepool's operator, in the pods that it makes"),
    }
    Ok(0)
}

fn run(plan_file: &str, arguments: &[&str]) -> Result<u8> {
    let text = std::fs::read(plan_file).with_context(|| format!("cannot read {plan_file}"))?;
    let plan: Plan = serde_json::from_slice(&text).with_context(|| format!("{plan_file} is no plan"))?;
    if let Some(packages) = &plan.packages {
        return packages::install_and_serve(packages);
    }
    match &plan.driver {
        Some(driver) => Ok(driver::supervise(&plan, driver, arguments)),
        None => daemon::start(&plan, arguments),
    }
}

//! Starts the agent again after a signal or a panic, since Kubernetes restarts no container of a worker or a driver.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::process::Supervisor;

const MAX_RESTARTS: u32 = 100;
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// The exit code of a Rust program that has panicked.
const PANICKED: u8 = 101;

/// Jobs run as the same user, and see this process. Through `/proc` they could otherwise read its keys, and write to
/// the volumes that their own container has read-only. The agent's program is not readable, which has the same effect
/// from its first instruction on.
pub fn hide_from_jobs() -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).context("cannot hide the agent's keys from jobs")
}

pub fn supervise(program: &str, arguments: &[&str]) -> Result<u8> {
    let mut supervisor = Supervisor::new()?;
    let mut restarts = 0;
    while !supervisor.is_stopping() {
        let agent = Command::new(program).args(arguments).spawn();
        let code = supervisor.wait(&mut agent.with_context(|| format!("cannot run {program}"))?)?;
        // Any other end is deliberate, or an error that would only come again. The container ends, which is reported.
        let has_crashed = code == PANICKED || code >= 128;
        if !has_crashed || restarts == MAX_RESTARTS || supervisor.is_stopping() {
            return Ok(code);
        }
        eprintln!("the agent ended with code {code}, and starts again");
        restarts += 1;
        std::thread::sleep(RESTART_DELAY);
    }
    Ok(0)
}

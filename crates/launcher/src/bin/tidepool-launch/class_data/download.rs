//! Gets a JVM its archive: in a driver's pod by downloading it, and in a worker's by waiting for the agent to.
//!
//! Each download is a process of its own. It can then go on beside a JVM, and be ended at its deadline whatever it
//! waits for. A static program's resolver may also fail badly in a foreign image, and must not take a JVM with it.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use tidepool_launcher::download::{Download, unavailable_marker};
use tidepool_launcher::plan::variable;

use super::Archive;
use crate::process;

/// A master that has not answered in this time is not waited for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns whether the archive is here.
pub(super) fn fetch(archive: Archive, timeout: Duration) -> bool {
    if is_left_to_agent() {
        wait_for_agent(&archive.path(), timeout);
    } else {
        run(process::launcher(), archive, timeout);
    }
    archive.path().exists()
}

pub(super) fn fetch_in_background(archive: Archive, timeout: Duration) {
    if !is_left_to_agent() {
        run(process::detached_launcher(), archive, timeout);
    }
}

fn is_left_to_agent() -> bool {
    std::env::var_os(variable::CLASS_DATA_BY_AGENT).is_some()
}

fn wait_for_agent(path: &Path, timeout: Duration) {
    let deadline = Instant::now() + timeout;
    while !path.exists() && !unavailable_marker(path).exists() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// A JVM without its archive is only slower, so no failure is reported.
fn run(launcher: Result<Command>, archive: Archive, timeout: Duration) {
    let Ok(mut launcher) = launcher else { return };
    if archive.path().exists() {
        return;
    }
    launcher.arg("download").arg(archive.path()).arg(timeout.as_secs().to_string());
    // Spark reads its command builder's output until everyone has closed it.
    launcher.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok();
}

/// The process of one download. The time is in seconds.
pub fn download(path: &str, timeout: &str) -> Result<()> {
    let path = Path::new(path);
    let _deadline = exit_unless_dropped_within(Duration::from_secs(timeout.parse()?));
    // A driver shares the download that its command builder has begun.
    let lock = File::create(path.with_extension("lock"))?;
    lock.lock()?;
    if path.exists() {
        return Ok(());
    }
    let answer_deadline = exit_unless_dropped_within(ANSWER_TIMEOUT);
    let server = std::env::var(variable::CLASS_DATA_SERVER)?;
    let download = Download::begin(&server, std::env::var(variable::CLASS_DATA_KEY).ok().as_deref(), path)?;
    drop(answer_deadline);
    download.finish()
}

fn exit_unless_dropped_within(timeout: Duration) -> Sender<()> {
    let (guard, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        if dropped.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            std::process::exit(1);
        }
    });
    guard
}

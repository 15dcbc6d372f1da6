//! Gives a driver its files, runs it, and records how it ended.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tidepool_launcher::failure::{Failure, Kind};
use tidepool_launcher::plan::{Driver, ENDED_FILE, Plan, UPLOADED_FILE};

use crate::environment::{self, Variables};
use crate::output::{Output, say};
use crate::process::{self, Supervisor, TERMINATED};
use crate::settings;

/// A copy that is under way keeps writing. A submitter that stalls, as behind a slow API server, has this long.
const UPLOAD_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const UPLOAD_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The exit code of a driver that was not started for lack of a file.
const REFUSED: u8 = 2;

struct End {
    code: u8,
    failure: Failure,
}

/// Returns the driver's exit code.
pub fn supervise(plan: &Plan, driver: &Driver, arguments: &[&str]) -> u8 {
    let end = run(plan, driver, arguments).unwrap_or_else(|error| {
        say(&format!("tidepool-launch: {error:#}"));
        End { code: 1, failure: Failure::other(format!("{error:#}")) }
    });
    record(driver, &end);
    end.code
}

fn run(plan: &Plan, driver: &Driver, arguments: &[&str]) -> Result<End> {
    let mut supervisor = Supervisor::new()?;
    let work_dir = Path::new(&driver.work_dir);
    fs::copy(&driver.mounted_guard, &driver.guard_jar)
        .with_context(|| format!("cannot copy {} to {}", driver.mounted_guard, driver.guard_jar))?;
    for folder in &driver.files_dirs {
        copy_files(Path::new(folder), work_dir).context("cannot copy the job's files")?;
    }
    // The guard has just been written, so the time that the kubelet took to pull the image does not count.
    while driver.awaits_upload && !work_dir.join(UPLOADED_FILE).exists() && !supervisor.is_stopping() {
        if has_upload_stalled(work_dir, SystemTime::now())? {
            say("tidepool-launch: the job's files were not uploaded");
            return Ok(End { code: REFUSED, failure: Failure::of(Kind::NoUpload) });
        }
        std::thread::sleep(UPLOAD_POLL_INTERVAL);
    }
    if supervisor.is_stopping() {
        return Ok(End { code: TERMINATED, failure: Failure::default() });
    }
    if let Some(main) = driver.local_main.as_ref().filter(|main| !work_dir.join(main).exists()) {
        say(&format!("tidepool-launch: there is no file {main}"));
        return Ok(End { code: REFUSED, failure: Failure::of(Kind::NoMain) });
    }
    settings::write(driver)?;

    let variables = [environment::name_the_user(), environment::for_spark(plan)?].concat();
    let (for_stager, for_driver) = arguments.split_at(driver.stager_arguments);
    if !for_stager.is_empty() {
        let staged = submit(&mut supervisor, driver, &variables, for_stager)?;
        if staged.code != 0 {
            return Ok(staged);
        }
        if supervisor.is_stopping() {
            return Ok(End { code: TERMINATED, failure: Failure::default() });
        }
    }
    submit(&mut supervisor, driver, &variables, for_driver)
}

fn submit(
    supervisor: &mut Supervisor,
    driver: &Driver,
    variables: &Variables,
    arguments: &[&str],
) -> Result<End> {
    let program = if driver.is_shared_job {
        process::python().into()
    } else {
        process::spark_home().join("bin/spark-submit")
    };
    let mut job = Command::new(&program)
        .args(arguments)
        .current_dir(&driver.work_dir)
        .envs(variables.clone())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let kept_file = driver.kept_dir.as_ref().map(|folder| Path::new(folder).join("output"));
    let output = Output::follow(&mut job, kept_file.as_deref())?;
    let code = supervisor.wait(&mut job)?;
    let failure = output.finish().filter(|_| code != 0).unwrap_or_default();
    Ok(End { code, failure })
}

/// The kubelet keeps a volume's files in `..data`, and only links to them beside it.
fn copy_files(volume: &Path, work_dir: &Path) -> Result<()> {
    for entry in fs::read_dir(volume.join("..data"))? {
        let entry = entry?;
        fs::copy(entry.path(), work_dir.join(entry.file_name()))?;
    }
    Ok(())
}

fn has_upload_stalled(work_dir: &Path, now: SystemTime) -> Result<bool> {
    let files = fs::read_dir(work_dir)?.flatten();
    let last_write = files.filter_map(|file| file.metadata().ok()?.modified().ok()).max();
    Ok(last_write.is_none_or(|time| time + UPLOAD_IDLE_TIMEOUT < now))
}

/// Each write may fail on a full disk, which must change neither the others nor the exit code.
fn record(driver: &Driver, end: &End) {
    let message = end.failure.to_message();
    if end.code != 0 {
        fs::write(&driver.termination_log, &message).ok();
    }
    if let Some(folder) = &driver.kept_dir {
        // The agent may look at any moment, and takes the file as final.
        let partial = Path::new(folder).join(".end");
        if fs::write(&partial, format!("{}\n{message}\n", end.code)).is_ok() {
            fs::rename(&partial, partial.with_file_name("end")).ok();
        }
    }
    fs::write(Path::new(&driver.work_dir).join(ENDED_FILE), "").ok();
}

//! A worker's disks: what its executors left there, how full they are, and clearing away the jobs' code.

use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tidepool_wire::agent::Blocks;
use tidepool_wire::jvm::Role;

use super::watch::{Process, identify, processes};

/// Past this, the rest is taken to hold something.
const MOST_FILES: usize = 200_000;
/// What a person may want from an executor that has ended.
const EVIDENCE: &[&str] = &["stdout", "stderr", ".log", ".hprof", ".jfr", super::continuous_profile::FILE];

fn worker() -> Option<Process> {
    let is_worker = |process: &Process| {
        process.arguments().is_ok_and(|arguments| identify(&arguments).role == Role::Worker)
    };
    // A job could start another, but not an earlier one.
    processes().into_iter().find(|process| process.name == "java" && is_worker(process))
}

/// The directories that a variable of the worker's lists: as it names them, and where we find them. They may be on
/// volumes that the agent does not mount.
fn directories(worker: &Process, variable: &str) -> Vec<(String, PathBuf)> {
    let list = worker.variable(variable);
    let place =
        |path: &str| if path.starts_with('/') { worker.inside(path) } else { worker.path("cwd").join(path) };
    list.iter().flat_map(|list| list.split(',')).map(|path| (path.to_owned(), place(path))).collect()
}

/// An error is never taken for an empty disk.
pub fn blocks() -> io::Result<Blocks> {
    let local = worker().map(|worker| directories(&worker, "SPARK_LOCAL_DIRS")).filter(|all| !all.is_empty());
    let mut found = Blocks::default();
    let mut budget = MOST_FILES;
    for (_, root) in local.ok_or_else(|| io::Error::other("the worker's local directories are not known"))? {
        fs::metadata(&root)?;
        search(&root, &["spark-", "executor-", "blockmgr-", ""], &mut found, &mut budget)?;
        // A path through a process that has ended, or may not be looked into, has nothing in it either.
        fs::metadata(&root)?;
    }
    Ok(found)
}

/// `levels` are how the names of the directories on the way to a block begin.
fn search(directory: &Path, levels: &[&str], found: &mut Blocks, budget: &mut usize) -> io::Result<()> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let Some(left) = budget.checked_sub(1) else {
            *found = Blocks { shuffle: true, cached: true };
            break;
        };
        *budget = left;
        let entry = entry?;
        let starts = |prefix: &str| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes());
        match levels {
            [level, rest @ ..] if starts(level) => search(&entry.path(), rest, found, budget)?,
            [] => {
                found.shuffle |= starts("shuffle_");
                found.cached |= starts("rdd_");
            }
            _ => {}
        }
    }
    Ok(())
}

/// Each directory that executors write to, with the size of its file system and the bytes that are free there.
pub fn space() -> Vec<(String, u64, u64)> {
    let all = worker()
        .into_iter()
        .flat_map(|process| ["SPARK_LOCAL_DIRS", "SPARK_WORKER_DIR"].map(|name| directories(&process, name)));
    let measure = |(name, path): (String, PathBuf)| {
        let stat = rustix::fs::statvfs(path).ok()?;
        Some((name, stat.f_blocks * stat.f_frsize, stat.f_bavail * stat.f_frsize))
    };
    all.flatten().filter_map(measure).collect()
}

/// Each executor gets its own copy of its job's jars, which Spark would keep for as long as the logs.
pub fn sweep(work_dir: &Path) {
    let littered = littered(work_dir);
    // Only where the worker can be seen is a missing executor one that has ended.
    if littered.is_empty() || worker().is_none() {
        return;
    }
    let Ok(running) = processes().iter().map(Process::arguments).collect::<io::Result<Vec<_>>>() else {
        return;
    };
    clear(littered, &running);
}

fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn is_directory(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
}

fn litter(executor: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    entries(executor)
        .filter(|entry| !EVIDENCE.iter().any(|part| entry.file_name().to_string_lossy().contains(part)))
}

/// The worker writes `stderr` once it has started the process, so these are listed before the processes are.
fn littered(work_dir: &Path) -> Vec<PathBuf> {
    let applications = entries(work_dir).filter(is_directory);
    let applications =
        applications.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"driver-"));
    let executors = applications
        .flat_map(|application| entries(&application.path()))
        .filter(is_directory)
        .map(|executor| executor.path());
    executors.filter(|folder| folder.join("stderr").exists() && litter(folder).next().is_some()).collect()
}

/// `running` are the arguments of every process.
fn clear(executors: Vec<PathBuf>, running: &[Vec<String>]) {
    for executor in executors {
        let names = [
            ("--app-id", executor.parent().and_then(Path::file_name)),
            ("--executor-id", executor.file_name()),
        ];
        let is_its = |arguments: &Vec<String>| {
            let has = |(flag, name): &(&str, Option<&OsStr>)| {
                arguments.windows(2).any(|pair| pair[0] == *flag && *name == Some(pair[1].as_ref()))
            };
            names.iter().all(has)
        };
        for entry in litter(&executor).take_while(|_| !running.iter().any(is_its)) {
            // Spark's own clean-up comes after us.
            let _ = if is_directory(&entry) {
                fs::remove_dir_all(entry.path())
            } else {
                fs::remove_file(entry.path())
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for path in files.iter().map(|file| root.path().join(file)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        root
    }

    #[test]
    fn only_blocks_count_and_too_many_files_count_as_blocks() {
        let block = |name| format!("spark-1/executor-2/blockmgr-3/0c/{name}");
        for (file, mut budget, expected) in [
            (block("shuffle_0_0_0.data"), 9, (true, false)),
            (block("rdd_3_1"), 9, (false, true)),
            (block("broadcast_0"), 9, (false, false)),
            ("spark-1/executor-2/spark-3/0c/shuffle_0.jar".into(), 9, (false, false)),
            (block("broadcast_0"), 4, (true, true)),
        ] {
            let root = tree(&[&file, "lost+found"]);
            let mut found = Blocks::default();
            search(root.path(), &["spark-", "executor-", "blockmgr-", ""], &mut found, &mut budget).unwrap();
            assert_eq!((found.shuffle, found.cached), expected, "{file}");
        }
    }

    #[test]
    fn an_executor_that_has_ended_keeps_only_its_evidence() {
        let kept = [
            "app-1/0/stderr",
            "app-1/0/stdout--2026",
            "app-1/0/java_pid7.hprof",
            "app-1/1/stderr",
            "app-1/1/running.jar",
            "app-1/2/starting.jar",
            "driver-1/0/stderr",
            "driver-1/0/supervised.jar",
        ];
        let gone = ["app-1/0/ended.jar", "app-1/0/environment/bin/python"];
        let root = tree(&[&kept[..], &gone].concat());
        let running = ["java --executor-id 1 --app-id app-1", "java --executor-id 0 --app-id app-2"];
        clear(littered(root.path()), &running.map(|line| line.split(' ').map(String::from).collect()));
        assert_eq!(
            Vec::from_iter(kept.iter().chain(&gone).filter(|file| root.path().join(file).exists())),
            Vec::from_iter(&kept)
        );
    }
}

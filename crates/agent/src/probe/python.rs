//! The stacks of a JVM's Python processes. They are read from memory, and no process is stopped for it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use py_spy::config::{LineNo, LockingStrategy};
use py_spy::{Config, PythonSpy};
use tidepool_common::text::starts_with_any;
use tidepool_wire::profile::stacks::{FORBIDDEN, Tally};

use crate::watch::{Process, processes, python};

const UNREADABLE: &str = "[unreadable]";
/// Stands where a JVM's thread has its pool.
pub const POOL: &str = "Python";
/// Finding an interpreter in a process is slow, and fails while it starts.
const RETRY: Duration = Duration::from_secs(2);

/// Where a thread waits, whatever for.
const WAITING: &[&str] = &[
    "pyspark/serializers.py:read_int",
    "pyspark/accumulators.py:",
    "selectors.py:",
    "socket.py:",
    "socketserver.py:",
    "threading.py:",
];
/// Loops that are idle when they themselves wait.
const LOOPS: &[&str] = &[
    "pyspark/daemon.py:",
    "pyspark/worker.py:main",
    "py4j/clientserver.py:FinalizerWorker.",
    "py4j/clientserver.py:run",
];

#[derive(Default)]
pub struct Sampler(HashMap<u32, (Result<PythonSpy, &'static str>, Instant)>);

impl Sampler {
    /// Adds each thread that runs, or with `waiting` each that has work.
    pub fn sample(&mut self, jvm: u32, waiting: bool, count: u64, tally: &mut Tally) {
        let all = python::of(jvm, &processes());
        self.0.retain(|pid, (spy, at)| {
            all.iter().any(|process| process.pid == *pid) && (spy.is_ok() || at.elapsed() < RETRY)
        });
        for process in &all {
            let traces =
                match &mut self.0.entry(process.pid).or_insert_with(|| (open(process), Instant::now())).0 {
                    // A stack that changed while it was read is one sample fewer.
                    Ok(spy) => spy.get_stack_traces().unwrap_or_default(),
                    Err(why) if process.is_running() => {
                        tally.add(POOL, &[why], false, count);
                        continue;
                    }
                    Err(_) => continue,
                };
            for trace in traces {
                let frames =
                    Vec::from_iter(trace.frames.iter().map(|python| frame(&python.filename, &python.name)));
                // Before Python 3.11 it is not known which thread of the kernel's it is.
                let runs = trace.owns_gil || (trace.active && trace.os_thread_id.is_some());
                if (waiting || runs) && !is_idle(&frames) {
                    tally.add(POOL, &frames, false, count);
                }
            }
        }
    }
}

fn open(process: &Process) -> Result<PythonSpy, &'static str> {
    if std::fs::File::open(process.path("mem"))
        .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    {
        return Err(FORBIDDEN);
    }
    let config = Config {
        blocking: LockingStrategy::NonBlocking,
        lineno: LineNo::NoLine,
        full_filenames: true,
        collect_thread_names: false,
        ..Config::default()
    };
    PythonSpy::new(process.pid.cast_signed(), &config).map_err(|_| UNREADABLE)
}

/// A file goes by its own name, so that each copy of it falls together. Spark's keep their package.
fn frame(path: &str, function: &str) -> String {
    let start = ["/pyspark/", "/py4j/", "/"].iter().find_map(|mark| path.rfind(mark)).map_or(0, |at| at + 1);
    format!("{}:{function}", &path[start..])
}

/// `frames` has the running one first.
fn is_idle(frames: &[String]) -> bool {
    frames
        .iter()
        .find(|frame| !starts_with_any(frame, WAITING))
        .is_none_or(|frame| starts_with_any(frame, LOOPS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_between_tasks_is_idle_and_a_function_that_waits_is_not() {
        let spark =
            |file, function| frame(&format!("/opt/spark/python/lib/pyspark.zip/pyspark/{file}"), function);
        let read = frame("/usr/lib/python3/socket.py", "readinto");
        let main = spark("worker.py", "main");
        assert!(is_idle(&[read.clone(), spark("serializers.py", "read_int"), main.clone()]));
        assert!(is_idle(&[spark("daemon.py", "manager"), frame("<frozen runpy>", "_run_code")]));
        assert!(!is_idle(&[read, frame("/work/job.py", "fetch"), main]));
    }
}

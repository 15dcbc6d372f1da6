//! Finding the pod's JVMs and reading their figures, without a word to any of them.

mod driver;
mod identity;
mod limits;
mod perfdata;
mod procfs;
pub(crate) mod python;
mod vm;

use anyhow::{Context, anyhow};
use tidepool_launcher::plan::STAGER_CLASS;
use tidepool_wire::jvm::{Jvm, Vm};
use tidepool_wire::secrets;

pub use self::identity::identify;
pub use self::procfs::{Process, processes};
use super::files;

#[derive(Default)]
pub struct Watcher {
    pod_limit: Option<u64>,
    drivers: driver::Applications,
}

impl Watcher {
    pub fn new(pod_limit: Option<u64>) -> Self {
        Self { pod_limit, ..Default::default() }
    }

    /// Reads everything afresh, so that the agent does no work between requests.
    pub async fn jvms(&self) -> Vec<(Process, Jvm)> {
        let pod = procfs::processes();
        let read = |process: &Process| Some((process.clone(), self.read(process, &pod)?));
        let mut jvms: Vec<_> = pod.iter().filter(|process| process.name == "java").filter_map(read).collect();
        self.drivers.fill_in(&mut jvms).await;
        jvms
    }

    /// `None` if the process has just ended, or only makes a class-data archive or fetches a job's files.
    fn read(&self, process: &Process, pod: &[Process]) -> Option<Jvm> {
        let arguments = process.arguments().ok().filter(|all| {
            !all.iter().any(|argument| argument == "-Dtidepool.practice" || argument == STAGER_CLASS)
        })?;
        let maps = process.maps();
        let vm = match &maps {
            Ok(maps) => read_vm(process, maps),
            Err(error) => Err(anyhow!(
                "the agent may not look into it ({error}): run the agent as user {} and group {}, like the JVM",
                process.uid,
                process.gid
            )),
        };
        Some(Jvm {
            pid: process.pid,
            identity: identify(&arguments),
            command: secrets::hide(arguments.iter().map(String::as_str)),
            times: process.times()?,
            rss_bytes: process.rss,
            peak_rss_bytes: process.peak_rss,
            native_threads: process.threads,
            thread_limit: limits::tightest(process, pod, self.pod_limit),
            io: process.io(),
            mapped: maps.ok().map(|maps| maps.buffers),
            problem: vm.as_ref().err().map(|error| format!("{error:#}")),
            vm: vm.ok(),
        })
    }
}

pub(crate) fn read_vm(process: &Process, maps: &procfs::Maps) -> anyhow::Result<Vm> {
    let path = maps.perfdata.as_ref().context(
        "it has no hsperfdata file: it is still starting, its user has no name in /etc/passwd, /tmp is read-only, \
         or it runs with -XX:-UsePerfData or -XX:+PerfDisableSharedMem",
    )?;
    let read = || {
        let file = files::open_regular(rustix::fs::CWD, process.inside(path))?;
        let bytes = files::whole(file, perfdata::MAX_SIZE)?;
        vm::from_counters(&perfdata::Counters::parse(&bytes)?).context("counters are missing")
    };
    read().context("cannot read its hsperfdata file")
}

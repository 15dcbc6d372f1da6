//! A `spark` container's command, with the launcher and on the plain path, around a Spark that is a few lines of shell.

mod daemon;
mod delivery;
mod driver;
mod failure;
mod upload;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tidepool_launcher::failure::Failure;
use tidepool_launcher::plan::{Delivery, Driver, Plan};
use tidepool_launcher::script::script;

const LAUNCHER: &str = env!("CARGO_BIN_EXE_tidepool-launch");
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Launcher,
    Plain,
    /// The pod has an agent, which has not started yet.
    Waiting,
}

struct Pod {
    root: TempDir,
    plan: Plan,
}

impl Pod {
    fn daemon(spark: &str) -> Self {
        let pod = Self { root: tempfile::tempdir().unwrap(), plan: Plan::default() };
        for folder in ["bin", "work", "kept", "launcher"] {
            fs::create_dir(pod.path(folder)).unwrap();
        }
        for program in ["bin/spark-class", "bin/spark-submit"] {
            write_program(pod.path(program).as_ref(), spark);
        }
        pod
    }

    fn driver(spark: &str) -> Self {
        let mut pod = Self::daemon(spark);
        fs::write(pod.path("mounted.jar"), "jar").unwrap();
        fs::write(pod.path("mounted.conf"), "spark.a=ours\n").unwrap();
        pod.plan.driver = Some(Driver {
            mounted_settings: pod.path("mounted.conf"),
            properties_file: pod.path("work/spark.conf"),
            work_dir: pod.path("work"),
            termination_log: pod.path("termination-log"),
            mounted_guard: pod.path("mounted.jar"),
            guard_jar: pod.path("work/guard.jar"),
            kept_dir: Some(pod.path("kept")),
            ..Default::default()
        });
        pod
    }

    fn awaiting_upload() -> Self {
        let mut pod = Self::driver(r#"echo "submitted $*""#);
        pod.driver_plan().awaits_upload = true;
        pod.driver_plan().local_main = Some("job.jar".into());
        pod
    }

    fn driver_plan(&mut self) -> &mut Driver {
        self.plan.driver.as_mut().unwrap()
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root.path().display())
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn install(&self) {
        let arguments = ["install", &self.path("launcher"), &self.path("signal")];
        assert!(Command::new(LAUNCHER).args(arguments).status().unwrap().success());
    }

    fn command(&self, way: Way) -> Command {
        fs::write(self.path("plan.json"), serde_json::to_string(&self.plan).unwrap()).unwrap();
        if way == Way::Launcher {
            self.install();
        }
        let delivery = Delivery { folder: &self.path("launcher"), signal: &self.path("signal") };
        let script = script(&self.plan, &self.path("plan.json"), (way != Way::Plain).then_some(delivery));
        let mut command = Command::new("bash");
        command.args(["-c", &script, "spark", "job.jar"]).env("SPARK_HOME", self.root.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, way: Way) -> Output {
        self.command(way).output().unwrap()
    }

    fn start(&self, way: Way) -> Child {
        self.command(way).spawn().unwrap()
    }

    fn upload(&self, driver: Child) -> Output {
        fs::write(self.path("work/job.jar"), "").unwrap();
        fs::write(self.path("work/.uploaded"), "").unwrap();
        driver.wait_with_output().unwrap()
    }

    fn failure(&self) -> Failure {
        Failure::from_message(&self.read("termination-log"))
    }

    /// Whether the launcher takes a whole look at its directory, as that is now, and goes on waiting.
    fn keeps_waiting(&self, driver: &mut Child) -> bool {
        until("the launcher has started", || Path::new(&self.path("work/guard.jar")).exists());
        // It sleeps between two looks.
        let before = status_number(driver, "voluntary_ctxt_switches");
        until("it waits or ends", || {
            driver.try_wait().unwrap().is_some()
                || status_number(driver, "voluntary_ctxt_switches") > before + 3
        });
        driver.try_wait().unwrap().is_none()
    }

    fn backdate(&self, name: &str, age: Duration) {
        File::open(self.path(name)).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }
}

/// A file that this process wrote could still be open in another test's child, and so too busy to run.
fn write_program(path: &Path, body: &str) {
    let text = path.with_extension("text");
    fs::write(&text, format!("#!/bin/sh\n{body}\n")).unwrap();
    assert!(Command::new("install").args([&text, path]).status().unwrap().success());
}

fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < MINUTE, "timed out until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn status_number(process: &Child, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

fn first_line(process: &mut Child) -> String {
    BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

fn terminate(process: &mut Child) -> Option<i32> {
    kill_process(Pid::from_child(process), Signal::TERM).unwrap();
    process.wait().unwrap().code()
}

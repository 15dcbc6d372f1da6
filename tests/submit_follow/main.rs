//! `tidepool submit` while it waits for its job, against a mock API server.

mod api;

use std::io::{PipeReader, Read};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::{Child, Command};

use self::api::{Shared, World};

const TIMEOUT: Duration = Duration::from_secs(100);
const HEARTBEAT: &str = "tidepool.dev/heartbeat";

/// A `submit` whose standard output and standard error go into one pipe, which nobody reads yet.
struct Submitter {
    world: Shared,
    child: Child,
    pipe: PipeReader,
    _folder: tempfile::TempDir,
}

impl Submitter {
    /// Returns once it follows the output of a driver that has printed `lines`.
    async fn start(command_line: &str, lines: Vec<String>) -> Self {
        let world = Shared::new(World { lines, ..World::default() });
        let address = api::serve(world.clone()).await;
        let folder = tempfile::tempdir().unwrap();
        let kubeconfig = json!({
            "current-context": "mock",
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{address}")}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        });
        std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let mut words = command_line.split(' ');
        let program = folder.path().join(words.next().unwrap());
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tidepool"), &program).unwrap();
        let (pipe, output) = std::io::pipe().unwrap();
        let child = Command::new(program)
            .args(words)
            .args(["--kubeconfig", "kubeconfig", "--cluster", "etl", "local:///job.py"])
            .current_dir(&folder)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let submitter = Self { world, child, pipe, _folder: folder };
        submitter.until("it follows the job", |world| world.log_reads > 0 && world.watches > 0).await;
        submitter
    }

    async fn until(&self, what: &str, holds: impl FnMut(&World) -> bool) {
        let mut world = self.world.subscribe();
        let held = tokio::time::timeout(TIMEOUT, world.wait_for(holds)).await;
        assert!(held.is_ok(), "waited in vain until {what}");
    }

    async fn until_the_pipe_is_full(&self) {
        let is_full = async {
            while rustix::io::ioctl_fionread(&self.pipe).unwrap() < 60_000 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(TIMEOUT, is_full).await.expect("it prints the driver's output");
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
    }

    async fn exit_code(&mut self) -> Option<i32> {
        tokio::time::timeout(TIMEOUT, self.child.wait()).await.expect("it exits").unwrap().code()
    }

    /// Reads the pipe to its end, and returns the exit code too.
    async fn finish(&mut self) -> (Option<i32>, String) {
        let mut pipe = self.pipe.try_clone().unwrap();
        let reader = std::thread::spawn(move || {
            let mut text = String::new();
            pipe.read_to_string(&mut text).map(|_| text)
        });
        (self.exit_code().await, reader.join().unwrap().unwrap())
    }
}

/// A megabyte of output.
fn loud() -> Vec<String> {
    (0..10_000).map(|number| format!("row {number:095}")).collect()
}

fn rows(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.starts_with("row ")).collect()
}

fn heartbeat(world: &World) -> Option<&str> {
    world.application.as_ref()?["metadata"]["annotations"][HEARTBEAT].as_str()
}

#[tokio::test]
async fn unread_output_does_not_stop_the_heartbeat_and_none_of_it_is_lost() {
    let mut submitter = Submitter::start("spark-submit", loud()).await;
    submitter.until_the_pipe_is_full().await;
    let first = heartbeat(&submitter.world.borrow()).unwrap().to_owned();
    submitter.until("it beats again", |world| heartbeat(world) != Some(&first)).await;
    submitter.world.send_modify(|world| world.end("Succeeded", 0));
    let (code, output) = submitter.finish().await;
    assert_eq!(code, Some(0));
    assert!(rows(&output) == loud() && output.ends_with("Succeeded\n"));
}

#[tokio::test]
async fn ctrl_c_cancels_the_job_although_nobody_reads_the_output() {
    for command_line in ["spark-submit", "tidepool submit"] {
        let mut submitter = Submitter::start(command_line, loud()).await;
        submitter.until_the_pipe_is_full().await;
        // This leaves no room for its own last message either.
        let writer = format!("/proc/{}/fd/2", submitter.child.id().unwrap());
        let flags = rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NONBLOCK;
        let writer = rustix::fs::open(writer, flags, rustix::fs::Mode::empty()).unwrap();
        while rustix::io::write(&writer, b"\n").is_ok() {}
        submitter.signal(Signal::INT);
        assert_eq!(submitter.exit_code().await, Some(130), "{command_line}");
        assert_eq!(submitter.world.borrow().deletes, 1, "{command_line}");
    }
}

#[tokio::test]
async fn only_spark_submit_asks_for_its_job_to_end_with_it() {
    for (command_line, beats) in [("spark-submit", true), ("tidepool submit", false)] {
        let submitter = Submitter::start(command_line, Vec::new()).await;
        assert_eq!(heartbeat(&submitter.world.borrow()).is_some(), beats, "{command_line}");
    }
}

#[tokio::test]
async fn a_submitter_whose_connections_went_silent_picks_its_job_up_and_exits_with_its_code() {
    let mut submitter = Submitter::start("tidepool submit", vec!["row 1".into()]).await;
    submitter.world.send_modify(|world| {
        world.network += 1;
        world.lines.push("row 2".into());
        world.end("Failed", 7);
    });
    let (code, output) = submitter.finish().await;
    assert_eq!((code, rows(&output)), (Some(7), vec!["row 1", "row 2"]), "{output}");
    assert_eq!(submitter.world.borrow().deletes, 0);
}

#[tokio::test]
async fn a_short_ttl_takes_neither_the_outcome_nor_the_output_and_still_deletes_the_application() {
    let mut submitter = Submitter::start("tidepool submit --ttl 1s", loud()).await;
    submitter.until_the_pipe_is_full().await;
    submitter.world.send_modify(|world| world.end("Succeeded", 0));
    let (code, output) = submitter.finish().await;
    assert_eq!(code, Some(0), "{:?}", output.lines().last());
    assert!(rows(&output) == loud());
    assert_eq!(submitter.world.borrow().application, None);
}

#[tokio::test]
async fn a_job_that_someone_deletes_before_its_end_is_a_failure() {
    let mut submitter = Submitter::start("tidepool submit", Vec::new()).await;
    submitter.world.send_modify(|world| world.application = None);
    let (code, output) = submitter.finish().await;
    assert!(code == Some(1) && output.contains("was deleted"), "{code:?}: {output}");
}

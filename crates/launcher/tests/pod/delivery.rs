//! How the launcher, the agent, libraries and class-data archives reach a pod.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{LAUNCHER, Pod, Way, text, until};

#[test]
fn spark_waits_for_a_launcher_that_is_on_its_way_and_starts_without_one_that_is_not() {
    let pod = Pod::driver("echo started");
    let driver = pod.start(Way::Waiting);
    until("it waits", || Path::new(&pod.path("signal")).exists());
    pod.install();
    assert_eq!(text(&driver.wait_with_output().unwrap().stderr), "");
    assert!(pod.read("kept/end").starts_with("0\n"));
    assert_eq!(pod.read("work/.ended"), "");

    let ended = Pod::driver("echo started").run(Way::Waiting);
    assert_eq!((ended.status.code(), text(&ended.stdout)), (Some(0), "started\n"));
    assert!(text(&ended.stderr).contains("Starting without the launcher"));
}

#[test]
fn the_agent_is_started_again_after_a_kill_or_a_panic_and_not_after_it_has_chosen_to_end() {
    // This stands in for the agent's first start. `PPID` is the launcher.
    for (first_start, starts, code) in [
        ("kill -9 $$", 2, 0),
        ("exit 101", 2, 0),
        ("exit 0", 1, 0),
        ("exit 2", 1, 2),
        ("trap 'sleep 0.2; exit 0' TERM; kill $PPID; while :; do sleep 0.05; done", 1, 0),
    ] {
        let pod = Pod::daemon(&format!("echo \"$*\"\n[ ! -e started ] || exit 0\n: >started\n{first_start}"));
        let arguments = ["install", "launcher", "signal", "agent", "bin/spark-class", "--listen"];
        let ended = Command::new(LAUNCHER).args(arguments).current_dir(&pod.root).output().unwrap();
        assert_eq!(text(&ended.stdout), "--listen\n".repeat(starts), "{first_start}");
        assert_eq!(ended.status.code(), Some(code), "{first_start}");
    }
}

#[test]
fn libraries_arrive_even_if_the_launcher_cannot_and_their_own_failure_is_an_error() {
    let pod = Pod::daemon("");
    fs::create_dir(pod.path("image")).unwrap();
    fs::write(pod.path("image/pool.jar"), "classes").unwrap();
    std::os::unix::fs::symlink("pool.jar", pod.path("image/alias.jar")).unwrap();
    let copy = |to: &str| {
        let arguments = ["install", "no/such/folder", "signal", "libraries", "image", to];
        Command::new(LAUNCHER).args(arguments).current_dir(&pod.root).output().unwrap()
    };
    // Kubernetes may run an init container again.
    assert!(copy(".").status.success() && copy(".").status.success());
    assert_eq!(pod.read("pool.jar"), "classes");
    assert_eq!(fs::read_link(pod.path("alias.jar")).unwrap(), PathBuf::from("pool.jar"));
    let failed = copy("nowhere");
    assert!(!failed.status.success() && text(&failed.stderr).contains("cannot copy image to nowhere"));
}

#[test]
fn only_a_whole_archive_is_kept_and_a_silent_master_is_not_waited_for() {
    for (answer, is_kept) in
        [(Some("5\nwhole"), true), (Some("5\npart"), false), (Some(""), false), (None, false)]
    {
        let folder = tempfile::tempdir().unwrap();
        let archive: PathBuf = folder.path().join("job");
        let master = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut download = Command::new(LAUNCHER);
        download.arg("download").arg(&archive).arg("600").stderr(Stdio::null());
        let mut download =
            download.env("TIDEPOOL_CLASS_DATA", master.local_addr().unwrap().to_string()).spawn().unwrap();
        if let Some(answer) = answer {
            let (mut stream, _) = master.accept().unwrap();
            assert_eq!(BufReader::new(&stream).lines().next().unwrap().unwrap(), "job");
            stream.write_all(answer.as_bytes()).unwrap();
        }
        until("the download ends", || download.try_wait().unwrap().is_some());
        assert_eq!(download.wait().unwrap().success(), is_kept, "{answer:?}");
        assert_eq!(fs::read_to_string(archive).ok().as_deref(), is_kept.then_some("whole"), "{answer:?}");
    }
}

//! A `spark` container's command, with the launcher and on the plain path, around a Spark that is a few lines of shell.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tidepool_launcher::failure::{Failure, Kind};
use tidepool_launcher::plan::{Delivery, Driver, ERROR_MARK, Plan};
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

#[test]
fn a_driver_gets_its_files_and_keeps_its_streams_apart_and_its_exit_code() {
    for way in [Way::Launcher, Way::Plain] {
        let mut pod = Pod::driver("cat guard.jar \"it's.py\"; echo \" $1\"; echo log >&2; exit 7");
        fs::create_dir_all(pod.path("files/..data")).unwrap();
        fs::write(pod.path("files/..data/it's.py"), " main").unwrap();
        pod.driver_plan().files_dirs = vec![pod.path("files")];
        pod.driver_plan().local_main = Some("it's.py".into());
        let ended = pod.run(way);
        assert_eq!(
            (text(&ended.stdout), text(&ended.stderr)),
            ("jar main job.jar\n", &*format!("log{ERROR_MARK}\n")),
            "{way:?}"
        );
        assert_eq!(ended.status.code(), Some(7), "{way:?}");
        assert_eq!(pod.read("kept/output").len(), "jar main job.jar\nlog\n".len(), "{way:?}");
        assert_eq!(pod.failure(), Failure::default(), "{way:?}");
        assert!(pod.read("kept/end").starts_with("7\n"), "{way:?}");
        assert_eq!(pod.read("work/.ended"), "", "{way:?}");
    }
}

#[test]
fn our_settings_join_those_that_the_image_has() {
    let digest_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let theirs = ["JAVA_TOOL_OPTIONS", "SPARK_DIST_CLASSPATH", "PYTHONPATH"];
    for way in [Way::Launcher, Way::Plain] {
        let mut pod = Pod::driver(&format!("printenv {} SPARK_CONNECT_AUTHENTICATE_TOKEN", theirs.join(" ")));
        fs::write(pod.path("token"), "abc").unwrap();
        pod.plan.leading_java_options = Some("-XX:Ours".into());
        pod.plan.trailing_class_path = Some("/ours.jar".into());
        pod.driver_plan().python_hook_dir = Some("/hook".into());
        pod.driver_plan().token_file = Some(pod.path("token"));
        for (value, expected) in [
            ("", "-XX:Ours\n/ours.jar\n/hook"),
            ("'$b  c'/*", "-XX:Ours '$b  c'/*\n'$b  c'/*:/ours.jar\n/hook:'$b  c'/*"),
        ] {
            let ended = pod.command(way).envs(theirs.map(|name| (name, value))).output().unwrap();
            assert_eq!(text(&ended.stdout), format!("{expected}\n{digest_of_abc}\n"), "{way:?}");
        }
    }
}

#[test]
fn the_images_defaults_and_its_hadoop_stay() {
    for way in [Way::Launcher, Way::Plain] {
        let pod = Pod::driver(r#"echo "$SPARK_DIST_CLASSPATH"; cat spark.conf"#);
        write_program(pod.path("bin/hadoop").as_ref(), r#"echo "hadoop's $1""#);
        fs::create_dir(pod.path("conf")).unwrap();
        fs::write(pod.path("conf/spark-defaults.conf"), "spark.a image\nspark.b \\").unwrap();
        let ended = pod.command(way).env("HADOOP_HOME", pod.root.path()).output().unwrap();
        assert_eq!(
            text(&ended.stdout),
            "hadoop's classpath\nspark.a image\nspark.b \\\n\nspark.a=ours\n",
            "{way:?}"
        );
        assert_eq!(text(&ended.stderr).contains("image's settings: spark.a "), way == Way::Launcher);
    }
}

#[test]
fn the_driver_starts_only_after_its_stager_has_succeeded() {
    for way in [Way::Launcher, Way::Plain] {
        for (stagers_code, printed) in [(0, "job.jar a\nb\n"), (3, "job.jar a\n")] {
            let mut pod = Pod::driver(&format!(r#"echo "$*"; [ "$1" = b ] || exit {stagers_code}"#));
            pod.driver_plan().stager_arguments = 2;
            let ended = pod.command(way).args(["a", "b"]).output().unwrap();
            assert_eq!((ended.status.code(), text(&ended.stdout)), (Some(stagers_code), printed), "{way:?}");
        }
    }
}

#[test]
fn spark_does_not_start_without_its_program_or_its_token() {
    for way in [Way::Launcher, Way::Plain] {
        let mut pod = Pod::driver("echo started");
        pod.driver_plan().local_main = Some("missing.py".into());
        let ended = pod.run(way);
        assert!(!ended.status.success() && ended.stdout.is_empty(), "{way:?}");
        assert_eq!(pod.failure().kind, Kind::NoMain, "{way:?}");
        assert_eq!(pod.read("work/.ended"), "", "{way:?}");

        pod.driver_plan().local_main = None;
        pod.driver_plan().token_file = Some(pod.path("missing"));
        let ended = pod.run(way);
        assert!(!ended.status.success() && ended.stdout.is_empty(), "{way:?}");
    }
}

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
fn a_driver_hears_sigterm_and_its_own_end_counts() {
    for (trap, code) in [("trap 'sleep 0.2; exit 0' TERM", 0), (":", 143)] {
        let pod = Pod::driver(&format!("{trap}; echo ready; while :; do sleep 0.05; done"));
        let mut driver = pod.start(Way::Launcher);
        assert_eq!(first_line(&mut driver), "ready");
        assert_eq!(terminate(&mut driver), Some(code));
        assert!(pod.read("kept/end").starts_with(&format!("{code}\n")));
    }
    let pod = Pod::awaiting_upload();
    let mut driver = pod.start(Way::Launcher);
    assert!(pod.keeps_waiting(&mut driver));
    assert_eq!(terminate(&mut driver), Some(143));
}

const THROW: &str = r#"echo 'Exception in thread "main" a.Boom: no' >&2; echo bye; exit 1"#;

#[test]
fn the_exception_is_found_on_a_full_disk() {
    let pod = Pod::driver(THROW);
    for name in ["kept/output", "kept/.end", "work/.ended"] {
        std::os::unix::fs::symlink("/dev/full", pod.path(name)).unwrap();
    }
    let ended = pod.run(Way::Launcher);
    assert_eq!((ended.status.code(), text(&ended.stdout)), (Some(1), "bye\n"));
    assert_eq!(pod.failure(), Failure::other("a.Boom: no"));
}

#[test]
fn the_exception_is_found_although_a_child_keeps_the_output_open() {
    let pod = Pod::driver(&format!("while [ -e guard.jar ]; do sleep 0.05; done & {THROW}"));
    assert_eq!(pod.run(Way::Launcher).status.code(), Some(1));
    assert_eq!(pod.failure(), Failure::other("a.Boom: no"));
}

#[test]
fn memory_does_not_grow_with_a_line() {
    const LINE_BYTES: u64 = 64 << 20;
    let mut pod = Pod::driver(&format!("head -c {LINE_BYTES} /dev/zero; exec sleep 60"));
    pod.driver_plan().kept_dir = None;
    let mut driver = pod.start(Way::Launcher);
    let mut line = driver.stdout.as_mut().unwrap().take(LINE_BYTES);
    assert_eq!(std::io::copy(&mut line, &mut std::io::sink()).unwrap(), LINE_BYTES);
    let peak_kib = status_number(&driver, "VmHWM");
    terminate(&mut driver);
    assert!(peak_kib < 10 << 10, "{peak_kib} KiB");
}

#[test]
fn a_slow_pull_does_not_count_against_the_upload() {
    let pod = Pod::awaiting_upload();
    pod.backdate("work", 60 * MINUTE);
    let mut driver = pod.start(Way::Launcher);
    assert!(pod.keeps_waiting(&mut driver));
    let ended = pod.upload(driver);
    assert!(ended.status.success(), "{ended:?}");
    assert_eq!(text(&ended.stdout), "submitted job.jar\n");
}

#[test]
fn a_submitter_that_stalls_for_minutes_is_waited_for() {
    let pod = Pod::awaiting_upload();
    let mut driver = pod.start(Way::Launcher);
    assert!(pod.keeps_waiting(&mut driver));
    pod.backdate("work/guard.jar", 9 * MINUTE);
    assert!(pod.keeps_waiting(&mut driver));
    assert!(pod.upload(driver).status.success());
}

#[test]
fn a_copy_may_take_any_time_but_one_that_has_stopped_ends_the_driver() {
    let pod = Pod::awaiting_upload();
    let mut driver = pod.start(Way::Launcher);
    assert!(pod.keeps_waiting(&mut driver));
    fs::write(pod.path("work/job.jar"), "the first half").unwrap();
    pod.backdate("work/guard.jar", 60 * MINUTE);
    assert!(pod.keeps_waiting(&mut driver));

    pod.backdate("work/job.jar", 11 * MINUTE);
    assert!(!pod.keeps_waiting(&mut driver));
    assert_eq!(driver.wait().unwrap().code(), Some(2));
    assert_eq!(pod.failure(), Failure::of(Kind::NoUpload));
}

#[test]
fn the_plain_path_waits_for_an_upload_too() {
    let pod = Pod::awaiting_upload();
    let driver = pod.start(Way::Plain);
    until("it waits", || {
        fs::read_to_string(pod.path("termination-log")).is_ok_and(|text| text.contains("NoUpload"))
    });
    assert_eq!(text(&pod.upload(driver).stdout), "submitted job.jar\n");
    assert!(Path::new(&pod.path("work/.uploaded")).is_file());
}

#[test]
fn only_a_worker_that_is_late_holds_back() {
    for way in [Way::Launcher, Way::Plain] {
        for (start_by, hold_seconds, is_late) in [("1", 1, true), ("99999999999", 60, false), ("", 60, false)]
        {
            let mut pod = Pod::daemon("echo started");
            pod.plan.late_start_hold_seconds = Some(hold_seconds);
            let mut command = pod.command(way);
            let start = Instant::now();
            let ended = command.env("TIDEPOOL_START_BY", start_by).output().unwrap();
            assert_eq!(start.elapsed().as_secs() >= hold_seconds, is_late, "{way:?} {start_by}");
            assert!(text(&ended.stdout).ends_with("started\n"), "{ended:?}");
        }
    }
}

#[test]
fn a_master_waits_for_its_recovery_volume_and_then_keeps_it() {
    for way in [Way::Launcher, Way::Plain] {
        let mut pod = Pod::daemon("echo started; exec sleep 60");
        pod.plan.recovery_lock = Some(pod.path("lock"));
        let lock = File::create(pod.path("lock")).unwrap();
        lock.lock().unwrap();
        let mut master = pod.start(way);
        let mut lines = BufReader::new(master.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.next().unwrap().starts_with("Waiting"), "{way:?}");
        lock.unlock().unwrap();
        assert!(lines.any(|line| line == "started"), "{way:?}");
        assert!(lock.try_lock().is_err(), "{way:?}");
        terminate(&mut master);
    }
}

#[test]
fn a_master_does_not_start_on_a_recovery_volume_that_it_cannot_write() {
    for way in [Way::Launcher, Way::Plain] {
        let mut pod = Pod::daemon("echo started");
        pod.plan.recovery_lock = Some(pod.path("missing/lock"));
        let ended = pod.run(way);
        assert!(!ended.status.success() && !text(&ended.stdout).contains("started"), "{way:?}");
    }
}

#[test]
fn the_plain_path_passes_sigterm_on_and_keeps_all_that_the_driver_then_writes() {
    let pod =
        Pod::driver("trap 'sleep 0.2; seq 100000; exit 3' TERM; echo ready; while :; do sleep 0.05; done");
    let mut driver = pod.start(Way::Plain);
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let reader = std::thread::spawn(move || lines.last());
    assert_eq!(terminate(&mut driver), Some(3));
    assert!(pod.read("kept/output").ends_with("\n100000\n"));
    assert_eq!(reader.join().unwrap().unwrap(), "100000");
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

//! What a driver starts with, and how it is stopped.

use std::fs;
use std::io::{BufRead, BufReader};

use tidepool_launcher::failure::{Failure, Kind};
use tidepool_launcher::plan::ERROR_MARK;

use crate::{Pod, Way, first_line, terminate, text, write_program};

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

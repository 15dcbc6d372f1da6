//! Finding a driver's exception in its output.

use std::io::Read;

use tidepool_launcher::failure::Failure;

use crate::{Pod, Way, status_number, terminate, text};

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

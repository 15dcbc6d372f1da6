//! A driver that waits for its submitter's files.

use std::fs;
use std::path::Path;

use tidepool_launcher::failure::{Failure, Kind};

use crate::{MINUTE, Pod, Way, text, until};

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

//! When a worker or a master holds back its start.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use crate::{Pod, Way, terminate, text};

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

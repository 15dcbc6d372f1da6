//! What the archive deletes, and what it must not.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tidepool_testkit::typed;
use tidepool_wire::runs::{End, Run, driver};
use tidepool_wire::usage::{Query, UsageInterval};

use super::{HOUR, id, names, open};
use crate::archive::Archive;
use crate::archive::folder::CHUNK;

fn hours_ago(hours: u32) -> Timestamp {
    Timestamp::now() - hours * HOUR
}

fn ended(name: &str, started: Timestamp, seen: Timestamp) -> Run {
    let end = End { exit_code: Some(1), message: "KeyError".into() };
    Run { seen, end: Some(end), ..Run::new(id(name), started) }
}

/// Stores the run with two chunks of output.
async fn add(archive: &Archive, run: Run) {
    archive.upsert_run(run.clone()).await.unwrap();
    archive.append(&run.id, &driver(), 0, vec![0; 2 * CHUNK as usize].into()).await.unwrap();
    archive.upsert_run(run).await.unwrap();
}

async fn add_three(archive: &Archive) {
    for (name, hours) in [("a", 3), ("b", 2), ("c", 1)] {
        add(archive, ended(name, hours_ago(hours), hours_ago(hours))).await;
    }
}

#[tokio::test]
async fn a_size_that_the_volume_does_not_have_yet_deletes_nothing() {
    let root = tempfile::tempdir().unwrap();
    add_three(&open(root.path(), |it| it.size = Some(100 * CHUNK)).await).await;
    let archive = open(root.path(), |it| it.size = Some(1 << 60)).await;
    assert_eq!(names(&archive), ["c", "b", "a"]);
}

#[tokio::test]
async fn a_namesake_that_asks_for_less_than_its_claim_has_deletes_nothing() {
    for first_size in [Some(100 * CHUNK), None] {
        // Without a size, it stands for a release that did not record one.
        let root = tempfile::tempdir().unwrap();
        add_three(&open(root.path(), |it| it.size = first_size).await).await;
        let archive = open(root.path(), |it| it.size = Some(4 * CHUNK)).await;
        assert_eq!(names(&archive), ["c", "b", "a"], "after {first_size:?}");
    }
}

#[tokio::test]
async fn the_run_that_ended_first_makes_room_however_long_another_ran() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |it| it.size = Some(6 * CHUNK)).await;
    add(&archive, ended("stream", hours_ago(720), hours_ago(0))).await;
    add(&archive, ended("older", hours_ago(145), hours_ago(144))).await;
    add(&archive, ended("newer", hours_ago(121), hours_ago(120))).await;
    archive.tidy().await;
    assert_eq!(names(&archive), ["newer", "stream"]);
}

#[tokio::test]
async fn a_job_that_ran_on_while_the_archive_was_away_survives_its_opening() {
    let root = tempfile::tempdir().unwrap();
    add(&open(root.path(), |_| {}).await, Run::new(id("stream"), hours_ago(2))).await;
    let archive = open(root.path(), |it| it.retention_seconds = 3600).await;
    assert_eq!(names(&archive), ["stream"]);
}

fn bad_note() -> serde_json::Value {
    json!({"id": "x", "started": "2026-01-01T00:00:00Z", "seen": "2999-01-01T00:00:00Z", "bytes": 1u64 << 40})
}

#[tokio::test]
async fn a_note_cannot_claim_room_or_the_future() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |it| it.size = Some(100 * CHUNK)).await;
    add_three(&archive).await;
    archive.upsert_run(typed(bad_note())).await.unwrap();
    archive.tidy().await;
    assert_eq!(names(&archive), ["c", "b", "a", "x"]);
    let found = archive.find(&id("x")).await.unwrap().unwrap();
    assert!(!found.head().is_live(Timestamp::now() + Duration::from_secs(60)));
}

#[tokio::test]
async fn a_bad_note_that_an_earlier_release_stored_deletes_nothing() {
    let root = tempfile::tempdir().unwrap();
    add_three(&open(root.path(), |it| it.size = Some(100 * CHUNK)).await).await;
    std::fs::write(root.path().join("v1/runs/x.json"), bad_note().to_string()).unwrap();
    let archive = open(root.path(), |it| it.size = Some(100 * CHUNK)).await;
    assert_eq!(names(&archive), ["c", "b", "a", "x"]);
}

#[tokio::test]
async fn a_note_cannot_change_an_exit_code() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |_| {}).await;
    let run = ended("a", hours_ago(1), hours_ago(1));
    archive.upsert_run(run.clone()).await.unwrap();
    let success = End { exit_code: Some(0), message: String::new() };
    archive.upsert_run(Run { end: Some(success), ..run.clone() }).await.unwrap();
    assert_eq!(archive.find(&id("a")).await.unwrap().unwrap().head().end, run.end);
}

#[tokio::test]
async fn usage_is_kept_for_400_days_whatever_the_runs_retention() {
    let root = tempfile::tempdir().unwrap();
    let days_ago = |days: u32| hours_ago(24 * days).as_second() / 600 * 600;
    let archive = open(root.path(), |_| {}).await;
    let sheet = |start: i64| UsageInterval { start, end: start + 600, ..UsageInterval::default() };
    let expired = days_ago(401);
    let kept = days_ago(399);
    archive.receive_usage(vec![sheet(expired), sheet(kept)]);
    archive.flush(true).await.unwrap();

    let archive = open(root.path(), |it| it.retention_seconds = 7 * 24 * 3600).await;
    let report = archive.usage(&Query::default(), Timestamp::now()).await.unwrap();
    assert_eq!(report.kept_since, Some(kept));
}

#[tokio::test]
async fn usage_takes_its_room_from_runs() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |it| it.size = Some(8 * CHUNK)).await;
    add_three(&archive).await;
    archive.tidy().await;
    assert_eq!(names(&archive), ["c", "b", "a"]);
    for start in (1..=100).map(|number| number * 600) {
        archive.receive_usage(vec![UsageInterval { start, end: start + 600, ..UsageInterval::default() }]);
        archive.flush(true).await.unwrap();
    }

    let archive = open(root.path(), |it| it.size = Some(8 * CHUNK)).await;
    assert_eq!(names(&archive), ["c", "b"]);
    assert_eq!(root.path().join("v1/usage").read_dir().unwrap().count(), 100);
}

//! What is recorded and said of runs whose agents have died.

use jiff::Timestamp;
use tidepool_wire::runs::{Census, End, Executor, Outcome, Run, RunGroup};

use super::{HOUR, id, open};
use crate::archive::Archive;

async fn find(archive: &Archive, name: &str) -> RunGroup {
    archive.find(&id(name)).await.unwrap().unwrap()
}

#[tokio::test]
async fn the_operators_outcome_is_recorded_and_the_output_is_still_called_incomplete() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |_| {}).await;
    let now = Timestamp::now();
    let run = Run { name: "job".into(), ..Run::new(id("job-1"), now - 2 * HOUR) };
    archive.upsert_run(run.clone()).await.unwrap();
    assert!(find(&archive, "job").await.lacks_drivers_end(now));

    let end = End { exit_code: Some(0), message: String::new() };
    let outcome = Outcome {
        run: run.id.clone(),
        name: "job".into(),
        started: run.started,
        at: now - HOUR,
        end: end.clone(),
    };
    let census = Census { outcomes: vec![outcome], ..Census::default() };
    assert!(archive.receive_census(census.clone()).is_empty(), "it is confirmed before it is stored");
    archive.tidy().await;

    let archive = open(root.path(), |_| {}).await;
    assert_eq!(archive.receive_census(census), [id("job-1")]);
    let found = find(&archive, "job").await;
    assert_eq!(found.head().outcome(now), "Succeeded");
    assert_eq!(found.duration(), HOUR);
    assert!(found.warnings(now).concat().contains("the driver's output is incomplete"));

    archive.upsert_run(Run { end: Some(end), ..run }).await.unwrap();
    assert_eq!(find(&archive, "job").await.warnings(now), [""; 0], "a late agent has shipped it all");
}

#[tokio::test]
async fn executors_that_no_agent_saw_to_their_end_are_named() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |_| {}).await;
    let now = Timestamp::now();
    archive
        .upsert_run(Run { shipped: [(0, true), (1, false)].into(), ..Run::new(id("app-1"), now) })
        .await
        .unwrap();
    let unwatched = [0, 2].map(|number| Executor { application: id("app-1"), number });
    archive.receive_census(Census { unwatched: unwatched.into(), ..Census::default() });
    archive.tidy().await;

    let found = find(&archive, "app-1").await;
    assert_eq!(found.warnings(now), [""; 0], "it still runs");
    let warnings = found.warnings(now + HOUR);
    assert!(warnings.len() == 1 && warnings[0].contains("executor 1, 2 is incomplete"), "{warnings:?}");
}

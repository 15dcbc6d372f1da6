//! The archive on a real folder.

mod deleting;
mod incomplete;
mod load;
mod property;

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use tidepool_wire::Id;
use tidepool_wire::runs::{End, Run, driver, events};

use super::folder::CHUNK;
use super::{Archive, Options};

const HOUR: Duration = Duration::from_secs(3600);

fn id(text: &str) -> Id {
    text.parse().unwrap()
}

fn options(root: &Path) -> Options {
    Options {
        place: root.display().to_string(),
        key: id("key"),
        credentials: None,
        size: None,
        most_bytes: 8 * CHUNK,
        retention_seconds: u64::from(u32::MAX),
        usage_seconds: None,
    }
}

async fn open(root: &Path, edit: impl FnOnce(&mut Options)) -> Archive {
    let mut options = options(root);
    edit(&mut options);
    let archive = Archive::new(options);
    archive.tidy().await;
    archive
}

async fn kept(archive: &Archive, run: &str, stream: &Id) -> Vec<u8> {
    archive.bytes(&id(run), stream, archive.range(&id(run), stream).await.unwrap()).await.unwrap()
}

fn names(archive: &Archive) -> Vec<String> {
    archive.latest(&Default::default(), 9).unwrap().iter().map(|found| found.name().into()).collect()
}

#[tokio::test]
async fn the_first_layout_opens_whole() {
    let root = tempfile::tempdir().unwrap();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../wire/samples/archive/v1");
    assert!(
        std::process::Command::new("cp").args(["-r", sample]).arg(root.path()).status().unwrap().success()
    );
    let archive = open(root.path(), |_| {}).await;
    assert_eq!((names(&archive), archive.health().fault), (vec!["report".to_owned()], None));
    for name in ["report", "report-a103d-1", "app-20260102030405-0000"] {
        let found = archive.find(&id(name)).await.unwrap().unwrap();
        assert_eq!(found.head().outcome(Timestamp::now()), "Failed with exit code 1. KeyError: 7");
        assert_eq!((found.duration().as_secs(), found.core_hours()), (90, 0.5));
        let streams: Vec<_> = found.outputs.iter().map(|(_, stream)| stream.as_str()).collect();
        assert_eq!(streams, ["driver", "2.stderr", "10.stderr"]);
    }
    let application = id("app-20260102030405-0000");
    assert_eq!(archive.range(&application, &id("10.stderr")).await.unwrap(), 3 * 262_144..3 * 262_144 + 8);
    assert_eq!(kept(&archive, "report-a103d-1", &driver()).await, b"KeyError: 7\n");
    assert!(archive.view(&application).await);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..tidepool_testkit::seeded() })]

    /// A write of which only a start has landed is what a kill leaves.
    #[test]
    fn no_restart_or_repeat_loses_or_repeats_a_byte(writes in prop::collection::vec((1..300_000usize, any::<prop::sample::Index>(), any::<bool>()), 1..6)) {
        let root = tempfile::tempdir()?;
        let mut all = Vec::<u8>::new();
        tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
            let mut archive = open(root.path(), |_| {}).await;
            for (length, landed, restarts) in writes {
                let offset = all.len() as u64;
                let bytes = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
                archive.append(&id("a"), &driver(), offset, bytes[..landed.index(length + 1)].to_vec().into()).await.unwrap();
                if restarts {
                    archive = open(root.path(), |_| {}).await;
                }
                all.extend(&bytes);
                let length = archive.append(&id("a"), &driver(), offset, bytes.into()).await.unwrap();
                assert_eq!(length, Some(all.len() as u64));
            }
            let gap = archive.append(&id("a"), &driver(), all.len() as u64 + 1, "x".into()).await.unwrap();
            assert!(gap == Some(all.len() as u64) && kept(&archive, "a", &driver()).await == all);
        });
    }
}

#[tokio::test]
async fn past_the_cap_output_keeps_its_end_and_an_event_log_its_start() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |_| {}).await;
    let mut taken = Vec::new();
    archive.append(&id("a"), &id("1.stdout"), 0, "quiet\n".into()).await.unwrap();
    for number in 0..12 {
        let mut line = vec![b'a' + number; CHUNK as usize];
        line[CHUNK as usize - 1] = b'\n';
        let offset = u64::from(number) * CHUNK;
        taken.push(archive.append(&id("a"), &events(), offset, line.clone().into()).await.unwrap().is_some());
        archive.append(&id("a"), &id("0.stdout"), offset, line.into()).await.unwrap().unwrap();
    }
    assert_eq!(taken, [[true; 4], [false; 4], [false; 4]].concat());
    let archive = open(root.path(), |_| {}).await;
    let range = archive.range(&id("a"), &id("0.stdout")).await.unwrap();
    assert_eq!(range, 9 * CHUNK..12 * CHUNK);
    for (lines, chunk) in [(0, 12), (2, 10), (5, 9)] {
        assert_eq!(
            archive.tail(&id("a"), &id("0.stdout"), range.clone(), lines).await.unwrap(),
            chunk * CHUNK
        );
    }
    assert_eq!(kept(&archive, "a", &id("1.stdout")).await, b"quiet\n");
    assert!(archive.find(&id("a")).await.unwrap().unwrap().head().is_cut);
}

#[tokio::test]
async fn runs_go_by_age_and_the_oldest_for_room_but_never_one_that_lives() {
    let root = tempfile::tempdir().unwrap();
    let now = Timestamp::now();
    let archive =
        open(root.path(), |it| (it.size, it.retention_seconds) = (Some(10 * CHUNK), 5 * 3600)).await;
    let add = async |name: &str, age: u32, chunks: u64, end: Option<End>| {
        let seen = if end.is_some() { now - age * HOUR } else { now };
        archive.upsert_run(Run { seen, end, ..Run::new(id(name), now - age * HOUR) }).await.unwrap();
        archive.append(&id(name), &driver(), 0, vec![0; (chunks * CHUNK) as usize].into()).await.unwrap();
        archive.tidy().await;
    };
    add("live", 9, 3, None).await;
    for (name, age) in [("expired", 6), ("old", 4), ("young", 1)] {
        add(name, age, 2, Some(End::default())).await;
    }
    assert_eq!(names(&archive), ["young", "old", "live"]);
    add("new", 0, 2, None).await;
    assert_eq!(names(&archive), ["new", "young", "live"]);
    assert!(!root.path().join("v1/data/old").exists() && archive.health().fault.is_none());
    add("large", 2, 5, None).await;
    assert_eq!(names(&archive), ["new", "large", "live"]);
    assert!(archive.health().fault.unwrap().contains("is full"));
}

#[tokio::test]
async fn profiles_keep_their_start_share_a_quarter_of_the_cap_and_are_no_output() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |_| {}).await;
    let journal = format!("f 0 main\nt 1 7\n{}", "\n".repeat(CHUNK as usize));
    let output = "x".repeat(9 * CHUNK as usize);
    for (stream, text, is_taken) in
        [("0.profile", &journal, true), ("1.profile", &journal, false), ("0.stdout", &output, true)]
    {
        let length = archive.append(&id("app-1"), &id(stream), 0, text.clone().into()).await.unwrap();
        assert_eq!(length.is_some(), is_taken, "{stream}");
    }
    let found = archive.find(&id("app-1")).await.unwrap().unwrap();
    assert!(found.head().is_cut && found.outputs.len() == 1);
    assert_eq!(archive.profile(&found).await.unwrap().flame("").folded(), "executor;main 7\n");
}

#[tokio::test]
async fn sheets_that_come_again_or_late_count_once_and_go_when_they_are_old() {
    use tidepool_wire::usage::{Query, UsageInterval};

    let root = tempfile::tempdir().unwrap();
    let now = Timestamp::from_second(2000).unwrap();
    let stored: UsageInterval =
        serde_json::from_str(include_str!("../../../../wire/samples/archive/v1/usage/600.json")).unwrap();
    let open_one = UsageInterval { end: 700, lines: Vec::new(), ..stored.clone() };
    let query = Query { until: 9999, by: Some("team".into()), ..Query::default() };
    let archive = open(root.path(), |_| {}).await;
    for (sheet, is_kept) in [(&open_one, false), (&stored, false), (&open_one, false), (&stored, true)] {
        assert_eq!(archive.receive_usage(vec![sheet.clone()]) == [600], is_kept);
        archive.flush(false).await.unwrap();
    }
    let report = open(root.path(), |_| {}).await.usage(&query, now).await.unwrap();
    assert_eq!((report.rows["a"][0], report.rows.len()), ([120.0, 6e10, 0.0], 1));
    assert_eq!((report.kept_since, report.unobserved_seconds), (Some(600), 810));
    let report =
        open(root.path(), |options| options.usage_seconds = Some(60)).await.usage(&query, now).await.unwrap();
    assert_eq!((report.kept_since, report.rows.len()), (None, 0));
}

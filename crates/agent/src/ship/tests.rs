//! From files to a real archive, over loopback.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use tidepool_gateway::Keys;
use tidepool_gateway::archive::{self, Archive};
use tidepool_gateway::listener::Listener;

use super::*;

/// An archive in a folder of its own, and its address.
async fn archive() -> (tempfile::TempDir, Arc<Archive>, hyper::Uri) {
    let root = tempfile::tempdir().unwrap();
    let archive = Arc::new(Archive::new(archive::Options {
        place: root.path().display().to_string(),
        key: "key".parse().unwrap(),
        credentials: None,
        size: None,
        most_bytes: 1 << 30,
        retention_seconds: 3600,
        usage_seconds: None,
    }));
    archive.tidy().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/key?key=agent", listener.local_addr().unwrap());
    let [pages, token, agent, guest, history] =
        ["pages", "token", "agent", "guest", "history"].map(String::from);
    let keys = Keys {
        pages,
        token,
        agent,
        guest,
        history,
        metastore: None,
        wake: None,
        operator_digest: PathBuf::new(),
    };
    tokio::spawn(Listener(listener).serve(archive::server::router(archive.clone(), Some(keys.into()))));
    (root, archive, url.parse().unwrap())
}

fn drivers_shipper(url: &hyper::Uri, folder: &Path, is_scratch: bool) -> Shipper {
    shipper_of("job-1", url, folder, is_scratch)
}

fn shipper_of(id: &str, url: &hyper::Uri, folder: &Path, is_scratch: bool) -> Shipper {
    let subject = Subject::Driver {
        id: id.parse().unwrap(),
        name: "job".into(),
        user: "ann".into(),
        folder: folder.into(),
        is_scratch,
    };
    Shipper::open(Link::new(url.clone(), subject.driver()), subject)
}

async fn ship_all(shipper: &mut Shipper) {
    while shipper.turn(&shipper.look(false)).await.unwrap() {}
}

fn append(path: PathBuf, text: &str) {
    fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

async fn find(archive: &Archive, name: &str) -> tidepool_wire::runs::RunGroup {
    archive.find(&name.parse().unwrap()).await.unwrap().unwrap()
}

async fn kept(archive: &Archive, run: &str, stream: &str) -> String {
    let run = run.parse().unwrap();
    let stream = stream.parse().unwrap();
    let range = archive.range(&run, &stream).await.unwrap();
    String::from_utf8(archive.bytes(&run, &stream, range).await.unwrap()).unwrap()
}

#[tokio::test]
async fn a_drivers_files_are_kept_whole_and_give_their_space_back() {
    let (_root, archive, url) = archive().await;
    let folder = tempfile::tempdir().unwrap();
    let shipper = &mut drivers_shipper(&url, folder.path(), true);
    let folder = folder.path();
    let events = format!("{{\"é\": \"{}Picked up A_OPTIONS: key=1\"}}\n", "é".repeat(1 << 20));
    fs::write(folder.join("app-1.inprogress"), &events).unwrap();
    fs::write(folder.join("output"), "one\ntw").unwrap();
    ship_all(shipper).await;
    assert_eq!(kept(&archive, "job-1", "driver").await, "one\n");

    fs::rename(folder.join("app-1.inprogress"), folder.join("app-1")).unwrap();
    fs::write(folder.join("end"), "3\nBoom: no\n").unwrap();
    ship_all(shipper).await;
    assert!(kept(&archive, "app-1", "events").await == events);
    assert_eq!(kept(&archive, "job-1", "driver").await, "one\ntw\n");
    assert!(fs::metadata(folder.join("app-1")).unwrap().blocks() * 512 < 1 << 20);
    let found = archive.find(&"app-1".parse().unwrap()).await.unwrap().unwrap();
    assert_eq!(
        (found.name(), &*found.head().outcome(Timestamp::now())),
        ("job", "Failed with exit code 3. Boom: no")
    );
}

#[tokio::test]
async fn for_a_bucket_a_file_that_keeps_growing_rests_until_its_turn_or_its_end() {
    let (_root, archive, url) = archive().await;
    let folder = tempfile::tempdir().unwrap();
    let shipper = &mut drivers_shipper(&url, folder.path(), true);
    shipper.link.is_to_bucket = true;
    let mut shipped = Vec::new();
    for (seconds, file) in
        [(0, "output"), (3600, "output"), (3, "output"), (60, "output"), (3, "output"), (0, "end")]
    {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        append(folder.path().join(file), "0\n");
        ship_all(shipper).await;
        shipped.push(kept(&archive, "job-1", "driver").await.lines().count());
    }
    assert_eq!(shipped, [1, 2, 2, 4, 4, 5]);
    assert_eq!(find(&archive, "job").await.head().user, "ann");
}

#[tokio::test]
async fn executors_output_has_no_secret_and_no_strangers_file_and_tells_of_a_gap() {
    let (_root, first, url) = archive().await;
    let folder = tempfile::tempdir().unwrap();
    let shipper =
        &mut Shipper::open(Link::new(url, None), Subject::Worker { work_dir: folder.path().into() });
    let executor = folder.path().join("app-1/0");
    let command = "Spark Executor Command: \"-Ddb.password=ZQZQ\"\n";
    fs::create_dir_all(&executor).unwrap();
    fs::write(executor.join("stderr"), command).unwrap();
    std::os::unix::fs::symlink("stderr", executor.join("stdout")).unwrap();
    std::os::unix::fs::symlink("0", folder.path().join("app-1/1")).unwrap();
    ship_all(shipper).await;
    assert_eq!(kept(&first, "app-1", "0.stderr").await, command.replace("ZQZQ", "<hidden>"));
    assert_eq!(first.find(&"app-1".parse().unwrap()).await.unwrap().unwrap().outputs.len(), 1);

    let (_root, second, url) = archive().await;
    shipper.link = Link::new(url, None);
    fs::write(executor.join("stderr"), format!("{command}later\n")).unwrap();
    ship_all(shipper).await;
    assert_eq!(
        kept(&second, "app-1", "0.stderr").await,
        "[tidepool: the archive has lost 49 bytes here]\nlater\n"
    );
}

#[tokio::test]
async fn a_users_own_event_logs_are_neither_changed_nor_taken() {
    let (_root, archive, url) = archive().await;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let events = "{}\n".repeat(1 << 20);
    for (name, text) in [("app-1", events.as_str()), ("output", "earlier\n"), ("end", "1\n")] {
        fs::write(folder.join(name), text).unwrap();
        let yesterday = std::time::SystemTime::now() - Duration::from_hours(24);
        fs::File::open(folder.join(name)).unwrap().set_modified(yesterday).unwrap();
    }
    ship_all(&mut drivers_shipper(&url, folder, false)).await;
    let found = find(&archive, "job").await;
    assert!(found.runs.len() == 1 && found.outputs.is_empty() && found.head().end.is_none(), "{found:?}");

    // What is written between two agents of one pod is this driver's too.
    fs::write(folder.join("app-2"), &events).unwrap();
    ship_all(&mut drivers_shipper(&url, folder, false)).await;
    assert!(kept(&archive, "app-2", "events").await == events);
    assert!(archive.find(&"app-1".parse().unwrap()).await.unwrap().is_none());
    for name in ["app-1", "app-2"] {
        assert!(fs::read_to_string(folder.join(name)).unwrap() == events, "{name} has changed");
    }
}

#[tokio::test]
async fn an_agent_that_starts_again_neither_repeats_nor_loses_a_byte() {
    let (_root, archive, url) = archive().await;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let checkpoint = folder.join(".tidepool-shipped-job-1");
    // Hiding the secret makes the stream longer than the file, and this is enough for a part of the file to be erased.
    let mut output = "Picked up A_OPTIONS: key=1\n".repeat(100_000);
    append(folder.join("output"), &output);
    ship_all(&mut drivers_shipper(&url, folder, true)).await;
    assert_eq!(fs::read(folder.join("output")).unwrap()[0], 0);

    for (line, dies_before_its_checkpoint) in [("one\n", false), ("two\n", true), ("RESULT\n", false)] {
        let before = fs::read(&checkpoint).unwrap();
        append(folder.join("output"), line);
        output += line;
        ship_all(&mut drivers_shipper(&url, folder, true)).await;
        if dies_before_its_checkpoint {
            fs::write(&checkpoint, before).unwrap();
        }
    }
    assert!(kept(&archive, "job-1", "driver").await == output.replace("key=1", "key=<hidden>"));
}

#[tokio::test]
async fn a_handover_that_runs_out_records_the_outcome_and_that_output_is_missing() {
    let (root, archive, url) = archive().await;
    let folder = tempfile::tempdir().unwrap();
    // With a file in the place of this folder, the archive takes notes and no bytes.
    fs::write(root.path().join("v1/data"), "").unwrap();
    fs::write(folder.path().join("output"), "RESULT\n").unwrap();
    fs::write(folder.path().join("end"), "0\n").unwrap();
    let job = Job {
        shipper: drivers_shipper(&url, folder.path(), true),
        stop: CancellationToken::new(),
        has_unshipped_output: Arc::default(),
    };
    job.stop.cancel();
    job.run(async {}, Duration::from_millis(500)).await;

    fs::remove_file(root.path().join("v1/data")).unwrap();
    let found = find(&archive, "job").await;
    assert_eq!(found.head().outcome(Timestamp::now()), "Succeeded");
    assert_eq!(found.warnings(Timestamp::now()), [tidepool_wire::runs::CUT]);
}

#[tokio::test]
async fn a_worker_has_a_backlog_until_the_archive_has_taken_its_executors_output() {
    let (root, archive, url) = archive().await;
    let folder = tempfile::tempdir().unwrap();
    fs::write(root.path().join("v1/data"), "").unwrap();
    fs::create_dir_all(folder.path().join("app-1/0")).unwrap();
    fs::write(folder.path().join("app-1/0/stderr"), "last words\n").unwrap();
    let has_unshipped_output = Arc::<AtomicBool>::default();
    let job = Job {
        shipper: Shipper::open(Link::new(url, None), Subject::Worker { work_dir: folder.path().into() }),
        stop: CancellationToken::new(),
        has_unshipped_output: has_unshipped_output.clone(),
    };
    job.stop.cancel();
    let mend_the_archive = async {
        while !has_unshipped_output.load(Ordering::Relaxed) {
            sleep(Duration::from_millis(10)).await;
        }
        fs::remove_file(root.path().join("v1/data")).unwrap();
    };
    let both = futures::future::join(job.run(async {}, HANDOVER), mend_the_archive);
    timeout(2 * HANDOVER, both).await.expect("no backlog was reported");

    assert!(!has_unshipped_output.load(Ordering::Relaxed));
    assert_eq!(kept(&archive, "app-1", "0.stderr").await, "last words\n");
    assert_eq!(find(&archive, "app-1").await.head().shipped, [(0, true)].into());
}

#[tokio::test]
async fn a_job_that_names_anothers_application_changes_nothing_of_it() {
    let (_root, archive, url) = archive().await;
    let (honest, forger) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    append(honest.path().join("app-1.inprogress"), "{\"jar\": \"https://etl:ZQZQ@example.com/a.jar\"}\n");
    ship_all(&mut drivers_shipper(&url, honest.path(), true)).await;
    append(forger.path().join("app-1"), &"forged\n".repeat(100));
    append(forger.path().join("output"), "its own\n");
    append(forger.path().join("end"), "1\n\n");
    ship_all(&mut shipper_of("other-1", &url, forger.path(), true)).await;

    assert_eq!(
        kept(&archive, "app-1", "events").await,
        "{\"jar\": \"https://********@example.com/a.jar\"}\n"
    );
    assert!(find(&archive, "job-1").await.runs.iter().all(|run| run.end.is_none()));
    assert_eq!(kept(&archive, "other-1", "driver").await, "its own\n");

    let as_guest = url.to_string().replace("key=agent", "key=guest").parse().unwrap();
    let mut impostor = shipper_of("job-1", &as_guest, forger.path(), true);
    let refusal = impostor.turn(&impostor.look(false)).await.unwrap_err().to_string();
    assert!(refusal.contains("set another TIDEPOOL_DRIVER"), "{refusal}");
}

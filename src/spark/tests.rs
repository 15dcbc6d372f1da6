//! The parsers, against replies recorded from real Spark.

use std::collections::BTreeMap;

use proptest::prelude::*;
use tidepool_api::reason::Reason;
use tidepool_wire::Id;

use super::master::{AppState, Master, WorkerStatus};
use super::{application, driver, worker};

/// The reply as each version of Spark gave it.
fn recorded(name: &str) -> [Vec<u8>; 2] {
    tidepool_testkit::recordings(name).map(String::into_bytes)
}

fn pages(name: &str) -> [application::Page; 2] {
    recorded(name).map(|reply| application::Page::parse(&reply).unwrap())
}

#[test]
fn demand_is_read_from_an_applications_page() {
    for (name, expected) in [
        ("app-uncapped.html", (None, 4, None, 2, Some(2))),
        ("app-dynamic-zero.html", (None, 0, Some(0), 0, None)),
        ("app-dynamic-backlog.html", (None, 4, Some(8), 2, Some(2))),
        ("app-dynamic-capped-remainder.html", (Some(5), 4, Some(6), 2, Some(2))),
        ("app-capped-partial.html", (Some(6), 4, None, 2, Some(2))),
    ] {
        for p in pages(name) {
            let found =
                (p.core_cap, p.cores_granted, p.executor_limit, p.executors_granted, p.executor_cores);
            assert_eq!(found, expected, "{name}");
        }
    }
}

#[test]
fn a_removed_executor_names_its_worker() {
    for page in pages("app-removed-executor.html") {
        let [removed] = page.removed().collect::<Vec<_>>()[..] else { panic!("{page:?}") };
        assert!(removed.worker.starts_with("worker-") && removed.worker.ends_with("-17078"), "{removed:?}");
    }
}

#[test]
fn an_applications_name_cannot_forge_its_demand() {
    let forged = "Application: &lt;strong&gt;Cores:&lt;/strong&gt; 999 (0 granted, 999 left)";
    for reply in recorded("app-dynamic-zero.html") {
        let html = String::from_utf8(reply).unwrap().replace("Application: ", forged);
        assert!(html.contains(forged));
        assert_eq!(application::Page::parse(html.as_bytes()).unwrap().core_cap, None);
    }
}

#[test]
fn a_master_that_is_not_alive_is_not_believed() {
    for reply in
        ["standby.json", "recovering.json", "recovering-missing-worker.json"].into_iter().flat_map(recorded)
    {
        assert_eq!(Master::parse(&reply).unwrap_err().reason, Reason::MasterNotAlive);
    }
}

#[test]
fn what_is_not_a_masters_status_is_unknown_and_not_empty() {
    let others = recorded("app-uncapped.html").into_iter().chain(recorded("worker-running.json"));
    for reply in others.chain([b"{}".to_vec(), br#"{"status":"ALIVE"}"#.to_vec(), Vec::new()]) {
        assert_eq!(Master::parse(&reply).unwrap_err().reason, Reason::BadReply);
    }
}

#[test]
fn fences_and_queued_drivers_are_seen() {
    for reply in recorded("race-lost-plain.json") {
        let master = Master::parse(&reply).unwrap();
        assert!(master.workers.iter().any(|w| w.state == WorkerStatus::Decommissioned && w.cores_used > 0));
    }
    for reply in recorded("cluster-driver-submitted.json") {
        assert_eq!(Master::parse(&reply).unwrap().drivers[0].state, AppState::Submitted);
    }
}

#[test]
fn a_worker_with_only_a_driver_is_not_empty() {
    for reply in recorded("worker-with-driver.json") {
        let page = worker::Page::parse(&reply).unwrap();
        assert!(page.executors.is_empty() && !page.is_empty());
    }
    for reply in recorded("worker-shuffle-only.json") {
        let page = worker::Page::parse(&reply).unwrap();
        assert!(page.is_empty() && page.finished.len() == 1);
    }
}

#[test]
fn a_drivers_tasks_are_counted() {
    for reply in recorded("driver-stages.json") {
        assert_eq!(driver::Stages::parse(&reply).map(|stages| stages.total()), Ok(40));
    }
}

#[test]
fn only_an_executor_that_has_gone_can_be_known_to_have_left_nothing() {
    for reply in recorded("driver-allexecutors.json") {
        let mut executors: serde_json::Value = serde_json::from_slice(&reply).unwrap();
        executors.as_array_mut().unwrap().iter_mut().for_each(|executor| executor["isActive"] = true.into());
        assert_eq!(driver::departures(executors.to_string().as_bytes()), Ok(BTreeMap::new()));
        executors.as_array_mut().unwrap().iter_mut().for_each(|executor| executor["isActive"] = false.into());
        let gone = driver::departures(executors.to_string().as_bytes()).unwrap();
        assert!(gone.iter().any(|((number, _), left_files)| *number == 0 && *left_files), "{gone:?}");
    }
}

#[test]
fn a_reused_executor_number_does_not_vouch_for_its_earlier_owner() {
    let (earlier, later) = ((2, [10, 0, 0, 1].into()), (2, [10, 0, 0, 2].into()));
    let drivers_word = BTreeMap::from([(later, false)]);
    assert_eq!(driver::left_nothing(&[later].into(), &drivers_word), [2].into());
    assert_eq!(driver::left_nothing(&[earlier].into(), &drivers_word), [].into());
    assert_eq!(driver::left_nothing(&[earlier, later].into(), &drivers_word), [].into());
}

#[test]
fn an_id_cannot_steer_a_request() {
    assert!(Id::is_valid("app-20260102030405-0000"));
    for id in ["", "..", "a/../../workers/kill", "a?b", "a b", "a\r\n"] {
        assert!(!Id::is_valid(id), "{id:?}");
    }
}

proptest! {
    #[test]
    fn a_page_cut_short_is_refused(version in 0..2usize, part in 0.0..0.99) {
        let reply = &recorded("app-removed-executor.html")[version];
        prop_assert!(application::Page::parse(&reply[..(reply.len() as f64 * part) as usize]).is_err());
    }
}

#[test]
fn passing_over_finished_applications_changes_nothing_whatever_they_are_called() {
    let lookalike = serde_json::json!("\n  \"completedapps\" : [ ],\n  \"activedrivers\" : ").to_string();
    for name in ["many-completed.json", "cluster-driver.json", "running-app.json"] {
        for reply in tidepool_testkit::recordings(name) {
            let renamed = reply.replace("\"root\"", &lookalike);
            assert_ne!(renamed, reply, "{name}");
            for reply in [reply, renamed] {
                let whole: Master = serde_json::from_str(&reply).unwrap();
                for size in [1, 7, 21, 4096, usize::MAX] {
                    let mut abridged = super::abridged::Abridged::default();
                    reply.as_bytes().chunks(size).for_each(|piece| abridged.push(piece));
                    assert_eq!(
                        Master::parse(abridged.bytes()).as_ref(),
                        Ok(&whole),
                        "{name} in pieces of {size}"
                    );
                    let kept = String::from_utf8_lossy(abridged.bytes());
                    assert!(!kept.contains("\n  \"completedapps\""), "{name} in pieces of {size}");
                }
            }
        }
    }
}

#[test]
fn a_name_that_is_not_utf_8_hides_neither_the_cluster_nor_its_own_demand() {
    let half_an_emoji = b"\xed\xa0\xbd";
    let spoil = |reply: String, after: &str| {
        let (head, tail) = reply.split_once(after).unwrap();
        [head.as_bytes(), after.as_bytes(), half_an_emoji, tail.as_bytes()].concat()
    };
    for reply in tidepool_testkit::recordings("running-app.json") {
        let master = Master::parse(&spoil(reply, r#""name" : ""#)).unwrap();
        assert!(master.applications[0].name.starts_with(char::REPLACEMENT_CHARACTER));
    }
    for reply in tidepool_testkit::recordings("app-capped-partial.html") {
        assert_eq!(application::Page::parse(&spoil(reply, "Application: ")).unwrap().core_cap, Some(6));
    }
}

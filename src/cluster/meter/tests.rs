use proptest::prelude::*;
use serde_json::json;
use tidepool_testkit::typed;

use super::*;
use crate::spark::application::{Executor, State as WorkerStatus};

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A worker of two cores, 4 bytes and a GPU, as it is at `now`. It stays for ten seconds after its end.
fn worker(number: usize, life: &Range<i64>, now: i64) -> Option<Arc<PodView>> {
    let resources = json!({"requests": {"cpu": "2", "memory": "4", "nvidia.com/gpu": "1"}});
    let state = match now < life.end {
        true => json!({"running": {}}),
        false => json!({"terminated": {"exitCode": 0, "finishedAt": time(life.end)}}),
    };
    let pod = json!({
        "metadata": {"name": number.to_string(), "uid": number.to_string(), "labels": {"tidepool.dev/role": "worker"}},
        "spec": {"containers": [{"name": "spark", "resources": resources}]},
        "status": {"startTime": time(life.start), "podIP": "10.0.0.1", "containerStatuses": [{"name": "spark", "state": state}]},
    });
    (life.start..life.end + 10).contains(&now).then(|| Arc::new(PodView::from(&typed(pod))))
}

pub fn look(pods: &[Arc<PodView>]) -> MeterInput<'_> {
    let period = Duration::from_secs(1);
    MeterInput {
        callers: None,
        pods,
        spark: None,
        pending_apps: &[],
        queue: "q",
        period,
        created: time(0),
        has_archive: true,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..tidepool_testkit::seeded() })]

    #[test]
    fn every_second_of_every_pod_is_counted_once_whoever_leads(
        lives in prop::collection::vec((0..700i64, 12..300i64), 1..6),
        changes in prop::collection::btree_set(1..50i64, 0..4),
    ) {
        let lives: Vec<_> = lives.iter().map(|(start, length)| *start..start + length).collect();
        let (mut meters, mut since) = (vec![Meter::default()], 0);
        for now in 0..1020 {
            // A leader dies just after a renewal, and the next takes over eight seconds later.
            let change = changes.iter().map(|it| it * 20).find(|at| (at + 1..=at + 8).contains(&now));
            match change {
                Some(at) if now == at + 8 => (since = at, meters.push(Meter::default())).1,
                Some(_) => continue,
                None => {}
            }
            let pods: Vec<_> = lives.iter().enumerate().filter_map(|(at, life)| worker(at, life, now)).collect();
            meters.last_mut().unwrap().read(look(&pods), time(since)..time(now / 2 * 2), time(now));
        }
        let expected = 2.0 * lives.iter().map(|life| life.end - life.start).sum::<i64>() as f64;
        let sheets = || meters.iter().flat_map(|meter| &meter.sheets);
        prop_assert_eq!(meters.iter().flat_map(|it| it.totals.values()).map(|it| it[0]).sum::<f64>(), expected);
        prop_assert_eq!(sheets().flat_map(|it| &it.lines).map(|(_, it)| it[0]).sum::<f64>(), expected);
        prop_assert!(sheets().zip(sheets().skip(1)).all(|(one, next)| one.end == next.start));
        prop_assert_eq!(sheets().map(|it| it.observed_seconds).sum::<i64>(), 1018 - 8 * changes.len() as i64);
    }
}

#[test]
fn a_worker_is_split_between_its_executors_and_what_is_idle_unless_nobody_looked() {
    let listed = json!({"id": "w", "host": "10.0.0.1", "state": "ALIVE", "cores": 4, "coresused": 1, "memory": 8, "memoryused": 4});
    let application = json!({"id": "app", "name": "n", "user": "u", "cores": 1, "memoryperexecutor": 4, "state": "RUNNING", "duration": 99_000});
    let master =
        json!({"workers": [listed], "activeapps": [application], "activedrivers": [], "status": "ALIVE"});
    let mut snapshot = Snapshot::new(time(0), typed(master));
    let executor = Executor {
        id: 0,
        worker: "w".into(),
        cores: 1,
        profile: 0,
        state: WorkerStatus::Granted,
        is_removed: false,
    };
    snapshot.applications.entry("app".into()).or_default().executors.push(executor);
    let (pods, mut meter) = (Vec::from_iter(worker(0, &(0..999), 0)), Meter::default());
    for now in [10, 110] {
        meter.read(MeterInput { spark: Some(&snapshot), ..look(&pods) }, time(0)..time(now), time(now));
    }
    let [sheet] = &meter.sheets(&[])[..] else { panic!("there is one sheet") };
    let lines: Vec<_> = sheet.lines.iter().map(|(it, amounts)| (it.state, &*it.user, *amounts)).collect();
    let unknown = (State::Unknown, "", [200.0, 400.0, 100.0]);
    assert_eq!(lines, [(State::Held, "u", [5.0, 20.0, 0.0]), (State::Idle, "", [15.0, 20.0, 10.0]), unknown]);
    assert_eq!((sheet.observed_seconds, sheet.bursts[0].core_seconds), (10, 110));
}

#[test]
fn sheets_wait_for_the_archive_in_order_even_across_a_gap_too_long_to_count() {
    let (pods, mut meter, mut kept) =
        (Vec::from_iter(worker(0, &(0..99_999), 0)), Meter::default(), Vec::new());
    for now in [10, 6010] {
        meter.read(look(&pods), time(0)..time(now), time(now));
    }
    while let [oldest, _] = &meter.sheets(&kept)[..] {
        assert!(oldest.is_closed() && !kept.contains(&oldest.start));
        kept.push(oldest.start);
    }
    assert_eq!(kept, [0, 2410, 3000, 3600, 4200, 4800, 5400]);
    assert_eq!(meter.totals.values().map(|it| it[0]).sum::<f64>(), 2.0 * 3610.0);
}

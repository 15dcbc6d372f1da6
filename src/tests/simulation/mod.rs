//! The real operator, all but its lease, run through its three ports against a model of Kubernetes and Spark.
//!
//! ```text
//! chaos ─▶ kube, kubelet, Spark ─late and gapped watches─▶ operator ─writes─▶ promises ─▶ kube
//! ```
//!
//! A seed decides everything, so a failure replays exactly, with its whole story:
//!
//! ```text
//! SEEDS=1234..1235 cargo test --lib promises_hold
//! ```
//!
//! The model assumes three things that the operator rests on: a master takes more than five seconds to restart
//! and take its workers back, a write that has been sent lands within that time or never, and a kubelet
//! reports a container's start within fifteen.

mod api;
mod chaos;
mod drivers;
mod edits;
mod gateway;
mod jobs;
mod kube;
mod kubelet;
mod nodes;
mod outcomes;
mod ports;
mod promises;
mod run;
mod service;
mod shared;
mod sleep;
mod spark;
mod watches;
mod work;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use self::run::Run;
use self::world::World;
use crate::cluster::safeguard::Safeguard;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..100 };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("SEEDS is a range, such as 0..10000")
}

#[test]
fn promises_hold_under_every_fault() {
    let (seeds, total) = (Mutex::new(seeds()), seeds().count());
    let (failures, tally) = (Mutex::new(BTreeMap::new()), Mutex::new(BTreeMap::new()));
    let next = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let world = World::new(seed).run(None, Run::whole_life);
                    failures.lock().unwrap().extend(world.broken.map(|broken| (seed, broken)));
                    for (what, count) in world.tally {
                        *tally.lock().unwrap().entry(what).or_insert(0) += count;
                    }
                }
            });
        }
    });
    let (failures, tally) = (failures.into_inner().unwrap(), tally.into_inner().unwrap());
    if let Some(seed) = failures.keys().next() {
        println!("{}", World::new(*seed).traced().run(None, Run::whole_life).story());
        failures.iter().take(40).for_each(|(seed, broken)| println!("seed {seed}: {broken}"));
        panic!("{} of {total} seeds broke a promise; the story of seed {seed} is above", failures.len());
    }
    println!("{total} seeds: {tally:#?}");
    if total >= 100 {
        let missed: Vec<_> = chaos::MUST_HAPPEN.iter().filter(|what| !tally.contains_key(*what)).collect();
        assert!(missed.is_empty(), "the seeds prove little, since these never happened: {missed:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let story = |seed| World::new(seed).traced().run(None, Run::whole_life).story();
    assert_eq!(story(1), story(1));
    assert_ne!(story(1), story(2));
}

/// Some seed must lose work with the safeguard removed, and none with it in place. The search begins at `first`.
fn is_caught(safeguard: Safeguard, first: u64) {
    let loses_work = |seed: &u64| {
        World::new(*seed)
            .run(Some(safeguard), Run::faults)
            .broken
            .is_some_and(|broken| broken.contains(promises::LOST_WORK))
    };
    let seed =
        (first..first + 2000).find(loses_work).unwrap_or_else(|| panic!("no seed notices {safeguard:?}"));
    println!("{safeguard:?} is caught by seed {seed}");
    assert_eq!(World::new(seed).run(None, Run::whole_life).broken, None);
}

#[test]
fn removing_the_fence_is_caught() {
    is_caught(Safeguard::Fence, 0);
}

#[test]
fn removing_the_second_look_is_caught() {
    is_caught(Safeguard::SecondLook, 0);
}

#[test]
fn removing_the_freshness_check_is_caught() {
    // Few seeds notice this one. The test prints the seed that did, which saves the next run the search.
    is_caught(Safeguard::Freshness, 290);
}

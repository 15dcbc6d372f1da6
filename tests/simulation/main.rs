//! The operator's real decisions, cache and allocator, run against a model of Kubernetes and Spark.
//!
//! ```text
//! chaos ─▶ kube, kubelet, Spark ─late and gapped watches─▶ operator ─writes─▶ promises ─▶ kube
//! ```
//!
//! A seed decides everything, so a failure replays exactly, with its whole story:
//!
//! ```text
//! SEEDS=1234..1235 cargo test --test simulation promises
//! ```
//!
//! Only the operator's I/O is written again here, in `operator.rs`, `observe.rs` and `apply.rs`. The model
//! assumes three things that the operator rests on: a master takes more than five seconds to restart and
//! take its workers back, a write that has been sent lands within that time or never, and a kubelet
//! reports a container's start within fifteen.

mod apply;
mod chaos;
mod kube;
mod kubelet;
mod observe;
mod operator;
mod promises;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use tidepool_testkit::model;
use world::{Mutation, World};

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
                    let world = World::new(seed, None).run();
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
        println!("{}", World::new(*seed, None).traced().run().story());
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
    let story = |seed| World::new(seed, None).traced().run().story();
    assert_eq!(story(1), story(1));
    assert_ne!(story(1), story(2));
}

/// Some seed must lose work with the safeguard removed, and none with it in place.
fn is_caught(mutation: Mutation) {
    let loses_work = |seed: &u64| {
        World::new(*seed, Some(mutation))
            .run_faults()
            .broken
            .is_some_and(|broken| broken.contains(promises::LOST_WORK))
    };
    let seed = (0..2000).find(loses_work).unwrap_or_else(|| panic!("no seed notices {mutation:?}"));
    println!("{mutation:?} is caught by seed {seed}");
    assert_eq!(World::new(seed, None).run().broken, None);
}

#[test]
fn removing_the_fence_is_caught() {
    is_caught(Mutation::SkipFence);
}

#[test]
fn removing_the_second_look_is_caught() {
    is_caught(Mutation::DeleteWithoutSecondLook);
}

#[test]
fn removing_the_freshness_check_is_caught() {
    is_caught(Mutation::TrustOldReadings);
}

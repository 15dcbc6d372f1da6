//! The loop: how many passes a burst costs, and that no trigger is lost.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use prometheus::Registry;
use tidepool_api::ObjectKey;
use tidepool_api::quantity::Resources;
use tidepool_scaling::allocator::{Grant, GroupName, GroupRequest, Node, PodRequirements, Request};
use tokio::sync::Notify;

use super::{Allocator, Trigger};

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("team", name)
}

fn cpu(cores: i64) -> Resources {
    [("cpu".to_owned(), cores * 1000)].into()
}

/// Asks for workers of one core each.
async fn ask(allocator: &Allocator, key: &ObjectKey, wanted: u32, wake: &Arc<Notify>) -> Grant {
    let shape = Arc::new(PodRequirements::requesting(cpu(1)));
    let group = GroupRequest {
        name: GroupName::Workers("default".into()),
        shape,
        wanted,
        headroom: 0,
        workers: Vec::new(),
    };
    let request = Request { queue: "default".into(), groups: vec![group] };
    allocator.allocate(key, request, Vec::new(), wake).await
}

fn add_node(allocator: &Allocator, name: &str, cores: i64) {
    let node = Node { allocatable: cpu(cores), ..Node::default() };
    allocator.update(Trigger::Node, |ledger| ledger.set_node(name, Some(node)));
}

fn running() -> Allocator {
    let (allocator, passes) = Allocator::detached(0, &Registry::new());
    tokio::spawn(passes);
    allocator
}

#[tokio::test]
async fn a_burst_of_6000_requests_over_1000_nodes_takes_at_most_three_passes() {
    let registry = Registry::new();
    let (allocator, passes) = Allocator::detached(0, &registry);
    (0..1000).for_each(|index| add_node(&allocator, &format!("n{index}"), 24));
    let asks: Vec<_> = (0..6000)
        .map(|index| {
            let (allocator, key) = (allocator.clone(), key(&format!("c{index}")));
            tokio::spawn(async move { ask(&allocator, &key, 9, &Arc::default()).await })
        })
        .collect();
    tokio::spawn(passes);
    for grant in join_all(asks).await {
        assert_eq!(grant.unwrap().groups[0].slots, 4);
    }
    assert!(allocator.settled().await <= 3);
    let families = registry.gather();
    let triggers =
        families.iter().find(|family| family.name() == "tidepool_allocator_triggers_total").unwrap();
    assert_eq!(triggers.get_metric().iter().map(|m| m.get_counter().get_value()).sum::<f64>(), 7000.0);
}

#[test]
fn a_lone_request_waits_for_no_timer_and_an_unchanged_one_for_no_pass() {
    let (allocator, passes) = Allocator::detached(1, &Registry::new());
    let (key, wake) = (key("a"), Arc::default());
    let ask = || Box::pin(ask(&allocator, &key, 1, &wake));
    let mut first = ask();
    assert!((&mut first).now_or_never().is_none());
    passes.now_or_never();
    assert_eq!(first.now_or_never().unwrap().groups[0].slots, 1);
    assert_eq!(ask().now_or_never().unwrap().groups[0].slots, 1);
    assert_eq!(allocator.settled().now_or_never(), Some(1));
}

#[tokio::test]
async fn only_a_cluster_whose_grant_changed_is_woken() {
    let allocator = running();
    let wakes = [Arc::new(Notify::new()), Arc::new(Notify::new())];
    add_node(&allocator, "n0", 4);
    ask(&allocator, &key("content"), 1, &wakes[0]).await;
    ask(&allocator, &key("hungry"), 9, &wakes[1]).await;
    add_node(&allocator, "n1", 4);
    allocator.settled().await;
    assert_eq!(wakes.each_ref().map(|wake| wake.notified().now_or_never().is_some()), [false, true]);
}

#[tokio::test]
async fn an_ask_that_was_dropped_is_answered_when_it_is_repeated() {
    let allocator = running();
    let (key, wake) = (key("a"), Arc::default());
    add_node(&allocator, "n0", 4);
    assert!(ask(&allocator, &key, 3, &wake).now_or_never().is_none());
    assert_eq!(ask(&allocator, &key, 3, &wake).await.groups[0].slots, 3);
}

/// The loop has a thread of its own here, so triggers do arrive while passes run.
#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_trigger_is_lost_to_a_pass_that_is_running() {
    let allocator = running();
    add_node(&allocator, "n0", 10000);
    let askers = (0..8).map(|index| {
        let (allocator, key, wake) = (allocator.clone(), key(&format!("c{index}")), Arc::default());
        tokio::spawn(async move {
            for round in 0..500 {
                let grant = ask(&allocator, &key, round % 7, &wake).await;
                assert_eq!(grant.groups[0].slots, round % 7);
            }
        })
    });
    let answered = tokio::time::timeout(Duration::from_secs(120), join_all(askers)).await;
    answered.expect("a request was never served").into_iter().for_each(Result::unwrap);
}

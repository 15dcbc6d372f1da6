//! Room on nodes, and Pending pods beyond it.

use std::sync::Arc;

use serde_json::json;
use tidepool_scaling::allocator::{BoundPod, GroupName, Hold, Limit, Node, PodRequirements};

use crate::rig::{Rig, group, key, node, resources};

fn pod(node: &str, requests: &str, cluster: Option<&str>) -> BoundPod {
    let worker_of = cluster.map(|cluster| (cluster.to_owned(), "default".to_owned()));
    BoundPod { node: node.to_owned(), requests: resources(requests).into_iter().collect(), worker_of }
}

fn slots(rig: &mut Rig, name: &str) -> u32 {
    rig.pass();
    rig.grant(name).groups[0].slots
}

#[test]
fn a_worker_needs_its_room_on_one_node() {
    let mut rig = Rig::new(0, &["cpu=3", "cpu=3", "cpu=9 pods=1"]);
    rig.cluster("a", "default", "cpu=2", 9);
    assert_eq!((slots(&mut rig, "a"), rig.reason("a")), (3, Some("NoRoom")));
}

#[test]
fn other_pods_take_room_until_they_go_even_unseen() {
    let mut rig = Rig::new(0, &[]);
    rig.ledger.set_pod("other", "early", Some(pod("n0", "cpu=2", None)));
    rig.add_node("cpu=8");
    rig.ledger.set_pod("other", "late", Some(pod("n0", "cpu=3", None)));
    rig.cluster("a", "default", "cpu=1", 8);
    assert_eq!(slots(&mut rig, "a"), 3);
    assert!(!rig.ledger.set_pod("other", "late", Some(pod("n0", "cpu=3", None))), "nothing changed");
    assert!(rig.ledger.set_pod("other", "late", None));
    assert_eq!(slots(&mut rig, "a"), 6);
    rig.ledger.set_all_pods([("other".to_owned(), "new".to_owned(), pod("n0", "cpu=1", None))]);
    assert_eq!(slots(&mut rig, "a"), 7);
}

#[test]
fn other_pods_cause_no_pass_while_nobody_waits() {
    let mut rig = Rig::new(0, &["cpu=8"]);
    rig.cluster("a", "default", "cpu=1", 2);
    rig.settle();
    assert!(!rig.ledger.set_pod("other", "web", Some(pod("n0", "cpu=1", None))));
}

#[test]
fn a_worker_is_counted_once_and_at_its_own_size() {
    let mut rig = Rig::new(0, &["cpu=8"]);
    rig.cluster("a", "default", "cpu=1", 1);
    rig.settle();
    rig.ledger.set_pod("team", "a-1", Some(pod("n0", "cpu=3", Some("a"))));
    rig.hold("a", 1, Hold::Busy);
    rig.group("a").wanted = 8;
    assert_eq!(slots(&mut rig, "a"), 6);
}

#[test]
fn a_new_worker_that_only_the_watch_has_seen_costs_nobody_a_worker() {
    let mut rig = Rig::new(0, &["cpu=8"]);
    rig.cluster("b", "default", "cpu=1", 4);
    rig.settle();
    rig.cluster("a", "default", "cpu=1", 4);
    rig.pass();
    rig.ledger.collect(&key("a"));
    for index in 0..4 {
        rig.ledger.set_pod("team", &format!("a-{index}"), Some(pod("n0", "cpu=1", Some("a"))));
    }
    assert_eq!((slots(&mut rig, "a"), slots(&mut rig, "b")), (4, 4));
}

#[test]
fn labels_alone_make_no_pod_a_worker() {
    let mut rig = Rig::new(0, &["cpu=8"]);
    rig.ledger.set_pod("team", "lookalike", Some(pod("n0", "cpu=5", Some("a"))));
    rig.cluster("a", "default", "cpu=1", 8);
    assert_eq!(slots(&mut rig, "a"), 3);
    assert_eq!(rig.ledger.reports().unwrap()[0].used, resources(""));
}

#[test]
fn grants_follow_a_nodes_labels_and_its_cordon() {
    let mut rig = Rig::new(0, &["cpu=8"]);
    let container = json!({"name": "spark", "resources": {"requests": {"cpu": "1"}}});
    let spec = json!({"nodeSelector": {"pool": "spot"}, "containers": [container]});
    rig.cluster("a", "default", "", 8);
    rig.group("a").shape = Arc::new(PodRequirements::of(&serde_json::from_value(spec).unwrap()));
    assert_eq!(slots(&mut rig, "a"), 0);
    assert_eq!(rig.grant("a").limit, Some(Limit::NoNode { group: GroupName::Workers("default".into()) }));

    let spot = Node { labels: [("pool".to_owned(), "spot".to_owned())].into(), ..node("cpu=2").unwrap() };
    for (node, granted) in [(Some(spot.clone()), 2), (Some(Node { draining: true, ..spot }), 0), (None, 0)] {
        assert!(rig.ledger.set_node("spot", node));
        assert_eq!(slots(&mut rig, "a"), granted);
    }
}

#[test]
fn the_preferred_group_is_served_first() {
    let mut rig = Rig::new(0, &["cpu=5"]);
    rig.cluster("a", "default", "cpu=2", 4);
    rig.clusters.get_mut("a").unwrap().groups.push(group("small", "cpu=1", 4));
    rig.pass();
    assert_eq!(rig.grant("a").groups.iter().map(|group| group.slots).collect::<Vec<_>>(), [2, 1]);
}

#[test]
fn pending_pods_are_bounded_and_withdrawn_for_a_better_claim() {
    let mut rig = Rig::new(6, &[]);
    rig.queue("heavy", json!({"weight": 2}));
    rig.cluster("a", "default", "cpu=1", 100);
    rig.settle();
    assert_eq!((rig.pending(), rig.reason("a"), rig.ledger.pending()), (vec![6], Some("NoRoom"), 6));
    rig.cluster("b", "heavy", "cpu=1", 100);
    rig.settle();
    assert_eq!(rig.pending(), [2, 4]);
    rig.add_node("cpu=30");
    assert_eq!((rig.settle(), rig.pending()), (vec![10, 20], vec![2, 4]));
}

#[test]
fn absurd_requests_overflow_nothing_and_hold_up_nobody() {
    let mut rig = Rig::new(4, &["cpu=8 memory=8Gi"]);
    let unheard_of: String = (0..500).map(|index| format!("example.com/r{index}=1 ")).collect();
    rig.cluster("a", "default", "cpu=1 memory=7Ei", u32::MAX);
    rig.cluster("b", "default", &unheard_of, u32::MAX);
    rig.cluster("c", "default", "cpu=1 memory=1Gi", 8);
    assert_eq!((rig.settle(), rig.ledger.pending()), (vec![0, 0, 8], 4));
}

#[test]
fn forgetting_old_shapes_changes_no_grant() {
    let mut rig = Rig::new(0, &["cpu=8 memory=1Gi"]);
    rig.cluster("b", "default", "cpu=2", 2);
    for edit in 1..200 {
        rig.cluster("a", "default", &format!("cpu=1 memory={edit}"), 8);
        assert_eq!((slots(&mut rig, "a"), slots(&mut rig, "b")), (4, 2));
    }
}

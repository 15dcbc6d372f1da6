//! The tree: limits, namespaces, faults and reports.

use serde_json::json;
use tidepool_scaling::allocator::{Held, Hold, Ledger, QueueReport};

use crate::rig::{Rig, key, node, request, resources};

fn report(rig: &Rig, name: &str) -> QueueReport {
    rig.ledger.reports().unwrap().into_iter().find(|report| report.name == name).unwrap()
}

#[test]
fn a_parents_limit_binds_its_children_and_is_named() {
    let mut rig = Rig::new(32, &["cpu=100 memory=100Gi"]);
    rig.queue("company", json!({"limit": {"memory": "12Gi"}}));
    rig.queue("a", json!({"parent": "company", "weight": 2}));
    rig.queue("b", json!({"parent": "company"}));
    rig.cluster("a", "a", "cpu=1 memory=2Gi", 9);
    rig.cluster("b", "b", "cpu=1 memory=2Gi", 9);
    assert_eq!((rig.settle(), rig.pending()), (vec![4, 2], vec![0, 0]));
    let text = rig.grant("b").limit.as_ref().unwrap().to_string();
    assert!(text.starts_with("Queue \"company\" is at its limit of 12Gi memory"), "{text}");
    let company = report(&rig, "company");
    assert_eq!(company.used, resources("pods=6 cpu=6 memory=12Gi"));
    assert_eq!(company.wanted, resources("pods=18 cpu=18 memory=36Gi"));
    assert_eq!(company.share, 0.12);
}

#[test]
fn a_childs_guarantee_is_kept_within_its_parents() {
    let mut rig = Rig::new(0, &["cpu=12"]);
    rig.queue("company", json!({"guarantee": {"cpu": 10}}));
    rig.queue("a", json!({"parent": "company", "guarantee": {"cpu": 8}}));
    rig.queue("b", json!({"parent": "company"}));
    ["a", "b", "default"].into_iter().for_each(|name| rig.cluster(name, name, "cpu=1", 12));
    assert_eq!(rig.settle(), [8, 2, 2]);
}

#[test]
fn a_broken_queue_freezes_its_clusters_and_stops_nothing() {
    for (spec, reason, fault) in [
        (Some(json!({"parent": "gone"})), "QueueNotReady", Some("ParentMissing")),
        (Some(json!({"parent": "a"})), "QueueNotReady", Some("Cycle")),
        (Some(json!({"parent": "child"})), "QueueNotReady", Some("Cycle")),
        (Some(json!({"limit": {"cpu": "99Ei"}})), "QueueNotReady", Some("Invalid")),
        (Some(json!({"namespaces": ["other"]})), "QueueForbidden", None),
        (Some(json!({"parent": "closed", "namespaces": ["team"]})), "QueueForbidden", None),
        (None, "QueueMissing", None),
    ] {
        let mut rig = Rig::new(0, &["cpu=8"]);
        rig.queue("a", json!({}));
        rig.queue("child", json!({"parent": "a"}));
        rig.queue("closed", json!({"namespaces": ["other"]}));
        rig.cluster("a", "a", "cpu=1", 6);
        rig.settle();

        rig.ledger.set_queue("a", spec.clone().map(|spec| serde_json::from_value(spec).unwrap()));
        for wanted in [6, 8] {
            rig.group("a").wanted = wanted;
            assert_eq!((rig.settle(), rig.reason("a")), (vec![6], Some(reason)), "{spec:?}");
        }
        rig.group("a").workers.pop();
        rig.cluster("b", "default", "cpu=1", 8);
        assert_eq!((rig.settle(), rig.stops), (vec![6, 2], 0), "a lost worker is replaced: {spec:?}");
        if fault.is_some() {
            assert_eq!(report(&rig, "a").fault.map(|fault| fault.reason()), fault);
            assert_eq!(report(&rig, "child").fault.map(|fault| fault.reason()), fault);
        }

        rig.queue("a", json!({}));
        assert_eq!(rig.settle(), [4, 4]);
    }
}

#[test]
fn a_name_that_no_pod_can_request_is_a_fault_that_says_what_to_write() {
    for (name, hint) in [
        ("requests.cpu", Some("write cpu")),
        ("CPU", Some("write cpu")),
        ("cores", Some("write cpu, memory")),
        ("gpu", Some("such as nvidia.com/gpu")),
        ("requests.nvidia.com/gpu", Some("write nvidia.com/gpu")),
        ("count/pods", Some("write pods")),
        ("hugepages-2MB", Some("hugepages-<size>")),
        ("hugepages-2Mi", None),
        ("tidepool.dev/mempool-64Mi", None),
    ] {
        let mut rig = Rig::new(0, &["cpu=8"]);
        rig.queue("a", json!({"limit": {name: 4}}));
        rig.pass();
        let fault = report(&rig, "a").fault.map(|fault| fault.to_string());
        assert_eq!(
            fault.as_ref().map(|fault| hint.is_some_and(|hint| fault.contains(hint))),
            hint.map(|_| true),
            "{name}: {fault:?}"
        );
    }
}

#[test]
fn queues_nest_eight_deep() {
    let mut rig = Rig::new(0, &["cpu=8"]);
    rig.queue("q1", json!({}));
    (2..=9).for_each(|depth| rig.queue(&format!("q{depth}"), json!({"parent": format!("q{}", depth - 1)})));
    rig.cluster("a", "q8", "cpu=1", 1);
    rig.cluster("b", "q9", "cpu=1", 1);
    assert_eq!(rig.settle(), [1, 0]);
    assert_eq!(report(&rig, "q9").fault.unwrap().reason(), "TooDeep");
}

#[test]
fn guarantees_beyond_the_nodes_or_a_limit_are_reported_and_shared() {
    let mut rig = Rig::new(0, &["cpu=8"]);
    for name in ["a", "b"] {
        rig.queue(name, json!({"parent": "company", "guarantee": {"cpu": 6}}));
        rig.cluster(name, name, "cpu=1", 6);
    }
    rig.queue("company", json!({"guarantee": {"cpu": 6}}));
    assert_eq!(rig.settle(), [4, 4]);
    assert!(report(&rig, "a").overcommitted.unwrap().contains("add up to 12 cpu, more than the nodes have"));
    assert_eq!(report(&rig, "default").overcommitted, None);

    rig.add_node("cpu=4");
    assert_eq!((rig.settle(), report(&rig, "a").overcommitted), (vec![6, 6], None));
    rig.queue("company", json!({"limit": {"cpu": 10}}));
    assert_eq!(rig.settle(), [5, 5]);
    assert!(report(&rig, "a").overcommitted.unwrap().contains("within Queue \"company\""));
}

#[test]
fn a_slot_is_not_refilled_with_a_larger_pod_while_others_use_is_unknown() {
    let mut ledger = Ledger::new(0);
    ledger.set_node("n", node("cpu=100"));
    ledger.set_queue("q", Some(serde_json::from_value(json!({"limit": {"cpu": 4}})).unwrap()));
    ledger.expect([key("a"), key("unheard")]);
    let small =
        Held { pod: "old".into(), node: None, hold: Hold::Starting, requests: Some(resources("cpu=2")) };
    for (workers, slots) in [(vec![small], 1), (vec![], 0)] {
        let mut request = request("q", "cpu=4", 1);
        request.groups[0].workers = workers;
        ledger.request(&key("a"), request, Vec::new());
        ledger.pass();
        assert_eq!(ledger.collect(&key("a")).unwrap().0.groups[0].slots, slots);
    }
}

#[test]
fn slots_of_another_queue_wait_for_room_under_the_new_limit() {
    let mut rig = Rig::new(0, &["cpu=100"]);
    rig.queue("limited", json!({"limit": {"cpu": 4}}));
    rig.cluster("holder", "limited", "cpu=1", 4);
    rig.cluster("mover", "default", "cpu=1", 2);
    rig.pass();
    // Both may now be creating their pods.
    rig.ledger.collect(&key("holder"));
    rig.ledger.collect(&key("mover"));

    rig.clusters.get_mut("mover").unwrap().queue = "limited".into();
    rig.pass();
    assert_eq!((rig.grant("mover").groups[0].slots, rig.reason("mover")), (0, Some("QueueLimit")));
    assert_eq!(rig.settle(), [2, 2]);
}

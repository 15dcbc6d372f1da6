//! The real planner against a Kubernetes whose storage fails in one way at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tidepool_api::reason::Reason;
use tidepool_api::status::ClusterStatus;
use tidepool_client::pods::ContainerState;
use tidepool_scaling::allocator::{Grant, GroupGrant};
use tidepool_testkit::{merged, stored_cluster, typed};

use super::*;
use crate::cluster::action::Plan;
use crate::cluster::desired::Desired;
use crate::cluster::master::CLAIM;
use crate::cluster::observe::Observed;
use crate::cluster::planner::Planner;
use crate::runtime::cache::{Children, Dependents, NamedChild};
use crate::runtime::child::ChildView;
use crate::spark::Snapshot;
use crate::spark::master::Master;

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// Longer than all of the timeouts that can follow one another.
const A_LONG_TIME: u64 = 1200;

/// What stands in a master's way. Times are in seconds from the start.
#[derive(Clone, Debug, Default)]
struct Trouble {
    never_binds: bool,
    never_mounts: bool,
    /// The UID of a claim whose volume is on a node or in a zone that takes no pod.
    stranded: Option<String>,
    no_room_until: u64,
    no_image_until: u64,
    /// Every pod takes this long from its node to its start.
    start_seconds: u64,
}

struct World {
    desired: Desired,
    planner: Planner,
    status: ClusterStatus,
    children: Children,
    template: Option<Pod>,
    master: Option<PodView>,
    trouble: Trouble,
    has_application: bool,
    second: u64,
    writes: u32,
}

fn desired(master: Value, offer: Offer) -> Desired {
    let spec = json!({"image": "spark", "master": master, "workerGroups": [{"name": "g", "max": 0}]});
    let desired = Desired::new(&stored_cluster(spec), Arc::default()).unwrap();
    Desired { adaptation: Some(Default::default()), claim_offer: offer, ..desired }
}

impl World {
    fn new(offer: Offer, trouble: Trouble) -> Self {
        Self {
            desired: desired(json!({}), offer),
            planner: Planner::default(),
            status: ClusterStatus::default(),
            children: Children::default(),
            template: None,
            master: None,
            trouble,
            has_application: false,
            second: 0,
            writes: 0,
        }
    }

    /// With a master that has started on its claim.
    fn recoverable() -> Self {
        let mut world = Self::new(Offer::Granted, Trouble::default());
        world.settle();
        assert_eq!(world.why_unrecoverable(), None);
        world
    }

    fn now(&self) -> Timestamp {
        START + Duration::from_secs(self.second)
    }

    fn claim(&self) -> Option<&ChildView> {
        self.children.get(DEFAULT_CLAIM.kind, "etl-recovery-default")
    }

    fn claim_uid(&self) -> Option<String> {
        self.claim().map(|claim| claim.uid.clone())
    }

    fn is_up(&self) -> bool {
        self.master.as_ref().is_some_and(PodView::is_ready)
    }

    fn mounts_a_claim(&self) -> bool {
        self.master.as_ref().is_some_and(|pod| pod.recovers)
    }

    fn why_unrecoverable(&self) -> Option<&str> {
        let condition = self.status.condition("Recoverable").unwrap();
        (condition.status == "False").then_some(&condition.message)
    }

    /// Runs for a long time, and returns after how many seconds the last master was up. By then a new operator
    /// must find nothing to write.
    fn settle(&mut self) -> u64 {
        let (began, mut up_after) = (self.second, 0);
        for _ in 0..A_LONG_TIME {
            self.step();
            if !self.is_up() {
                up_after = self.second - began + 1;
            }
        }
        assert!(self.is_up(), "no master has started: {:?}", self.status.conditions);
        let writes = self.writes;
        self.planner = Planner::default();
        let offer = std::mem::take(&mut self.desired.claim_offer);
        self.step();
        self.desired.claim_offer = offer;
        (0..200).for_each(|_| self.step());
        assert_eq!(self.writes, writes, "it writes at rest");
        up_after
    }

    fn step(&mut self) {
        self.second += 1;
        let observed = self.observed();
        let now = self.now();
        let state = self.planner.state(&self.desired, &observed, now);
        let requested = self.planner.request(&state);
        let grant = Grant {
            groups: vec![GroupGrant::default(); requested.request.groups.len()],
            queue_has_room: true,
            ..Grant::default()
        };
        let plan = self.planner.plan(&state, &grant, now);
        let status = self.planner.report(&state, &requested, &grant, &self.status).status;
        self.writes += u32::from(status != self.status);
        self.status = status;
        self.apply(&plan);
        self.run_kubernetes();
    }

    fn observed(&self) -> Observed {
        let application = json!({
            "id": "app", "name": "", "user": "", "cores": 0, "memoryperexecutor": 1, "state": "RUNNING", "duration": 1,
        });
        let applications = Vec::from_iter(self.has_application.then_some(application));
        let reply =
            json!({"workers": [], "activeapps": applications, "activedrivers": [], "status": "ALIVE"});
        let master = Master::parse(reply.to_string().as_bytes()).unwrap();
        let snapshot = self.is_up().then(|| Snapshot::new(self.now(), master));
        let pods = self.master.iter().cloned().map(Arc::new).collect();
        Observed {
            was_asleep: false,
            clients: Default::default(),
            kubernetes: Dependents { pods, children: Arc::new(self.children.clone()) },
            spark: snapshot.ok_or(Reason::MasterDown.because("")),
            claims: Vec::new(),
            bookings: Vec::new(),
            gateway: None,
            cordons: BTreeMap::new(),
            lost: BTreeSet::new(),
            suspended_at: None,
        }
    }

    fn apply(&mut self, plan: &Plan) {
        let context = self.desired.build_context(&plan.image_and_auth, plan.master, plan.protected);
        for action in &plan.actions {
            match action {
                Action::Apply { child, .. } => {
                    let object = child.build(&context).unwrap().unwrap().object;
                    if *child == STATEFUL_SET {
                        self.template = Some(typed(object["spec"]["template"].clone()));
                    }
                    let name = child.name("etl");
                    let old = self.children.get(child.kind, &name).map(|old| old.uid.clone());
                    let uid = old.unwrap_or_else(|| format!("{child:?} {}", self.second));
                    let view = ChildView { uid, ..ChildView::from(&typed(object["metadata"].clone())) };
                    self.children.0.retain(|old| old.view.uid != view.uid);
                    self.children.0.push(NamedChild { kind: child.kind, name, view });
                }
                Action::Remove { uid, .. } => {
                    self.children.0.iter_mut().find(|it| it.view.uid == *uid).unwrap().view.deleting = true;
                }
                Action::Delete { .. } => self.master = None,
                _ => continue,
            }
            self.writes += 1;
        }
    }

    /// The controllers of claims and StatefulSets, the scheduler and the kubelet.
    fn run_kubernetes(&mut self) {
        let in_use =
            self.master.as_ref().filter(|pod| pod.node.is_some()).and_then(|pod| pod.recovery_claim.clone());
        self.children.0.retain(|child| !child.view.deleting || in_use.as_deref() == Some(&child.name));
        for child in &mut self.children.0 {
            child.view.is_bound = !self.trouble.never_binds;
        }
        let now = self.now();
        let Some(pod) = &mut self.master else {
            let owner = self.children.get(STATEFUL_SET.kind, "etl-master").map(|set| set.uid.clone());
            let uid = format!("pod {}", self.second);
            self.master =
                self.template.as_ref().map(|pod| PodView { uid, owner, created: now, ..pod.into() });
            return;
        };
        if let Some(accepted) = pod.accepted {
            let is_held_up = (pod.recovers && self.trouble.never_mounts)
                || self.second < self.trouble.no_image_until
                || elapsed(accepted, now).as_secs() < self.trouble.start_seconds;
            if !is_held_up {
                let started = *pod.started.get_or_insert(now);
                pod.container = ContainerState::Running { ready: elapsed(started, now).as_secs() >= 5 };
            }
            return;
        }
        let has_volume = pod.recovery_claim.as_deref().is_none_or(|name| {
            self.children.get(CLAIM.kind, name).is_some_and(|claim| {
                claim.is_bound && !claim.deleting && self.trouble.stranded.as_ref() != Some(&claim.uid)
            })
        });
        if has_volume && self.second >= self.trouble.no_room_until {
            pod.node = Some("node".into());
            pod.accepted = Some(now);
        }
    }
}

#[test]
fn the_first_master_has_the_claim_wherever_it_is_granted_and_waits_for_none_elsewhere() {
    let unanswered = Offer::Unanswered { error: "webhook is down".into(), questions: 4 };
    for (offer, why) in [
        (Offer::Granted, None),
        (Offer::NoDefaultClass, Some("no default StorageClass")),
        (Offer::Refused("exceeded quota".into()), Some("exceeded quota")),
        (unanswered, Some("webhook is down")),
    ] {
        let mut world = World::new(offer.clone(), Trouble::default());
        assert_eq!(world.settle(), 8 + u64::from(why.is_none()), "{offer:?}");
        assert_eq!(world.mounts_a_claim(), why.is_none(), "{offer:?}");
        assert_eq!(world.claim().is_some(), why.is_none(), "{offer:?}");
        assert!(why.is_none_or(|why| world.why_unrecoverable().unwrap().contains(why)), "{offer:?}");
    }
}

#[test]
fn a_claim_that_keeps_the_master_from_starting_is_given_up_in_bounded_time() {
    for (trouble, seconds, why) in [
        (Trouble { never_binds: true, ..Trouble::default() }, 60..80, "got no volume within 1 min"),
        (Trouble { never_mounts: true, ..Trouble::default() }, 180..200, "did not start within 3 min"),
        // A master that is slow either way gets one more try, and no third.
        (Trouble { never_mounts: true, start_seconds: 20, ..Trouble::default() }, 400..440, "did not start"),
    ] {
        let mut world = World::new(Offer::Granted, trouble.clone());
        let up_after = world.settle();
        assert!(seconds.contains(&up_after), "{up_after} s for {trouble:?}");
        assert!(!world.mounts_a_claim() && world.claim().is_none(), "{trouble:?}");
        assert!(world.why_unrecoverable().unwrap().contains(why), "{:?}", world.why_unrecoverable());
    }
}

#[test]
fn a_master_that_was_slow_for_another_reason_still_gets_the_claim() {
    for trouble in [
        Trouble { no_room_until: 300, ..Trouble::default() },
        Trouble { no_image_until: 300, ..Trouble::default() },
    ] {
        let mut world = World::new(Offer::Granted, trouble.clone());
        assert!(world.settle() < 320, "{trouble:?}");
        assert_eq!(world.why_unrecoverable(), None, "{trouble:?}");
    }
}

#[test]
fn a_volume_that_is_out_of_reach_is_replaced_but_applications_get_longer() {
    for (has_application, seconds) in [(false, 60..80), (true, 480..500)] {
        let mut world = World::recoverable();
        world.has_application = has_application;
        world.step();
        world.trouble.stranded = world.claim_uid();
        world.master = None;
        let up_after = world.settle();
        assert!(seconds.contains(&up_after), "{up_after} s");
        assert_ne!(world.claim_uid(), world.trouble.stranded);
        assert_eq!(world.why_unrecoverable(), None);
    }
}

#[test]
fn the_state_of_applications_outlasts_the_detaching_of_its_volume() {
    let mut world = World::recoverable();
    let claim = world.claim_uid();
    world.has_application = true;
    world.step();
    world.master = None;
    world.trouble.start_seconds = 400;
    world.settle();
    assert_eq!(world.claim_uid(), claim);
}

#[test]
fn storage_that_breaks_for_good_costs_one_new_claim_and_then_none() {
    let mut world = World::recoverable();
    world.trouble.never_mounts = true;
    world.master = None;
    assert!(world.settle() < 400);
    assert!(!world.mounts_a_claim() && world.claim().is_none());
}

#[test]
fn a_restart_tries_a_claim_that_was_given_up_again() {
    let mut world = World::new(Offer::Granted, Trouble { never_binds: true, ..Trouble::default() });
    world.settle();
    world.trouble = Trouble::default();
    world.settle();
    assert!(!world.mounts_a_claim());
    world.desired.cluster.master.revision = "restarted".into();
    world.settle();
    assert_eq!(world.why_unrecoverable(), None);
}

#[test]
fn a_running_master_is_not_replaced_for_the_claim_and_the_next_one_has_it() {
    let mut world = World::new(Offer::NoDefaultClass, Trouble::default());
    world.settle();
    world.desired.claim_offer = Offer::Granted;
    assert_eq!(world.settle(), 0);
    assert!(world.why_unrecoverable().unwrap().contains("the next one gets it"));
    world.master = None;
    world.settle();
    assert_eq!(world.why_unrecoverable(), None);
}

#[test]
fn a_claim_that_the_user_asked_for_is_never_given_up() {
    let mut world = World::new(Offer::NotAsked, Trouble { never_binds: true, ..Trouble::default() });
    world.desired = desired(json!({"storage": {"size": "1Gi"}}), Offer::NotAsked);
    (0..A_LONG_TIME).for_each(|_| world.step());
    assert_eq!(world.master.unwrap().recovery_claim.as_deref(), Some("etl-recovery"));
    assert!(world.children.get(CLAIM.kind, "etl-recovery").is_some());
}

#[test]
fn the_claim_goes_with_its_master_once_the_spec_declines_it_or_has_storage() {
    for (master, recovers) in
        [(json!({"defaultStorage": false}), false), (json!({"storage": {"size": "1Gi"}}), true)]
    {
        let mut world = World::recoverable();
        world.has_application = true;
        world.desired = desired(master, Offer::NotAsked);
        world.desired.cluster.generation += 1;
        assert_eq!(world.settle(), 0);
        assert!(world.claim().is_some_and(|claim| !claim.deleting));
        world.has_application = false;
        world.settle();
        assert!(world.claim().is_none());
        assert_eq!(world.why_unrecoverable().is_none(), recovers);
    }
}

#[test]
fn the_record_opens_as_it_was_first_stored() {
    let stored = json!({"stage": {"GivenUp": {"fault": "Unbound", "spec": 7}}, "isLastTry": true});
    let record: Record = typed(merged(stored, json!({"somethingLater": 1})));
    assert_eq!(
        record,
        Record { stage: Stage::GivenUp { fault: Fault::Unbound, spec: 7 }, is_last_try: true }
    );
    assert_eq!(typed::<Record>(json!({"stage": "Proven", "isLastTry": false})), Record::PROVEN);
}

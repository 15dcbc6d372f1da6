//! Properties of the planner, from any state that a cluster's workers can be found in.
//!
//! Faults and races over time are the business of `simulation/`.

mod drivers;
mod keys;
mod logs;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};
use tidepool_api::reason::{Cause, Reason, WorkerState};
use tidepool_api::status::ClusterStatus;
use tidepool_client::pods::{ContainerState, Fault, Intent, PodView};
use tidepool_scaling::allocator::{Grant, GroupGrant, GroupRequest};
use tidepool_testkit::{stored_cluster, typed};

use crate::cluster::action::{Action, NewWorker};
use crate::cluster::desired::{BuildContext, Desired};
use crate::cluster::observe::Observed;
use crate::cluster::planner::Planner;
use crate::cluster::workers::{self, LATE_START_HOLD};
use crate::runtime::cache::{Children, Dependents, NamedChild};
use crate::runtime::child::{ChildView, Kind};
use crate::spark::master::Master;
use crate::spark::{Snapshot, worker};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Found {
    Unbound,
    Ended,
    Unlisted { busy: bool },
    Listed { busy: bool, fenced: bool },
}

#[derive(Clone, Copy, Debug)]
struct Start {
    found: Found,
    outdated: bool,
    intent: bool,
}

fn start() -> impl Strategy<Value = Start> {
    let found = prop_oneof![
        1 => Just(Found::Unbound),
        1 => Just(Found::Ended),
        1 => any::<bool>().prop_map(|busy| Found::Unlisted { busy }),
        6 => any::<(bool, bool)>().prop_map(|(busy, fenced)| Found::Listed { busy, fenced }),
    ];
    (found, any::<(bool, bool)>()).prop_map(|(found, (outdated, intent))| Start { found, outdated, intent })
}

const IDLE: Found = Found::Listed { busy: false, fenced: false };

/// Kubernetes and Spark reduced to a list, in which every write takes effect at once.
struct World {
    desired: Desired,
    workers: Vec<(PodView, Found)>,
    children: Children,
    status: ClusterStatus,
    planner: Planner,
    now: Timestamp,
    made: u32,
    /// As the master lists them.
    drivers: Value,
    master: PodView,
    /// The nodes that are.
    lost: BTreeSet<String>,
}

impl World {
    fn new(min: u32, max: u32, starts: &[Start]) -> Self {
        Self::with_groups(json!([{"name": "g", "min": min, "max": max}]), starts)
    }

    /// Every pod is of the first group.
    fn with_groups(groups: Value, starts: &[Start]) -> Self {
        let spec = json!({"image": "spark", "autoscaler": {"window": "5s"}, "workerGroups": groups});
        let desired = Desired::new(&stored_cluster(spec), Arc::default()).unwrap();
        let desired = Desired { adaptation: Some(Default::default()), ..desired };
        let (children, status, planner) = Default::default();
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let master = PodView {
            name: "etl-master-0".into(),
            owner: Some(Kind::StatefulSet.to_string()),
            container: ContainerState::Running { ready: true },
            revision: desired.cluster.master.revision.clone(),
            image_and_auth: Some(desired.cluster.image_and_auth.clone()),
            ..PodView::from(&Default::default())
        };
        let mut world = Self {
            master,
            lost: BTreeSet::new(),
            desired,
            workers: Vec::new(),
            children,
            status,
            planner,
            now,
            made: 0,
            drivers: json!([]),
        };
        for (index, start) in starts.iter().enumerate() {
            let mut pod = world.pod(&format!("old-{index:02}"), None);
            pod.state = Some(WorkerState::Idle);
            pod.intent = start.intent.then(|| Intent::new(Cause::Surplus, now));
            match start.found {
                Found::Unbound => (pod.node, pod.ip, pod.container) = (None, None, ContainerState::Waiting),
                Found::Ended => {
                    pod.container = ContainerState::Ended(Fault::new(Some("Evicted"), "Evicted".into()))
                }
                _ => {}
            }
            if start.outdated {
                pod.revision = "earlier".into();
            }
            world.workers.push((pod, start.found));
        }
        world
    }

    fn build_context(&self) -> BuildContext<'_> {
        BuildContext::of_spec(&self.desired.cluster, &self.desired.config)
    }

    fn pod(&mut self, name: &str, replaces: Option<&str>) -> PodView {
        self.made += 1;
        let built = workers::pod(&self.build_context(), &self.desired.cluster.groups[0], name, replaces);
        PodView {
            uid: format!("pod-{}", self.made),
            created: self.now,
            node: Some("node".into()),
            ip: Some(IpAddr::from(self.made.to_be_bytes())),
            container: ContainerState::Running { ready: true },
            ..PodView::from(&built.unwrap())
        }
    }

    fn observed(&self, age: Option<Duration>) -> Observed {
        let (mut entries, mut pages) = (Vec::new(), BTreeMap::new());
        for (pod, found) in &self.workers {
            let Found::Listed { busy, fenced } = *found else { continue };
            let (cores_used, state) =
                (if busy { 4 } else { 0 }, if fenced { "DECOMMISSIONED" } else { "ALIVE" });
            entries.push(json!({
                "id": pod.uid, "host": pod.ip, "state": state,
                "cores": 4, "coresused": cores_used, "memory": 8192, "memoryused": 0,
            }));
            pages.insert(
                pod.ip.unwrap(),
                worker::Page { id: pod.uid.clone(), cores_used, executors: vec![], finished: vec![] },
            );
        }
        let reply =
            json!({"workers": entries, "activeapps": [], "activedrivers": self.drivers, "status": "ALIVE"});
        let master = Master::parse(reply.to_string().as_bytes()).unwrap();
        let snapshot = age.map(|age| Snapshot { workers: pages, ..Snapshot::new(self.now - age, master) });
        let mut pods: Vec<_> = self
            .workers
            .iter()
            .map(|(pod, _)| pod.clone())
            .chain([self.master.clone()])
            .map(Arc::new)
            .collect();
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        let snapshot = snapshot.ok_or(Reason::MasterSlow.because(""));
        let kubernetes = Dependents { pods, children: Arc::new(self.children.clone()) };
        Observed {
            was_asleep: false,
            gateway: None,
            kubernetes,
            spark: snapshot,
            claims: Vec::new(),
            bookings: Vec::new(),
            cordons: BTreeMap::new(),
            lost: self.lost.clone(),
            clients: Default::default(),
            suspended_at: None,
        }
    }

    /// One round, on a snapshot of that age or on none. Returns its actions, and whether the status changed.
    fn round(&mut self, age: Option<Duration>) -> (Vec<Action>, bool) {
        self.now += Duration::from_secs(1);
        let observed = self.observed(age);
        let state = self.planner.state(&self.desired, &observed, self.now);
        let requested = self.planner.request(&state);
        let all = |group: &GroupRequest| GroupGrant { slots: group.wanted, ..GroupGrant::default() };
        let grant = Grant {
            groups: requested.request.groups.iter().map(all).collect(),
            queue_has_room: true,
            ..Grant::default()
        };
        let plan = self.planner.plan(&state, &grant, self.now);
        let status = self.planner.report(&state, &requested, &grant, &self.status).status;
        let changed = std::mem::replace(&mut self.status, status) != self.status;
        plan.actions.iter().for_each(|action| self.apply(action, plan.protected));
        (plan.actions, changed)
    }

    fn apply(&mut self, action: &Action, protected: u32) {
        let at = |uid: &str| self.workers.iter().position(|(pod, _)| pod.uid == uid).unwrap();
        match action {
            Action::Apply { child, .. } => {
                let metadata =
                    child.build(&BuildContext { protected, ..self.build_context() }).unwrap().unwrap().object
                        ["metadata"]
                        .take();
                let view = ChildView { uid: child.kind.to_string(), ..ChildView::from(&typed(metadata)) };
                let name = child.name("etl");
                self.children.0.retain(|old| (old.kind, &old.name) != (child.kind, &name));
                self.children.0.push(NamedChild { kind: child.kind, name, view });
            }
            Action::SyncLabels { pod, labels, .. } => {
                let mut pods = self.workers.iter_mut().map(|(pod, _)| pod).chain([&mut self.master]);
                pods.find(|it| it.uid == pod.uid).unwrap().passed = labels.clone().into_iter().collect();
            }
            Action::SetQueue { pod } => {
                let at = at(&pod.uid);
                self.workers[at].0.queue = Some(self.desired.cluster.queue.as_str().into());
            }
            Action::Create(NewWorker { name, replaces, .. }) => {
                let pod = self.pod(name, replaces.as_deref());
                self.workers.push((pod, IDLE));
            }
            Action::SetState { pod, state, protected, evictable } => {
                let at = at(&pod.uid);
                self.workers[at].0.evictable = evictable.or(self.workers[at].0.evictable);
                (self.workers[at].0.state, self.workers[at].0.protected) = (Some(*state), *protected);
            }
            Action::SetIntent { pod, intent } => {
                let at = at(&pod.uid);
                self.workers[at].0.intent = *intent;
            }
            Action::Fence { pod, intent, .. } => {
                let at = at(&pod.uid);
                assert_eq!(self.workers[at].1, IDLE, "fenced {}", pod.name);
                self.workers[at].0.intent = Some(*intent);
                self.workers[at].1 = Found::Listed { busy: false, fenced: true };
            }
            Action::ForceDelete { .. } | Action::WriteSecrets => {}
            Action::SaveProven(shapes) => self.desired.annotation = Some(shapes.clone()),
            Action::Delete { pod, .. } => {
                let (_, found) = self.workers.remove(at(&pod.uid));
                let safe = [Found::Unbound, Found::Ended, Found::Listed { busy: false, fenced: true }];
                assert!(safe.contains(&found), "deleted {} while {found:?}", pod.name);
            }
            Action::Remove { .. }
            | Action::RemoveFinalizer
            | Action::CreateServer(_)
            | Action::InstallPackages(_)
            | Action::Sweep(_)
            | Action::DeleteServer { .. } => {
                panic!("nothing asked for {action:?}")
            }
        }
    }

    fn settle(&mut self) {
        (0..60).for_each(|_| drop(self.round(Some(Duration::ZERO))));
    }

    fn running(&self) -> usize {
        self.workers.iter().filter(|(_, found)| !matches!(found, Found::Unbound | Found::Ended)).count()
    }
}

fn worlds() -> impl Strategy<Value = (u32, u32, Vec<Start>)> {
    (0..4u32, 0..8u32, prop::collection::vec(start(), 0..12))
        .prop_map(|(min, more, starts)| (min, min + more, starts))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    /// `World::apply` also refuses any fence of a busy worker, and any delete without a fence.
    #[test]
    fn a_busy_worker_is_never_deleted((min, max, starts) in worlds(), restarts in prop::collection::vec(any::<bool>(), 40)) {
        let busy = |world: &World| {
            world.workers.iter().filter(|(_, f)| matches!(f, Found::Listed { busy: true, .. } | Found::Unlisted { .. })).count()
        };
        let mut world = World::new(min, max, &starts);
        let before = busy(&world);
        for restart in restarts {
            if restart {
                world.planner = Planner::default();
            }
            world.round(Some(Duration::ZERO));
        }
        world.settle();
        prop_assert_eq!(busy(&world), before);
    }

    #[test]
    fn unknown_is_not_idle((min, max, starts) in worlds(), stale in any::<bool>()) {
        let mut world = World::new(min, max, &starts);
        let before = world.running();
        for _ in 0..30 {
            let (actions, _) = world.round(stale.then_some(Duration::from_secs(6)));
            let fenced = actions.iter().any(|action| matches!(action, Action::Fence { .. }));
            prop_assert!(!fenced && world.running() >= before, "{actions:?}");
        }
    }

    #[test]
    fn once_the_work_ends_it_converges_on_min((min, max, starts) in worlds()) {
        let mut world = World::new(min, max, &starts);
        world.settle();
        for (pod, found) in &mut world.workers {
            (pod.node, pod.container) = (Some("node".into()), ContainerState::Running { ready: true });
            pod.ip.get_or_insert(IpAddr::from([10, 0, 0, pod.name[4..].parse().unwrap_or(0)]));
            *found = Found::Listed { busy: false, fenced: matches!(found, Found::Listed { fenced: true, .. }) };
        }
        world.settle();
        prop_assert_eq!(world.workers.len(), min as usize);
        let current = &world.desired.cluster.groups[0].revision;
        prop_assert!(world.workers.iter().all(|(pod, found)| *found == IDLE && pod.revision == *current && !pod.protected));
    }

    #[test]
    fn it_plans_nothing_the_second_time_even_after_a_restart((min, max, starts) in worlds()) {
        let mut world = World::new(min, max, &starts);
        world.settle();
        prop_assert_eq!(world.round(Some(Duration::ZERO)), (vec![], false));
        world.planner = Planner::default();
        prop_assert_eq!(world.round(Some(Duration::ZERO)).0, vec![]);
    }
}

#[test]
fn a_worker_that_loses_the_race_with_a_second_fence_gets_a_second_replacement() {
    let lost_race = Found::Listed { busy: true, fenced: true };
    let mut world = World::new(0, 0, &[Start { found: IDLE, outdated: false, intent: false }]);
    for fence in ["pod-1", "pod-1/1"] {
        // To begin with, and again after a master has restarted and forgotten the fence.
        world.workers[0].1 = IDLE;
        world.round(Some(Duration::ZERO));
        assert_eq!(world.workers[0].1, Found::Listed { busy: false, fenced: true });
        world.workers[0].1 = lost_race;
        world.round(Some(Duration::ZERO));
        let (replacement, found) = world.workers.last_mut().unwrap();
        assert_eq!(replacement.replaces.as_deref(), Some(fence));
        *found = Found::Listed { busy: true, fenced: false };
        world.settle();
    }
    assert_eq!(world.workers.len(), 3);
}

#[test]
fn a_slow_pod_is_withdrawn_only_once_it_would_hold_back_if_it_started() {
    let mut world = World::new(1, 1, &[Start { found: Found::Unbound, outdated: false, intent: false }]);
    let start_by = world.now + world.desired.cluster.groups[0].start_timeout;
    let slow = &mut world.workers[0].0;
    (slow.node, slow.state, slow.start_by) =
        (Some("node".into()), Some(WorkerState::Starting), Some(start_by));
    let is_there = |world: &World| world.workers.iter().any(|(pod, _)| pod.uid == "pod-1");
    while world.now < start_by + LATE_START_HOLD {
        world.round(Some(Duration::ZERO));
    }
    assert!(is_there(&world));
    world.round(Some(Duration::ZERO));
    assert!(!is_there(&world));
}

#[test]
fn the_only_group_that_fits_what_waits_backs_off_briefly_even_if_it_is_not_the_last() {
    for (cores, is_tried_again) in [(8, true), (2, false)] {
        let groups = json!([{"name": "large", "min": 1, "max": 1, "cores": 8}, {"name": "small", "max": 1, "cores": 2}]);
        let mut world =
            World::with_groups(groups, &[Start { found: Found::Unbound, outdated: false, intent: false }]);
        world.drivers =
            json!([{"id": "d", "state": "SUBMITTED", "cores": cores, "memory": 512, "worker": "None"}]);
        world.now += world.desired.cluster.groups[0].start_timeout;
        let actions: Vec<_> = (0..60).flat_map(|_| world.round(Some(Duration::ZERO)).0).collect();
        assert!(
            actions.iter().any(|action| matches!(action, Action::Delete { cause: Cause::StartTimeout, .. }))
        );
        let is_large = |action: &Action| matches!(action, Action::Create(NewWorker { revision, .. }) if revision.index() == 0);
        assert_eq!(actions.iter().any(is_large), is_tried_again, "for a driver of {cores} cores");
    }
}

fn abandons(world: &mut World, age: Option<Duration>, rounds: usize) -> bool {
    (0..rounds).flat_map(|_| world.round(age).0).any(|action| matches!(action, Action::ForceDelete { .. }))
}

#[test]
fn a_worker_on_a_lost_node_goes_only_once_the_master_is_seen_to_have_dropped_it() {
    for (found, age, goes) in [
        (Found::Listed { busy: true, fenced: false }, Some(Duration::ZERO), false),
        (Found::Unlisted { busy: true }, None, false),
        (Found::Unlisted { busy: true }, Some(Duration::ZERO), true),
    ] {
        let mut world = World::new(1, 1, &[Start { found, outdated: false, intent: false }]);
        world.lost.insert("node".into());
        world.now += Duration::from_secs(60);
        assert_eq!(abandons(&mut world, age, 30), goes, "{found:?} {age:?}");
    }
}

#[test]
fn a_silent_master_on_a_lost_node_is_replaced_unless_it_could_share_its_volume() {
    for (recovers, locks_recovery, goes) in [(false, false, true), (true, true, true), (true, false, false)] {
        let mut world = World::new(0, 0, &[]);
        world.master = PodView { node: Some("node".into()), recovers, locks_recovery, ..world.master };
        world.lost.insert("node".into());
        world.now += Duration::from_secs(60);
        assert!(!abandons(&mut world, Some(Duration::ZERO), 30), "it still answers");
        assert!(!abandons(&mut world, None, 5), "it has only just fallen silent");
        assert_eq!(world.status.condition("Ready").unwrap().reason, "NodeLost");
        assert_eq!(abandons(&mut world, None, 30), goes);
    }
}

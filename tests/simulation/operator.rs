//! The operator's rounds, cut into steps between which anything may happen.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use strum::IntoEnumIterator;
use tidepool::allocator::{ClusterKey, Grant, Ledger, Request};
use tidepool::api::cluster::Cluster;
use tidepool::api::reason::{Cause, Explanation};
use tidepool::api::status::ClusterStatus;
use tidepool::controller::decide::{self, Action, Blueprint, Memory, Plan, Seen};
use tidepool::controller::run::store::Store;
use tidepool::resources::Child;
use tidepool::spark::Snapshot;
use tidepool::watch::Change;

use crate::kube::{NAMESPACE, key};
use crate::world::{Mutation, World};

/// All that a crash loses.
#[derive(Default)]
pub struct Operator {
    /// Until when it is down, or frozen.
    pub away_until: u64,
    pub store: Store,
    ledger: Ledger,
    pass_due: bool,
    tasks: Vec<Task>,
}

#[derive(Default)]
struct Task {
    uid: Option<String>,
    blueprint: Option<Arc<Blueprint>>,
    memory: Memory,
    due: u64,
    steps: VecDeque<Step>,
    round: Option<Arc<Round>>,
    /// Whether the allocator knows what this cluster holds.
    has_asked: bool,
}

/// What the writes of one round are made with.
pub struct Round {
    pub blueprint: Arc<Blueprint>,
    pub plan: Plan,
    pub master: Option<IpAddr>,
}

enum Step {
    ReadPages(Result<Snapshot, Explanation>, Option<IpAddr>, ClusterStatus),
    Decide(Result<Snapshot, Explanation>, Option<IpAddr>, ClusterStatus),
    Write(Action),
    Fence(IpAddr),
    Report(ClusterStatus),
}

impl Operator {
    pub fn has_asked(&self, c: usize) -> bool {
        self.tasks.get(c).is_some_and(|task| task.has_asked)
    }
}

impl World {
    pub fn crash_operator(&mut self) {
        self.note("operator crashes", String::new);
        self.operator = Operator { away_until: self.within(0, 5000), ..Operator::default() };
    }

    pub fn run_operator(&mut self) {
        if self.now < self.operator.away_until {
            return;
        }
        if self.operator.tasks.is_empty() {
            self.start_operator();
        }
        let first = self.rng.usize(..self.sparks.len());
        for c in (first..self.sparks.len()).chain(0..first) {
            while self.now >= self.operator.away_until
                && self.operator.tasks.get(c).is_some_and(|task| task.due <= self.now)
            {
                self.follow_watches();
                self.step(c);
            }
        }
    }

    fn start_operator(&mut self) {
        self.kube.relist();
        self.kube.stalls().into_iter().for_each(|until| *until = 0);
        self.operator.ledger = Ledger::new(self.temper.max_pending);
        for (name, queue) in &self.kube.queues {
            self.operator.ledger.set_queue(name, Some(queue.clone()));
        }
        self.follow_watches();
        self.operator.ledger.expect(self.operator.store.adopt().into_iter().map(|(key, _)| key));
        self.operator.tasks = self.sparks.iter().map(|_| Task::default()).collect();
    }

    fn follow_watches(&mut self) {
        let (Operator { store, ledger, pass_due, .. }, watches) =
            (&mut self.operator, &mut self.kube.watches);
        watches.clusters.deliver(self.now).for_each(|change| store.follow_clusters(None, change));
        watches.pods.deliver(self.now).for_each(|change| store.follow_pods(None, change));
        for change in watches.children.deliver(self.now) {
            store.follow_children(None, &Child::iter().collect::<Vec<_>>(), change);
        }
        for (name, node) in watches.nodes.deliver(self.now).flatten() {
            *pass_due |= ledger.set_node(&name, Some(node));
        }
        for change in watches.room.deliver(self.now) {
            match change {
                Change::Put((name, pod)) | Change::Deleted((name, pod)) => {
                    *pass_due |= ledger.set_pod(NAMESPACE, &name, pod)
                }
                Change::Listed(pods) => {
                    let bound =
                        pods.into_iter().filter_map(|(name, pod)| Some((NAMESPACE.to_owned(), name, pod?)));
                    *pass_due |= ledger.set_all_pods(bound);
                }
            }
        }
    }

    fn step(&mut self, c: usize) {
        let step = self.operator.tasks[c].steps.pop_front();
        let is_write = matches!(step, Some(Step::Write(_) | Step::Fence(_) | Step::Report(_)));
        match step {
            None => self.begin_round(c),
            Some(Step::ReadPages(reading, master, status)) => {
                let reading = reading.map(|reading| self.read_pages(c, master, reading));
                self.operator.tasks[c].steps.push_back(Step::Decide(reading, master, status));
            }
            Some(Step::Decide(reading, master, status)) => self.decide(c, reading, master, &status),
            Some(Step::Write(action)) => self.write(c, action),
            Some(Step::Fence(host)) => {
                let round = self.operator.tasks[c].round.clone().expect("a round is under way");
                self.send_fence(&round, host);
            }
            Some(Step::Report(status)) => self.write_status(c, self.operator.tasks[c].uid.clone(), status),
        }
        let next = self.operator.tasks[c].steps.front();
        let (is_last, deletes) = (next.is_none(), matches!(next, Some(Step::Write(Action::Delete { .. }))));
        self.operator.tasks[c].due = match is_last {
            // Events bring rounds forward, so there is no telling when the next one is.
            true if is_write => self.within(1, 600),
            true => self.within(500, 1000),
            false if self.temper.is_calm || self.chance(0.7) => self.now,
            false => self.within(1, 400),
        };
        self.strike_between_steps(c, is_write, deletes);
    }

    fn begin_round(&mut self, c: usize) {
        let Operator { store, ledger, pass_due, tasks, .. } = &mut self.operator;
        store.adopt();
        let (task, key) = (&mut tasks[c], key(c));
        let object = store.begin(&key);
        let cluster: Option<&Cluster> = object.as_ref().and_then(|object| object.0.as_ref().ok());
        if task.uid.as_ref() != cluster.and_then(|cluster| cluster.metadata.uid.as_ref()) {
            *task = Task { uid: cluster.and_then(|cluster| cluster.metadata.uid.clone()), ..Task::default() };
        }
        let Some(cluster) = cluster else { return *pass_due |= ledger.withdraw(&key) };
        let (generation, previous) =
            (cluster.metadata.generation.unwrap_or_default(), cluster.status.clone().unwrap_or_default());
        if task.blueprint.as_ref().is_none_or(|blueprint| blueprint.cluster.generation != generation) {
            match Blueprint::new(cluster, Arc::default()) {
                Ok(blueprint) => task.blueprint = Some(Arc::new(blueprint)),
                Err(invalid) => {
                    task.memory = Memory::default();
                    match &task.blueprint {
                        Some(last) => {
                            drop(ask(ledger, pass_due, &key, decide::frozen(last, &store.view(&key).0)))
                        }
                        None => *pass_due |= ledger.withdraw(&key),
                    }
                    let status = decide::invalid_status(&invalid, generation, &previous, self.time());
                    return self.operator.tasks[c]
                        .steps
                        .extend((status != previous).then_some(Step::Report(status)));
                }
            }
        }
        let (pods, children) = store.view(&key);
        let master =
            decide::master_pod(&task.blueprint.as_ref().expect("just built").cluster, &pods, &children);
        let master = master.filter(|pod| pod.is_running() && !pod.deleting).and_then(|pod| pod.ip);
        let reading = self.read_master(master);
        self.operator.tasks[c].steps.push_back(Step::ReadPages(reading, master, previous));
    }

    fn decide(
        &mut self,
        c: usize,
        mut reading: Result<Snapshot, Explanation>,
        master: Option<IpAddr>,
        previous: &ClusterStatus,
    ) {
        let (now, key) = (self.time(), key(c));
        if let (Ok(reading), Some(Mutation::TrustOldReadings)) = (&mut reading, self.mutation) {
            reading.at = now;
        }
        let Operator { store, ledger, pass_due, tasks, .. } = &mut self.operator;
        let task = &mut tasks[c];
        let blueprint = task.blueprint.clone().expect("the round began with one");
        let (pods, children) = store.view(&key);
        let draining_nodes =
            pods.iter().filter_map(|pod| pod.node.clone()).filter(|node| ledger.is_draining(node)).collect();
        let is_current = previous.observed_generation == blueprint.cluster.generation;
        let suspended_at = previous.suspended_at.as_ref().filter(|_| is_current).map(|time| time.0);
        let seen = Seen { pods, children, draining_nodes, reading, suspended_at };

        let survey = decide::survey(&blueprint, &seen, &mut task.memory, now);
        let want = decide::want(&survey, &mut task.memory);
        let grant = ask(ledger, pass_due, &key, want.request.clone());
        let plan = decide::plan(&survey, &grant, &mut task.memory, now);
        let status = decide::status(&survey, &want, &grant, &task.memory, previous);

        let mut actions = plan.actions.clone();
        self.rng.shuffle(&mut actions);
        task.steps.extend(actions.into_iter().map(Step::Write));
        task.steps.extend((status != *previous).then_some(Step::Report(status)));
        task.round = Some(Arc::new(Round { blueprint: blueprint.clone(), plan, master }));
        task.has_asked = true;
        self.permit_reclaims(&grant);
    }

    fn write(&mut self, c: usize, action: Action) {
        let round = self.operator.tasks[c].round.clone().expect("a round is under way");
        let (outcome, now) = (self.carry_out(c, &round, &action), self.time());
        let task = &mut self.operator.tasks[c];
        task.memory.learn(&action, &outcome, now);
        if let (Action::Fence { pod, host, intent }, decide::Outcome::Done) = (&action, &outcome) {
            if self.mutation == Some(Mutation::DeleteWithoutSecondLook) {
                let delete = Action::Delete { pod: pod.clone(), resource_version: None, cause: intent.cause };
                // A drain fences busy workers on purpose, and deleting those would be too easy to catch.
                let is_drain = matches!(intent.cause, Cause::Drain | Cause::Reclaim);
                if !is_drain {
                    task.steps.push_front(Step::Write(delete));
                }
            }
            task.steps.push_front(Step::Fence(*host));
        }
        self.note("write", || format!("c{c} {action:?}: {outcome:?}"));
    }
}

/// Passes run only when the ledger says that one is due, so a change that it overlooks is never served.
fn ask(ledger: &mut Ledger, pass_due: &mut bool, key: &ClusterKey, request: Request) -> Grant {
    if ledger.request(key, request) | *pass_due {
        ledger.pass();
    }
    let (grant, is_due) = ledger.collect(key).expect("a pass has served the request");
    *pass_due = is_due;
    grant
}

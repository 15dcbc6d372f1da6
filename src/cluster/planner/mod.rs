//! The decisions of a round: no client, no clock and no await.
//!
//! What a round leaves for the next belongs to one feature each, and may be lost after any write. Losing it
//! makes the operator wait longer, or try something again; what must survive is on the objects.

mod report;

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidepool_api::reason::Explanation;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::Role;
use tidepool_scaling::allocator::{Grant, Request};

pub use self::report::{Obstacles, Report};
use super::action::{Action, Outcomes, Plan, PodWrites};
use super::connect::{self, Connect};
use super::converge::Children;
use super::demand::{Demand, Progress, Requested};
use super::desired::Desired;
use super::drivers::{self, Drivers};
use super::facts::Facts;
use super::history::{self, CensusTaker, HistoryServer};
use super::master::sleep::Sleep;
use super::observe::Observed;
use super::packages::Packages;
use super::rollouts::Rollouts;
use super::shuffle::Sweeper;
use super::state::ClusterState;
use super::warehouse::Metastore;
use super::workers::{self, Starts, WorkerTracker};
use super::{access, gateway, labels, master};
use crate::runtime::writer::Outcome;

#[derive(Clone, Debug, Default)]
pub struct Planner {
    /// The generation of the spec, and the revisions of the master and of each group.
    following: (i64, Vec<String>),
    tracker: WorkerTracker,
    starts: Starts,
    demand: Demand,
    progress: Progress,
    rollouts: Rollouts,
    drivers: Drivers,
    connect: Connect,
    history_server: HistoryServer,
    metastore: Metastore,
    packages: Packages,
    census: CensusTaker,
    children: Children,
    secrets: access::secrets::Restorer,
    loss: master::Loss,
    sleep: Sleep,
    /// The last round wanted a worker, or had a master to replace or files to remove.
    keeps_master: bool,
    sweeper: Sweeper,
    default_claim: master::DefaultClaim,
    pod_writes: PodWrites,
}

impl Planner {
    pub fn state<'a>(
        &mut self,
        desired: &'a Desired,
        observed: &'a Observed,
        now: Timestamp,
    ) -> ClusterState<'a> {
        self.follow(&desired.cluster);
        let facts = Facts::new(desired, observed, now);
        let mut workers = self.tracker.classify(&facts);
        let image_and_auth = master::image_and_auth(&facts, &workers);
        workers::mark_outdated(&mut workers, &desired.cluster, &image_and_auth);
        self.starts.observe(&workers, now);
        self.rollouts.observe(&facts, &workers, &self.starts);
        self.sleep = self.sleep.next(&facts, &workers, self.keeps_master);
        let state = ClusterState {
            sleep: self.sleep,
            facts,
            workers,
            image_and_auth,
            rollouts: self.rollouts.rollouts().to_vec(),
            master_failure: self.rollouts.master_failure().cloned(),
        };
        self.demand.observe(&state);
        self.loss.observe(&state);
        self.default_claim.observe(&state);
        self.connect.observe(&state);
        self.metastore.observe(&state);
        self.packages.observe(&state);
        self.sweeper.observe(&state);
        self.pod_writes.begin_round();
        state
    }

    /// An edit may be the fix, so everything that was backing off is tried again at once.
    fn follow(&mut self, cluster: &ValidCluster) {
        let revisions = || {
            [&cluster.master.revision].into_iter().chain(cluster.groups.iter().map(|group| &group.revision))
        };
        if self.following.0 != cluster.generation || !revisions().eq(&self.following.1) {
            self.following = (cluster.generation, revisions().cloned().collect());
            self.starts.follow(cluster);
            self.demand.follow(cluster);
            self.children = Children::default();
        }
    }

    pub fn request(&mut self, state: &ClusterState) -> Requested {
        let pending_apps = self.demand.pending_apps(state);
        self.starts.back_off_overdue(state, pending_apps.iter().flat_map(|pending| &pending.requests));
        let lineup = self.drivers.line_up(state, self.unready_claims(state));
        let requested = self.demand.request(state, pending_apps, &self.starts, lineup);
        self.drivers.drop_unplaced(&requested.prospects);
        self.keeps_master = state.cluster().master.sleep_after.is_some()
            && (requested.request.groups.iter().any(|group| group.wanted > 0)
                || master::is_outdated(state)
                || self.sweeper.has_work(state));
        requested
    }

    /// By pod, why claims must not join the drivers' line yet. Of two reasons the later counts.
    fn unready_claims(&self, state: &ClusterState) -> BTreeMap<String, Explanation> {
        let mut unready = self.connect.obstacles(state);
        if let Some(why) = master::sleep::holds_drivers(state) {
            let waiting = state.observed.claims.iter().filter(|(_, is_admitted)| !is_admitted);
            unready.extend(waiting.map(|(claim, _)| (claim.pod.clone(), why.clone())));
        }
        unready.extend(self.packages.obstacles().clone());
        unready
    }

    /// What the allocator is asked for: the workers that were `requested`, and then the drivers.
    pub fn with_drivers(&self, requested: &Requested) -> Request {
        let mut request = requested.request.clone();
        request.groups.extend(self.drivers.groups().cloned());
        request
    }

    /// Admits the drivers that the grant has room for, and returns the workers' part of it.
    pub fn admit_drivers(&mut self, state: &ClusterState, requested: &Requested, grant: Grant) -> Grant {
        self.drivers.admit(state, &requested.prospects, grant)
    }

    /// `now` is later than the state's by however long the allocator took.
    pub fn plan(&mut self, state: &ClusterState, grant: &Grant, now: Timestamp) -> Plan {
        let is_quiet = state.is_quiet(&state.workers) && self.drivers.admitted() == 0;
        let master =
            master::MasterPlan { default_claim: self.default_claim.record(), ..master::intended(state) };
        let mut actions = workers::plan(state, grant, &self.tracker, now);
        self.starts.note_grant(state, grant, self.demand.needs(), now);
        self.rollouts.note_grant(state, |revision| self.demand.wanted(revision) > 0, grant);
        actions.extend(self.rollouts.plan(state, &self.demand.in_use));
        actions.extend(master::abandon(state, self.tracker.blind_for(now)));
        actions.extend(self.connect.plan(state, &self.drivers, now));
        actions.extend(self.history_server.plan(state, now));
        actions.extend(gateway::protect(state));
        let new = workers::start(state, is_quiet, grant, &self.starts, now);
        let protected = access::budget::protected(state, master.phase, actions.iter().chain(&new))
            + self.drivers.admitted();
        let context = state.desired.build_context(&state.image_and_auth, master, protected);
        let mut children = self.children.plan(state, context, now, &mut actions);
        if state.cluster().deleted_at.is_none() {
            access::plan(state, &mut children);
            master::plan(state, is_quiet, &self.default_claim, &mut children, now);
            history::plan(&mut children);
            gateway::plan(state, &mut children);
            self.metastore.plan(state, &mut children, now);
            self.packages.plan(state, &mut children, now);
            children.actions.extend(self.sweeper.plan(state, now));
            if children.missing(master::GUARDS).is_empty() {
                actions.extend(new);
            }
            actions.extend(self.secrets.plan(state));
            actions.extend(labels::plan(state, &context, &actions));
        } else if state.workers.iter().all(|worker| worker.pod.deleting)
            && !connect::is_up(state)
            && !drivers::outlast_cluster(state)
        {
            actions.push(Action::RemoveFinalizer);
        } else {
            if state.child(access::BUDGET).is_some() {
                children.converge(access::BUDGET);
            }
            // A job that is finishing may only now come to its tables.
            actions.extend(self.metastore.plan_pod(state, true, now));
        }
        Plan {
            actions,
            image_and_auth: state.image_and_auth.clone(),
            master,
            protected,
            fresh_until: state.fresh_until,
            made: now,
        }
    }

    /// Whether some group's pods are refused, or end before they register.
    pub fn is_failing_to_start(&self) -> bool {
        self.starts.is_failing()
    }

    /// Takes note of how the actions of the last plan went.
    pub fn learn(&mut self, outcomes: &Outcomes, now: Timestamp) {
        for (action, outcome) in outcomes {
            self.learn_one(action, outcome, now);
        }
    }

    fn learn_one(&mut self, action: &Action, outcome: &Outcome, now: Timestamp) {
        match action {
            Action::Create(worker) => self.starts.learn(worker, outcome, now),
            Action::Apply { child, .. } | Action::Remove { child, .. } => {
                self.children.learn(*child, outcome, now)
            }
            Action::CreateServer(Role::History) => self.history_server.learn(outcome, now),
            Action::CreateServer(Role::Metastore) => self.metastore.learn(outcome, now),
            Action::InstallPackages(set) => self.packages.learn(set, outcome, now),
            Action::Sweep(sweep) => self.sweeper.learn(sweep, outcome, now),
            Action::CreateServer(_) => self.connect.learn(outcome, now),
            Action::SaveProven(_) => self.rollouts.learn(outcome, now),
            Action::WriteSecrets => {}
            _ => self.pod_writes.learn(outcome),
        }
    }
}

/// Carries what is kept for each group over to a new list of groups, by name.
pub fn regroup<T: Default>(kept: &mut Vec<(String, T)>, cluster: &ValidCluster) {
    let mut before = std::mem::take(kept);
    for group in &cluster.groups {
        let at = before.iter().position(|(name, _)| *name == group.name);
        kept.push(at.map_or_else(|| (group.name.clone(), T::default()), |at| before.swap_remove(at)));
    }
}

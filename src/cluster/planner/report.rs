//! What a round has to say: to users in the Cluster's status, to its Applications, and to its gateway.
//! The status is the same from round to round unless something has changed.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tidepool_api::names;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::status::{ClusterStatus, ConditionType};
use tidepool_scaling::allocator::Grant;
use tidepool_wire::exchange::GatewayConfig;

use super::Planner;
use crate::cluster::demand::{self, Requested};
use crate::cluster::drivers::Answer;
use crate::cluster::rollouts::{self, RevisionsInUse};
use crate::cluster::state::ClusterState;
use crate::cluster::status::condition;
use crate::cluster::{access, connect, gateway, master, validation, workers};
use crate::runtime::conditions::Conditions;

pub struct Obstacles {
    pub unready: Option<Explanation>,
    pub limit: Option<Explanation>,
    /// What holds up all applications that have no obstacle of their own.
    pub shared: Option<Explanation>,
}

pub struct Report<'a> {
    pub status: ClusterStatus,
    /// For its Applications, by the name of each one's driver.
    pub answers: BTreeMap<&'a str, Answer>,
    /// What the gateway is told in the next round, if there is a gateway.
    pub notice: Option<Box<GatewayConfig>>,
}

impl Planner {
    pub fn report<'a>(
        &mut self,
        state: &ClusterState<'a>,
        requested: &Requested,
        grant: &Grant,
        previous: &ClusterStatus,
    ) -> Report<'a> {
        let obstacles = self.obstacles(state, requested, grant);
        let answers = if state.observed.claims.is_empty() {
            BTreeMap::new()
        } else {
            self.drivers.answers(state, requested, &obstacles)
        };
        let mut status = self.status(state, requested, grant, obstacles, previous);
        let notice = self.report_gateway(state, &answers, previous, &mut status);
        // The stages alone cause a write only at their own pace, but they join any other.
        if self.progress.observe(state) || status != *previous {
            status.stages = self.progress.stages.clone();
        }
        Report { status, answers, notice }
    }

    fn obstacles(&self, state: &ClusterState, requested: &Requested, grant: &Grant) -> Obstacles {
        let stopped = stopped(state);
        let blocked = stopped.clone().or_else(|| self.children.failure());
        let limit = workers::limit(state, grant, &self.starts, &Vec::from_iter(self.demand.needs()))
            .or_else(|| demand::limit(state, requested));
        let limit = limit.filter(|_| stopped.is_none());
        let shared = stopped.or_else(|| limit.clone()).or_else(|| blocked.clone());
        let master = self.loss.explain(state).or_else(|| master::unready(state));
        let master = master.map(|why| self.default_claim.explain_wait(state, why));
        let unready = blocked.or(master).or_else(|| self.pod_writes.failure());
        Obstacles { unready, limit, shared }
    }

    fn status(
        &self,
        state: &ClusterState,
        requested: &Requested,
        grant: &Grant,
        obstacles: Obstacles,
        previous: &ClusterStatus,
    ) -> ClusterStatus {
        let cluster = state.cluster();
        let Obstacles { unready, limit, shared } = obstacles;
        let sleep = state.sleep.explain();
        let unobserved =
            state.observed.spark.as_ref().map_or_else(|why| Some(why.clone()), |spark| spark.doubt.clone());
        let unobserved = unobserved.filter(|_| sleep.is_none());
        let warnings = [validation::warning(state.desired), self.sweeper.warning(state)];
        let running = sleep.as_ref().map_or(Reason::Running, |why| why.reason);
        let running = running.because(Vec::from_iter(warnings.into_iter().flatten()).join(". "));
        let unrecoverable = self.default_claim.unrecoverable(state, &self.children, previous);
        let (is_closed, authentication) = access::condition(state);

        let maker = Conditions {
            previous: &previous.conditions,
            generation: Some(cluster.generation),
            now: state.now,
        };
        let unless = |kind, found: Option<Explanation>, usual| {
            condition(&maker, kind, found.is_none(), found.unwrap_or(usual))
        };
        let when = |kind, found: Option<Explanation>, usual| {
            condition(&maker, kind, found.is_some(), found.unwrap_or(usual))
        };
        ClusterStatus {
            observed_generation: cluster.generation,
            master_url: cluster.master_url(),
            workers: workers::counts(state, requested, grant),
            waiting: demand::waiting(state, requested, shared, previous),
            applications: demand::holders(state).unwrap_or_else(|| previous.applications.clone()),
            suspended_at: state.stopping_since.filter(|_| cluster.suspend).map(Time),
            conditions: vec![
                unless(ConditionType::Ready, unready, running),
                unless(ConditionType::Observed, unobserved, sleep.unwrap_or(Reason::Current.because(""))),
                when(ConditionType::Limited, limit, Reason::None.because("")),
                when(
                    ConditionType::Progressing,
                    progress(state, &self.demand.in_use),
                    Reason::UpToDate.because(""),
                ),
                unless(ConditionType::Recoverable, unrecoverable, Reason::Storage.because("")),
                condition(&maker, ConditionType::Authenticated, is_closed, authentication),
            ],
            connect_url: connect::url(cluster),
            ui_url: cluster.ui_url(),
            stages: previous.stages.clone(),
        }
    }

    /// Adds the conditions of the gateway, Connect, history and the warehouse to `status`, and works out what the gateway is told.
    fn report_gateway(
        &mut self,
        state: &ClusterState,
        answers: &BTreeMap<&str, Answer>,
        previous: &ClusterStatus,
        status: &mut ClusterStatus,
    ) -> Option<Box<GatewayConfig>> {
        let cluster = state.cluster();
        let stopped = stopped(state);
        let maker = Conditions {
            previous: &previous.conditions,
            generation: Some(cluster.generation),
            now: state.now,
        };
        let connect = self.connect.condition(
            state,
            stopped.as_ref(),
            answers.get(names::server(&cluster.name).as_str()),
        );
        self.connect.note(connect.as_ref());
        let gateway = gateway::condition(state, stopped.as_ref());
        let history = self.history_server.condition(state, stopped.as_ref());
        self.metastore.recall(state, previous);
        for (kind, found) in [
            (ConditionType::Gateway, gateway),
            (ConditionType::Connect, connect.clone()),
            (ConditionType::History, history.clone()),
            (ConditionType::Warehouse, self.metastore.condition(state, stopped.as_ref())),
        ] {
            status.conditions.extend(found.map(|(holds, why)| condition(&maker, kind, holds, why)));
        }
        state.child(gateway::STATEFUL_SET).map(|_| {
            let page =
                if state.cluster().ui { gateway::page::sections(state, status, answers) } else { Vec::new() };
            let history = history.filter(|(holds, _)| !holds).map(|(_, why)| why.message);
            Box::new(GatewayConfig {
                page,
                history,
                metastore: self.metastore.notice(state),
                is_master_awake: master::sleep::admits_drivers(state),
                census: self.census.take(state),
                ..self.connect.notice(state, connect.as_ref().map(|(_, why)| why))
            })
        })
    }
}

fn stopped(state: &ClusterState) -> Option<Explanation> {
    let cluster = state.cluster();
    match cluster.deleted_at {
        Some(_) => Some(Reason::Deleting.because("busy workers get drainTimeout to finish")),
        None => cluster.suspend.then(|| Reason::Suspended.because("spec.suspend is true")),
    }
}

fn progress(state: &ClusterState, in_use: &RevisionsInUse) -> Option<Explanation> {
    if state.cluster().stopping() {
        let left = state.master.is_some() || !state.workers.is_empty();
        return left.then(|| Reason::Draining.because("workers stop as they fall idle, and then the master"));
    }
    rollouts::failing(state)
        .or_else(|| rollouts::waiting(state, in_use))
        .or_else(|| workers::updating(state))
        .or_else(|| master::updating(state))
        .or_else(|| workers::finishing(state))
}

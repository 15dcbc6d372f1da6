//! One round for one Cluster.

use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use tidepool_api::ObjectKey;
use tidepool_api::cluster::Cluster;
use tidepool_api::reason::Reason;
use tidepool_api::status::{ClusterStatus, ConditionType};
use tidepool_wire::exchange::GatewayConfig;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::action::{Action, Outcomes};
use super::apply::apply;
use super::demand::Requested;
use super::desired::Desired;
use super::hold::hold;
use super::master::sleep;
use super::meter::{Meter, MeterInput};
use super::observe::observe;
use super::planner::{Planner, Report};
use super::round::Round;
use super::state::ClusterState;
use super::validation::{Refusal, Validation};
use super::{Context, gateway};
use crate::runtime::cache::Object;
use crate::runtime::kubernetes::Error;
use crate::runtime::runner::{Next, Reconciler};
use crate::runtime::spark::Host;
use crate::runtime::writer::{Outcome, Writer};
use crate::spark::poller::Poller;

/// A gateway answers at once for as long as it wants something that it does not get.
const SHORTEST_REST: Duration = Duration::from_secs(1);

pub struct ClusterReconciler {
    context: Arc<Context>,
    key: ObjectKey,
    wake: Arc<Notify>,
    memory: Memory,
}

/// What one round leaves for the next. Any of it may be lost at any moment.
#[derive(Default)]
struct Memory {
    validation: Validation,
    poller: Poller,
    planner: Planner,
    /// It goes on while the spec is refused.
    meter: Meter,
    /// What the gateway is told at the next look.
    notice: Option<Box<GatewayConfig>>,
    /// The last round found nothing to do for a sleeping Cluster.
    was_idle: bool,
    /// The wait at the gateway that stands in for polling, and how long it may last.
    rest: Option<(AbortOnDropHandle<()>, Duration)>,
}

async fn reconcile(round: &Round<'_>, memory: &mut Memory) -> Next {
    let rested = memory.rest.take().map(|(_, longest)| longest);
    let desired = match memory.validation.admit(round).await {
        Ok(desired) => desired,
        Err(refusal) => return Box::pin(refuse(round, memory, &refusal)).await,
    };
    let has_finalizer = round.add_finalizer().await.is_ok();
    let (observed, hosts) = observe(round, &desired, &mut memory.poller, memory.notice.as_deref()).await;

    let planner = &mut memory.planner;
    let state = planner.state(&desired, &observed, round.now());
    let requested = planner.request(&state);
    let request = planner.with_drivers(&requested);
    let grant =
        round.context.allocator.allocate(round.writer.key, request, state.charges(), round.wake).await;
    let grant = planner.admit_drivers(&state, &requested, grant);
    let plan = planner.plan(&state, &grant, round.now());

    let outcomes = apply(round, &desired, &plan, hosts.master.as_deref()).await;
    planner.learn(&outcomes, round.now());
    memory.validation.watch(&state, planner.is_failing_to_start());

    let mut report = planner.report(&state, &requested, &grant, round.previous);
    memory.notice = report.notice.take();
    let period = sleep::period(&state);
    record_usage(round, memory, &state, &requested, rested.unwrap_or(period));
    let rest = sleep::rest(&state)
        .filter(|_| plan.actions.is_empty() && report.status.gives(ConditionType::Ready, &[Reason::Asleep]));
    let is_published = publish(round, &desired, &state, &requested, report, &outcomes).await.is_ok();

    if !has_finalizer || !is_published || outcomes.iter().any(delays_next_round) {
        return Next::BackOff;
    }
    // It takes a second such round to give the gateway the notice of the first.
    let was_idle = std::mem::replace(&mut memory.was_idle, rest.is_some());
    let (Some(longest), Some(gateway), true) = (rest, hosts.gateway, was_idle) else {
        return Next::Within(period);
    };
    memory.rest = Some((wake_when_needed(gateway, round.wake.clone(), period), longest));
    Next::Within(longest)
}

/// A gateway that cannot be waited at is asked once a `period`, as if the master were awake.
fn wake_when_needed(gateway: Arc<dyn Host>, wake: Arc<Notify>, period: Duration) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let began = Instant::now();
        let pause = if gateway::wait(gateway).await.is_ok() { SHORTEST_REST } else { period };
        tokio::time::sleep_until(began + pause).await;
        wake.notify_one();
    }))
}

async fn refuse(round: &Round<'_>, memory: &mut Memory, refusal: &Refusal) -> Next {
    memory.planner = Planner::default();
    memory.notice = None;
    let pods = round.context.cache.dependents(round.writer.key).pods;
    round.record_usage(&mut memory.meter, round.meter_input(&pods));
    match hold(round, refusal).await {
        Ok(()) => memory.validation.retry(),
        Err(_) => Next::BackOff,
    }
}

/// Meters the round, and adds the usage that the gateway has yet to keep to what it is told next.
fn record_usage(
    round: &Round<'_>,
    memory: &mut Memory,
    state: &ClusterState,
    requested: &Requested,
    period: Duration,
) {
    let input = MeterInput {
        spark: state.snapshot(),
        pending_apps: &requested.pending_apps,
        callers: state.observed.gateway.as_ref().map(|report| &report.callers),
        period,
        ..round.meter_input(&state.observed.kubernetes.pods)
    };
    round.record_usage(&mut memory.meter, input);
    for took in state.workers.iter().filter_map(|worker| worker.startup) {
        memory.meter.started(took);
    }
    if let Some(notice) = &mut memory.notice {
        let kept = state.observed.gateway.as_ref().map_or(&[][..], |gateway| &gateway.kept_sheets);
        notice.sheets = memory.meter.sheets(kept);
    }
}

/// Answers the Cluster's Applications, and updates its metrics, its status and its events.
async fn publish(
    round: &Round<'_>,
    desired: &Arc<Desired>,
    state: &ClusterState<'_>,
    requested: &Requested,
    mut report: Report<'_>,
    outcomes: &Outcomes<'_>,
) -> Result<(), Error> {
    let Context { admissions, metrics, .. } = round.context;
    let key = round.writer.key;
    admissions
        .answer(key, Some((desired.clone(), state.image_and_auth.clone())), |pod| report.answers.remove(pod));
    metrics.record(key, state, requested, &report.status, outcomes);
    let is_going = outcomes.iter().any(|(action, _)| **action == Action::RemoveFinalizer);
    if is_going {
        return Ok(());
    }
    round.write_status(&report.status, outcomes).await
}

fn delays_next_round((action, outcome): &(&Action, Outcome)) -> bool {
    matches!(outcome, Outcome::Failed(_)) && !action.backs_off_alone()
}

impl ClusterReconciler {
    pub fn new(context: Arc<Context>, key: ObjectKey, wake: Arc<Notify>) -> Self {
        Self { context, key, wake, memory: Memory::default() }
    }
}

impl Reconciler<Cluster> for ClusterReconciler {
    async fn round(&mut self, object: &Object<Cluster>) -> Next {
        let Self { context, key, wake, memory } = self;
        let began = Instant::now();
        let no_status = ClusterStatus::default();
        let previous =
            object.0.as_ref().ok().and_then(|cluster| cluster.status.as_ref()).unwrap_or(&no_status);
        let writer = Writer {
            kubernetes: &context.ports.kubernetes,
            cache: &*context.cache,
            key,
            metadata: object.meta(),
        };
        let next = reconcile(&Round { context, object, previous, writer, wake }, memory).await;
        context.metrics.round(began.elapsed(), next == Next::BackOff);
        next
    }

    fn forget(&mut self) {
        self.context.allocator.withdraw(&self.key);
        self.context.admissions.close(&self.key);
        self.context.metrics.forget(&self.key);
    }
}

//! One round for one Application.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tidepool_api::ObjectKey;
use tidepool_api::application::{Application, ApplicationStatus, Phase, Schedule, ValidApplication};
use tidepool_api::field::Invalid;
use tidepool_client::pods::driver_pod_name;
use tidepool_common::time::elapsed;
use tokio::sync::Notify;

use super::admission::Admission;
use super::apply::{apply, write_deferred};
use super::current::Current;
use super::heartbeat::Heartbeat;
use super::metrics::Counted;
use super::observe::observe;
use super::plan::{StatusWrite, plan};
use super::run::Run;
use super::{Context, schedule};
use crate::runtime::cache::Object;
use crate::runtime::kubernetes::Error;
use crate::runtime::runner::{Next, Reconciler};
use crate::runtime::writer::Writer;

/// Whatever it waits for wakes it, or has a time of its own.
const AT_REST: Duration = Duration::from_secs(3600);

pub struct ApplicationReconciler {
    context: Arc<Context>,
    key: ObjectKey,
    wake: Arc<Notify>,
    validated: Option<Validated>,
    admission: Admission,
    heartbeat: Heartbeat,
    counted: Counted,
}

struct Validated {
    generation: i64,
    result: Result<Arc<ValidApplication>, Invalid>,
}

/// What a round leaves to do.
struct Remainder {
    next_round: Option<Timestamp>,
    deferred_status: Option<Box<ApplicationStatus>>,
}

impl ApplicationReconciler {
    pub fn new(context: Arc<Context>, key: ObjectKey, wake: Arc<Notify>) -> Self {
        Self {
            context,
            key,
            wake,
            validated: None,
            admission: Admission::default(),
            heartbeat: Heartbeat::default(),
            counted: Counted::default(),
        }
    }

    /// One round for an Application without a schedule.
    async fn reconcile_run(&mut self, current: &Current<'_>) -> Result<Remainder, Error> {
        let position = self.admission.request(current, &self.wake);
        let _turn = current.context.turns.acquire().await;
        self.admission.start(current, &position, &self.wake).await?;
        let observed = observe(current, position, &self.admission, &mut self.heartbeat).await?;
        let plan = plan(current.run, &observed);
        self.counted.set_held_node(&current.context.metrics, &self.key.name, plan.held_node.as_ref());
        apply(current, &plan, &self.wake).await?;

        let deferred_status = match plan.status {
            Some(StatusWrite::Deferred(status)) => Some(status),
            _ => None,
        };
        Ok(Remainder { next_round: plan.next_round, deferred_status })
    }

    async fn reconcile_schedule(
        &mut self,
        current: Current<'_>,
        written: &Schedule,
    ) -> Result<Remainder, Error> {
        let Current { context, writer, run, valid, cluster, .. } = current;
        let _turn = context.turns.acquire().await;
        let book = |booking| context.clusters.admissions.book(&cluster, &self.key.name, booking);
        let clock = &*context.clusters.ports.clock;
        let round =
            schedule::reconcile(writer, run, written, valid, clock, &mut self.admission.obstacle, book);
        Ok(Remainder { next_round: Box::pin(round).await?, deferred_status: None })
    }

    async fn reconcile(
        &mut self,
        writer: &Writer<'_, Application>,
        run: &Run<'_>,
    ) -> Result<Remainder, Error> {
        let Run { object, status, .. } = *run;
        let context = self.context.clone();
        let current = Current {
            context: &context,
            writer,
            run,
            valid: self.validate(object),
            cluster: ObjectKey::new(&self.key.namespace, &object.spec.cluster),
            pod_name: driver_pod_name(
                &self.key.name,
                &object.uid().unwrap_or_default(),
                status.ended_attempts + 1,
            ),
        };
        let phase = if object.spec.schedule.is_some() { Phase::Scheduled } else { status.phase };
        self.counted.set_phase(&context.metrics, &current.cluster, phase);
        match &object.spec.schedule {
            Some(schedule) => self.reconcile_schedule(current, schedule).await,
            None => self.reconcile_run(&current).await,
        }
    }

    /// Each generation of the spec is validated once.
    fn validate(&mut self, object: &Application) -> Result<Arc<ValidApplication>, Invalid> {
        let generation = object.metadata.generation.unwrap_or_default();
        if self.validated.take_if(|known| known.generation != generation).is_some() {
            self.admission.spec_changed();
        }
        let validate = || Validated { generation, result: ValidApplication::try_from(object).map(Arc::new) };
        self.validated.get_or_insert_with(validate).result.clone()
    }

    /// Returns how long the task may then rest.
    async fn reconcile_and_report(
        &mut self,
        writer: &Writer<'_, Application>,
        run: &Run<'_>,
    ) -> Result<Duration, Error> {
        // The futures are boxed, since a finished Application's task should weigh next to nothing.
        let Remainder { next_round, deferred_status } = Box::pin(self.reconcile(writer, run)).await?;
        let rest = next_round.map_or(AT_REST, |at| elapsed(run.now, at).min(AT_REST));
        if let Some(status) = deferred_status {
            // Whatever happens before its turn gives it something newer to say.
            tokio::select! {
                biased;
                _turn = self.context.deferred_statuses.acquire() => {
                    Box::pin(write_deferred(writer, run, &status)).await?;
                }
                () = self.wake.notified() => {}
                () = tokio::time::sleep(rest) => {}
            }
            self.wake.notify_one();
        }
        Ok(rest)
    }
}

impl Reconciler<Application> for ApplicationReconciler {
    async fn round(&mut self, object: &Object<Application>) -> Next {
        let Some(object) =
            object.0.as_ref().ok().filter(|object| object.metadata.deletion_timestamp.is_none())
        else {
            self.forget();
            return Next::Within(AT_REST);
        };
        let context = self.context.clone();
        let key = self.key.clone();
        let ports = &context.clusters.ports;
        let writer = Writer {
            kubernetes: &ports.kubernetes,
            cache: &*context.cache,
            key: &key,
            metadata: object.meta(),
        };
        let no_status = ApplicationStatus::default();
        let run =
            Run { object, status: object.status.as_ref().unwrap_or(&no_status), now: ports.clock.now() };
        match self.reconcile_and_report(&writer, &run).await {
            Ok(rest) => Next::Within(rest),
            Err(error) => {
                if error.code() != Some(409) {
                    tracing::warn!(%error, "a request failed");
                }
                Next::BackOff
            }
        }
    }

    fn forget(&mut self) {
        let admissions = &self.context.clusters.admissions;
        self.admission.withdraw(admissions);
        if let Some(cluster) = self.counted.cluster() {
            admissions.book(cluster, &self.key.name, None);
        }
        self.counted.clear(&self.context.metrics);
    }
}

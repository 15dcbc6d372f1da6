//! One round for one Application.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt};
use tokio::sync::Notify;

use super::heartbeat::Heartbeat;
use super::run::{Attempt, Chore, LINGER, Run, span};
use super::{Context, schedule};
use crate::api::application::{Application, ApplicationStatus, Phase, ValidApplication};
use crate::api::reason::{Explanation, Reason};
use crate::api::valid::Invalid;
use crate::api::{ObjectKey, names};
use crate::cluster::drivers::{self, Answer, Claim, Progress, Site};
use crate::cluster::master::{MasterPhase, MasterPlan};
use crate::pods::PodView;
use crate::runtime::backoff::{Failure, RETRY};
use crate::runtime::cache::Object;
use crate::runtime::clock::elapsed;
use crate::runtime::events::{Note, publish};
use crate::runtime::kubernetes::Error;
use crate::runtime::owner::{Outcome, Owner};
use crate::runtime::runner::{Next, Reconciler};

/// Whatever it waits for wakes it, or has a time of its own.
const AT_REST: Duration = Duration::from_secs(3600);
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(3);

pub struct ApplicationReconciler {
    context: Arc<Context>,
    key: ObjectKey,
    wake: Arc<Notify>,
    /// The version in which it was first seen.
    arrival: Option<u64>,
    /// For this generation.
    valid: Option<(i64, Result<Arc<ValidApplication>, Invalid>)>,
    /// The cluster and the pod of the claim that is posted.
    claim: Option<(ObjectKey, String)>,
    /// What is missing or refused, while it stays out of the line.
    obstacle: Option<Failure>,
    has_files: bool,
    heartbeat: Heartbeat,
    counted: Option<(ObjectKey, Phase)>,
}

impl Reconciler<Application> for ApplicationReconciler {
    async fn round(&mut self, object: &Object<Application>) -> Next {
        let Some(object) = object.0.as_ref().ok().filter(|it| it.metadata.deletion_timestamp.is_none())
        else {
            self.forget();
            return Next::Within(AT_REST);
        };
        let (context, key, none) = (self.context.clone(), self.key.clone(), ApplicationStatus::default());
        let ports = &context.clusters.ports;
        let owner = Owner {
            kubernetes: &ports.kubernetes,
            cache: &*context.cache,
            key: &key,
            metadata: object.meta(),
        };
        let run = Run { object, status: object.status.as_ref().unwrap_or(&none), now: ports.clock.now() };
        let within = |at: Option<Timestamp>| at.map_or(AT_REST, |at| elapsed(run.now, at).min(AT_REST));
        // Boxed, since a finished Application's task should weigh next to nothing.
        let outcome = async {
            let (again, tidings) = Box::pin(self.reconcile(&owner, &run)).await?;
            let Some(status) = tidings else { return Ok(again) };
            // Whatever happens first gives it something newer to say.
            tokio::select! {
                biased;
                _turn = context.tidings.acquire() => drop(Box::pin(owner.advance_status(&status)).await?),
                () = self.wake.notified() => {}
                () = tokio::time::sleep(within(again)) => {}
            }
            self.wake.notify_one();
            Ok::<_, Error>(again)
        };
        match outcome.await {
            Ok(again) => Next::Within(within(again)),
            Err(error) => {
                if error.code() != Some(409) {
                    tracing::warn!(%error, "a request failed");
                }
                Next::BackOff
            }
        }
    }

    fn forget(&mut self) {
        self.withdraw();
        if let Some((cluster, _)) = &self.counted {
            self.context.clusters.board.book(cluster, &self.key.name, None);
        }
        self.count(None);
    }
}

impl ApplicationReconciler {
    pub fn new(context: Arc<Context>, key: ObjectKey, wake: Arc<Notify>) -> Self {
        let (arrival, valid, claim, obstacle, has_files, heartbeat, counted) = Default::default();
        Self { context, key, wake, arrival, valid, claim, obstacle, has_files, heartbeat, counted }
    }

    /// Returns when it next has something to do by itself, and a status that is yet to be written and can wait.
    async fn reconcile(
        &mut self,
        owner: &Owner<'_, Application>,
        run: &Run<'_>,
    ) -> Result<(Option<Timestamp>, Option<Box<ApplicationStatus>>), Error> {
        let Run { object, status, now } = *run;
        let (context, cluster) =
            (self.context.clone(), ObjectKey::new(&self.key.namespace, &object.spec.cluster));
        self.count(Some((
            cluster.clone(),
            if object.spec.schedule.is_some() { Phase::Scheduled } else { status.phase },
        )));
        let valid = self.validate(object);
        if let Some(written) = &object.spec.schedule {
            let _turn = context.turns.acquire().await;
            let book = |booking| context.clusters.board.book(&cluster, &self.key.name, booking);
            return Ok((schedule::reconcile(owner, run, written, valid, book).await?, None));
        }
        let name =
            drivers::name(&self.key.name, &object.uid().unwrap_or_default(), status.ended_attempts + 1);
        let pods = || {
            let pods = context.cache.dependents(owner.key).pods.into_iter();
            pods.filter(|pod| pod.owner == object.metadata.uid).collect::<Vec<_>>()
        };
        let current = || pods().into_iter().find(|pod| pod.name == name && status.end_time.is_none());
        let may_start = run.wants_driver() && valid.is_ok() && status.driver_pod != name;
        let is_held_up = self.obstacle.as_ref().is_some_and(|obstacle| obstacle.is_waiting(now));
        let (answer, site) = match current() {
            None if !may_start || is_held_up => (self.withdraw(), (None, None)).1,
            pod => self.post(&cluster, object, &name, pod.is_some(), valid.as_ref().ok()),
        };

        let _turn = context.turns.acquire().await;
        let mut why = match (&valid, &answer) {
            (Err(invalid), _) => Some(Reason::InvalidSpec.because(invalid.to_string())),
            _ if context.clusters.cache.object(&cluster).is_none() => {
                Some(Reason::ClusterMissing.because(format!(
                    "there is no Cluster {:?} in its namespace: create it, and this goes on",
                    cluster.name
                )))
            }
            (_, Some(Answer::Wait(why))) => Some(why.clone()),
            _ => None,
        };
        if let Ok(application) = &valid
            && may_start
            && !is_held_up
            && current().is_none()
        {
            let admitted = site.as_ref().filter(|_| answer == Some(Answer::Admitted));
            match self.start(owner, run, application, admitted).await? {
                Some(obstacle) => {
                    self.obstacle = Some(Failure::again(self.obstacle.take(), obstacle, now, RETRY));
                    self.withdraw();
                }
                None => drop(
                    self.obstacle
                        .take_if(|it| it.why.reason == Reason::ConfigMapMissing || admitted.is_some()),
                ),
            }
        }
        why = self.obstacle.as_ref().filter(|_| may_start).map(|obstacle| obstacle.why.clone()).or(why);
        // A new list of pods may be older than our own create.
        let has_vanished = status.driver_pod == name
            && status.end_time.is_none()
            && current().is_none()
            && !owner.look_for_pod(&name).await?;

        let (pod, progress) =
            (current(), if let Some(Answer::Running(it)) = answer { it } else { Progress::default() });
        let mut has_acted = false;
        for pod in pods() {
            if let Some(due) = run.chore(&pod, progress.must_leave) {
                chore(owner, &pod, due).await?;
                // The reply may be news that the watch then has no need to tell.
                has_acted = true;
            }
        }
        let beat = object.annotations().get(names::HEARTBEAT).filter(|_| status.end_time.is_none());
        let is_cancelled = self.heartbeat.is_suspect(beat, now) && {
            let live = owner
                .kubernetes
                .call(owner.kubernetes.typed::<Application>(&self.key.namespace).get(&self.key.name))
                .await;
            self.heartbeat
                .has_stopped(live.as_ref().ok().and_then(|it| it.annotations().get(names::HEARTBEAT)), now)
        };
        let attempt = match &pod {
            Some(pod) => Attempt::Started(pod, progress),
            None if has_vanished => Attempt::Vanished,
            None => Attempt::Waiting(why),
        };
        let next = run.next_status(attempt, is_cancelled);
        let is_news =
            next != *status && !(object.status.is_none() && next.reason.is_empty() && next.attempt == 0);
        let is_outcome = (&next.end_time, next.ended_attempts) != (&status.end_time, status.ended_attempts);
        if is_outcome {
            self.report(owner, run, &cluster, &next).await?;
        }
        if run.expiry().is_some_and(|expiry| expiry <= now) {
            owner.delete_object(&self.key.name, &object.uid().unwrap_or_default()).await?;
        }

        let lingers = pods().iter().any(|pod| pod.is_live_driver() && pod.name != name);
        let soon = [beat.map(|_| now + HEARTBEAT_PERIOD), (lingers || has_acted).then(|| now + LINGER)];
        let retries =
            [status.retry_time.as_ref().map(|time| time.0), self.obstacle.as_ref().map(|it| it.retry_at)];
        let times = [run.deadline(), run.last_word(), run.expiry()].into_iter().chain(soon).chain(retries);
        Ok((
            times.flatten().filter(|time| *time > now).min(),
            (is_news && !is_outcome).then(|| Box::new(next)),
        ))
    }

    fn validate(&mut self, object: &Application) -> Result<Arc<ValidApplication>, Invalid> {
        let generation = object.metadata.generation.unwrap_or_default();
        if self.valid.take_if(|(known, _)| *known != generation).is_some() {
            (self.obstacle, self.has_files) = (None, false);
        }
        self.valid
            .get_or_insert_with(|| (generation, ValidApplication::try_from(object).map(Arc::new)))
            .1
            .clone()
    }

    fn post(
        &mut self,
        cluster: &ObjectKey,
        object: &Application,
        pod: &str,
        has_pod: bool,
        application: Option<&Arc<ValidApplication>>,
    ) -> (Option<Answer>, Option<Site>) {
        if self.claim.as_ref().is_none_or(|(_, posted)| posted != pod) {
            self.withdraw();
            self.claim = Some((cluster.clone(), pod.into()));
        }
        let version = || object.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0);
        let created = object.creation_timestamp().map_or(Timestamp::MAX, |time| time.0);
        let order = (created, *self.arrival.get_or_insert_with(version));
        let claim = Claim { order, pod: pod.into(), application: application.cloned(), has_pod };
        self.context.clusters.board.post(cluster, claim, &self.wake)
    }

    fn withdraw(&mut self) {
        if let Some((cluster, pod)) = self.claim.take() {
            self.context.clusters.board.withdraw(&cluster, &pod);
        }
    }

    /// Looks for its files, and makes its pod if it has been admitted. Returns what is in the way. After an error the pod
    /// may exist, so its claim must stand.
    async fn start(
        &mut self,
        owner: &Owner<'_, Application>,
        run: &Run<'_>,
        application: &ValidApplication,
        admitted: Option<&Site>,
    ) -> Result<Option<Explanation>, Error> {
        if let Some(name) = application.config_map.as_ref().filter(|_| !self.has_files) {
            let maps = owner.kubernetes.typed::<ConfigMap>(&self.key.namespace);
            self.has_files = owner.kubernetes.call(maps.get_metadata_opt(name)).await?.is_some();
            if !self.has_files {
                let words =
                    format!("there is no ConfigMap {name:?} in its namespace: create it, and this goes on");
                return Ok(Some(Reason::ConfigMapMissing.because(words)));
            }
        }
        let Some((desired, lockstep)) = admitted else { return Ok(None) };
        let builder =
            desired.builder(lockstep, MasterPlan { phase: MasterPhase::Ready, goes_back: false }, 0);
        let mut pod = match drivers::pod(&builder, application, run.status.ended_attempts + 1) {
            Ok(pod) => pod,
            Err(invalid) => return Ok(Some(Reason::InvalidSpec.because(invalid.to_string()))),
        };
        // The kubelet keeps to it while the operator is away.
        let left = run
            .deadline()
            .map(|deadline| elapsed(run.now, deadline))
            .or(span(run.object.spec.timeout.as_ref()));
        if let Some((spec, left)) = pod.spec.as_mut().zip(left) {
            spec.active_deadline_seconds = Some(left.as_secs().clamp(2, i32::MAX as u64).cast_signed());
        }
        let refused = |reason: Reason, words: &str| {
            Ok(Some(reason.because(format!("Kubernetes refuses its driver: {words}"))))
        };
        match owner.create_pod(&pod.name_any(), &pod).await {
            Ok(Outcome::NameTaken) => {
                refused(Reason::NameTaken, &format!("another's pod is named {}", pod.name_any()))
            }
            Ok(_) => Ok(None),
            Err(error) if matches!(error.code(), Some(413 | 422)) => {
                refused(Reason::InvalidSpec, &error.to_string())
            }
            Err(error) if matches!(error.code(), Some(400 | 403)) => {
                refused(Reason::CreateRefused, &error.to_string())
            }
            Err(error) => Err(error),
        }
    }

    /// Writes the outcome of an attempt.
    async fn report(
        &self,
        owner: &Owner<'_, Application>,
        run: &Run<'_>,
        cluster: &ObjectKey,
        next: &ApplicationStatus,
    ) -> Result<(), Error> {
        if !owner.advance_status(next).await? {
            return Ok(());
        }
        // What follows from a status is done once that is stored.
        self.wake.notify_one();
        if next.end_time != run.status.end_time {
            self.context.metrics.ended(cluster, next.phase);
        }
        let text = format!("{}. {}", next.phase, next.message).trim_end().into();
        let note = Note {
            warning: next.phase != Phase::Succeeded,
            action: "Run".into(),
            reason: next.reason.clone(),
            text,
        };
        publish(owner.kubernetes, run.object.object_ref(&()), note, run.now).await;
        Ok(())
    }

    fn count(&mut self, new: Option<(ObjectKey, Phase)>) {
        let old = std::mem::replace(&mut self.counted, new.clone());
        if let Some((cluster, _)) = new.as_ref().or(old.as_ref()).filter(|_| old != new) {
            self.context.metrics.moved(cluster, old.as_ref().map(|it| it.1), new.as_ref().map(|it| it.1));
        }
    }
}

async fn chore(owner: &Owner<'_, Application>, pod: &PodView, chore: Chore) -> Result<(), Error> {
    match chore {
        Chore::Release => owner.release_pod(&pod.into(), names::OUTCOME_FINALIZER).await.map(drop),
        Chore::Stop => owner.stop_pod(&pod.into()).await.map(drop),
        Chore::Delete => {
            owner.delete_pod(&pod.into(), Some(pod.resource_version.clone()), None).await.map(drop)
        }
    }
}

//! Keeps an Application's place in its Cluster's line, and makes the driver's pod once it is admitted.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use tidepool_api::ObjectKey;
use tidepool_api::application::ValidApplication;
use tidepool_api::reason::{Explanation, Reason};
use tokio::sync::Notify;

use super::current::Current;
use super::predecessors::Lineage;
use super::start::{self, Files};
use crate::cluster::drivers::{AdmissionQueue, Answer, DriverContext, DriverRequest};
use crate::runtime::backoff::{Failure, RETRY};
use crate::runtime::kubernetes::Error;

/// What an Application's task remembers of its way to a driver.
#[derive(Default)]
pub struct Admission {
    /// The resource version in which it was first seen, which orders Applications of the same second.
    arrival: Option<u64>,
    posted: Option<Posted>,
    /// What is missing or refused. That keeps it out of the line for a while.
    pub obstacle: Option<Failure>,
    /// The pod of the attempt for which its files were last found.
    files_found_for: Option<String>,
    /// The Application with the requirements of its program's inline metadata, if that has any.
    with_inline_requirements: Option<Arc<ValidApplication>>,
}

/// The claim that is on a Cluster's board.
struct Posted {
    cluster: ObjectKey,
    pod: String,
}

/// Where an Application stands in this round.
pub struct Position {
    /// It has no pod, and nothing in its own spec or status keeps it from getting one.
    pub may_start: bool,
    /// Why it waits for the driver of an earlier run, if it does.
    pub predecessor: Option<Explanation>,
    /// What its Cluster last said of its claim.
    pub answer: Option<Answer>,
    is_in_line: bool,
    lineage: Lineage,
    /// What its pod is built from, once it is admitted.
    site: Option<DriverContext>,
}

impl Admission {
    /// An edit may be the fix, so everything is tried again at once.
    pub fn spec_changed(&mut self) {
        self.obstacle = None;
        self.files_found_for = None;
        self.with_inline_requirements = None;
    }

    /// Posts the claim of the current attempt, or withdraws it. `wake` is notified of each new answer.
    pub fn request(&mut self, current: &Current, wake: &Arc<Notify>) -> Position {
        let Current { context, run, .. } = *current;
        let has_pod = current.has_pod();
        let had_pod = run.status.driver_pod == current.pod_name;
        let may_start = !has_pod && !had_pod && run.wants_driver() && current.valid.is_ok();
        let lineage = Lineage::of(run.object, &context.cache);
        let predecessor =
            if may_start { context.predecessors.find(&lineage, current.uid(), &context.cache) } else { None };
        let backs_off = self.obstacle.as_ref().is_some_and(|obstacle| obstacle.is_waiting(run.now));
        let is_in_line = may_start && !backs_off && predecessor.is_none();
        // Another look for missing files is no reason to take a place, and with it perhaps a worker.
        let lacks_files = !self.has_files(current) && self.obstacle.is_some();
        let (answer, site) = if has_pod || (is_in_line && !lacks_files) {
            self.post(current, has_pod, wake)
        } else {
            self.withdraw(&context.clusters.admissions);
            (None, None)
        };
        if has_pod {
            context.predecessors.end_create(&lineage, current.uid());
        }
        let site = site.filter(|_| answer == Some(Answer::Admitted));
        Position { may_start, predecessor, answer, is_in_line, lineage, site }
    }

    fn post(
        &mut self,
        current: &Current,
        has_pod: bool,
        wake: &Arc<Notify>,
    ) -> (Option<Answer>, Option<DriverContext>) {
        let Current { context, run, cluster, pod_name, .. } = current;
        let admissions = &context.clusters.admissions;
        if self.posted.as_ref().is_none_or(|posted| posted.pod != *pod_name) {
            self.withdraw(admissions);
            self.posted = Some(Posted { cluster: cluster.clone(), pod: pod_name.clone() });
        }
        let version = || run.object.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0);
        let created = run.object.creation_timestamp().map_or(Timestamp::MAX, |time| time.0);
        let claim = DriverRequest {
            order: (created, *self.arrival.get_or_insert_with(version)),
            pod: pod_name.clone(),
            application: self.application(current),
            has_pod,
            is_last_attempt: run.is_last_attempt(),
        };
        admissions.post(cluster, claim, wake)
    }

    fn has_files(&self, current: &Current) -> bool {
        self.files_found_for.as_ref() == Some(&current.pod_name)
    }

    fn application(&self, current: &Current) -> Option<Arc<ValidApplication>> {
        self.with_inline_requirements.as_ref().or(current.valid.as_ref().ok()).cloned()
    }

    pub fn withdraw(&mut self, admissions: &AdmissionQueue) {
        if let Some(Posted { cluster, pod }) = self.posted.take() {
            admissions.withdraw(&cluster, &pod);
        }
    }

    /// Looks for the Application's files, and makes its pod if it has been admitted.
    pub async fn start(
        &mut self,
        current: &Current<'_>,
        position: &Position,
        wake: &Notify,
    ) -> Result<(), Error> {
        let Current { context, writer, run, .. } = *current;
        let (Ok(written), Some(application)) = (&current.valid, self.application(current)) else {
            return Ok(());
        };
        if !position.is_in_line || current.has_pod() {
            return Ok(());
        }
        // An edit of the program may have mended its requirements.
        let lacks_packages =
            matches!(&position.answer, Some(Answer::Wait(why)) if why.reason == Reason::PackagesFailed);
        if !self.has_files(current) || lacks_packages {
            let inline = match start::look_for_files(writer, &application).await? {
                Files::Found(inline) => inline,
                Files::Unusable(why) => {
                    self.step_out(current, why);
                    return Ok(());
                }
            };
            self.files_found_for = Some(current.pod_name.clone());
            let requirements = written.requirements.over(&inline);
            if requirements != application.requirements {
                self.with_inline_requirements = Some(Arc::new(ValidApplication {
                    requirements,
                    ..ValidApplication::clone(&application)
                }));
                // Its claim was answered for other ones.
                self.withdraw(&context.clusters.admissions);
                self.obstacle = None;
                wake.notify_one();
                return Ok(());
            }
            if self.obstacle.take().is_some() {
                wake.notify_one();
            }
        }
        let Some(site) = &position.site else { return Ok(()) };
        let (lineage, uid) = (&position.lineage, current.uid());
        if let Err(why) =
            context.predecessors.begin_create(lineage, (uid, &current.pod_name), writer.cache, run.now)
        {
            self.step_out(current, why);
            return Ok(());
        }
        let refusal = start::create_driver(writer, run, &application, site).await?;
        context.predecessors.end_create(lineage, uid);
        match refusal {
            Some(why) => self.step_out(current, why),
            None => self.obstacle = None,
        }
        Ok(())
    }

    fn step_out(&mut self, current: &Current, why: Explanation) {
        self.obstacle = Some(Failure::again(self.obstacle.take(), why, current.run.now, RETRY));
        self.withdraw(&current.context.clusters.admissions);
    }
}

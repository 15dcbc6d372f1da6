//! `tidepool rerun`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::runtime::wait::await_condition;
use kube::{Api, Client, Resource, ResourceExt};
use tidepool_api::application::{Application, ApplicationSpec, Timetable};
use tidepool_api::field::duration;
use tidepool_api::{labels, names};
use tidepool_client::pods::DriverView;

use crate::application::{self, has_ended};
use crate::scope::NamespaceArgs;
use crate::submit::{self, DEFAULT_TTL, Files, Manifest, Mode};

/// A driver has 30 seconds to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// An Application that has ended, or one with a schedule
    name: String,
    /// The time that a schedule's run is for, such as 2026-01-31T03:00, in the schedule's time zone [default: now]
    #[arg(long = "for", value_name = "TIME")]
    time: Option<String>,
    /// Print the new Application's name and return. It runs on by itself
    #[arg(long)]
    detach: bool,
    /// How long after its end the new Application is deleted
    #[arg(long, value_name = "TIME", default_value = DEFAULT_TTL)]
    ttl: String,
    #[command(flatten)]
    namespaces: NamespaceArgs,
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        duration("--ttl", &self.ttl)?;
        let (client, original) = application::named(&mut self.namespaces, &self.name).await?;
        let mut again = again(&original, self.time.as_deref(), Timestamp::now())?;
        again.spec.ttl = Some(self.ttl);
        if original.spec.schedule.is_none() {
            wait_for_last_driver(&client, &original).await?;
        }
        let manifest = Manifest::new(again, own_secret(client, &original).await?, uploads(&original)?);
        let mode = if self.detach { Mode::Detach } else { Mode::Wait };
        submit::run_and_exit(manifest, mode, &self.namespaces.scope).await
    }
}

/// A run of a schedule has that schedule's label and the start of its name, and so waits for the others as they do.
fn again(original: &Application, time: Option<&str>, now: Timestamp) -> Result<Application> {
    let name = original.name_any();
    let schedule = original.spec.schedule.as_ref().map(|_| &name).or(original.labels().get(names::SCHEDULE));
    let spec = ApplicationSpec { schedule: None, suspend: false, ..original.spec.clone() };
    let mut again = Application::new(&submit::unique_name(schedule.unwrap_or(&name)), spec);
    again.metadata.namespace = original.namespace();
    again.metadata.labels = Some(labels::inherited(original.labels()));
    again.labels_mut().extend(schedule.map(|schedule| (names::SCHEDULE.into(), schedule.clone())));
    for key in [names::SCHEDULED_TIME, names::UPLOAD] {
        again
            .annotations_mut()
            .extend(original.annotations().get(key).map(|value| (key.into(), value.clone())));
    }
    let Some(written) = &original.spec.schedule else {
        ensure!(time.is_none(), "--for is for an Application with a schedule, and {name} has none");
        ensure!(
            has_ended(original),
            "{name} has not ended: wait for it, or run `tidepool cancel {name}` first"
        );
        // A schedule counts only the runs that it controls.
        let owners = original.owner_references().iter().filter(|_| schedule.is_some());
        again.owner_references_mut().extend(owners.map(|owner| OwnerReference {
            controller: None,
            block_owner_deletion: None,
            ..owner.clone()
        }));
        return Ok(again);
    };
    let timetable = Timetable::try_from(written)?;
    let read = |text| {
        timetable
            .read(text)
            .with_context(|| format!("--for {text:?} is not a time such as 2026-01-31 or 2026-01-31T03:00"))
    };
    let time = time.map_or(Ok(now), read)?;
    ensure!(time <= now, "--for {} is in the future", timetable.show(time));
    again.annotations_mut().insert(names::SCHEDULED_TIME.into(), timetable.show(time));
    again.owner_references_mut().extend(original.owner_ref(&()));
    Ok(again)
}

/// A cancelled Application ends before its driver does, and two drivers of one stream would share its checkpoint.
async fn wait_for_last_driver(client: &Client, original: &Application) -> Result<()> {
    let pod = original.status.as_ref().map_or("", |status| &status.driver_pod);
    if pod.is_empty() {
        return Ok(());
    }
    let has_stopped =
        |found: Option<&Pod>| found.and_then(DriverView::of).is_none_or(|driver| driver.end.is_some());
    let stopped = await_condition(Api::<Pod>::default_namespaced(client.clone()), pod, has_stopped);
    let stopped = tokio::time::timeout(STOP_TIMEOUT, stopped).await;
    stopped.with_context(|| {
        format!("its last driver, pod {pod}, has not stopped: see whether its node is lost")
    })??;
    Ok(())
}

/// The Secret that `submit` made for it, which is deleted with it. A Secret of the user's own is only referred to.
async fn own_secret(client: Client, original: &Application) -> Result<Option<Secret>> {
    let name = original.name_any();
    if original.spec.files.as_ref().is_none_or(|files| files.secret.as_ref() != Some(&name)) {
        return Ok(None);
    }
    let secret: Secret = Api::default_namespaced(client)
        .get(&name)
        .await
        .with_context(|| format!("cannot read the files of {name}"))?;
    let is_owned =
        secret.owner_references().iter().any(|owner| Some(&owner.uid) == original.metadata.uid.as_ref());
    Ok(is_owned.then_some(secret))
}

/// Files that did not fit a Secret are only where they were submitted from.
fn uploads(original: &Application) -> Result<Files> {
    let Some(text) = original.annotations().get(names::UPLOAD) else { return Ok(Files::default()) };
    let check = || {
        let files: Files = serde_json::from_str(text)?;
        files.0.values().try_for_each(|file| file.check_unchanged())?;
        anyhow::Ok(files)
    };
    check().context(
        "its files were too large to keep, and are not on this machine as they were: submit it again",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tidepool_testkit::{merged, typed};

    use super::*;

    fn rerun(original: Value, time: Option<&str>) -> Result<Application> {
        let base =
            json!({"metadata": {"name": "night", "uid": "u"}, "spec": {"cluster": "etl", "main": "a.py"}});
        again(&typed(merged(base, original)), time, "2026-07-01T10:00:00Z".parse().unwrap())
    }

    fn schedule() -> Value {
        json!({"metadata": {"labels": {"team": "a", labels::INSTANCE: "b"}}, "spec": {"suspend": true, "schedule": {"cron": "@daily", "timeZone": "Europe/Berlin"}}})
    }

    #[test]
    fn a_schedule_runs_for_now_or_for_a_past_time() {
        for (time, told) in
            [(None, "2026-07-01T12:00:00+02:00"), (Some("2026-01-31"), "2026-01-31T00:00:00+01:00")]
        {
            let run = rerun(schedule(), time).unwrap();
            assert_eq!(run.annotations()[names::SCHEDULED_TIME], told);
            assert!(run.name_any().starts_with("night-"));
            assert_eq!(json!(run.labels()), json!({"team": "a", names::SCHEDULE: "night"}));
            assert!(run.spec.schedule.is_none() && !run.spec.suspend);
        }
    }

    #[test]
    fn a_run_keeps_its_time_and_not_what_ended_it() {
        let annotations =
            json!({names::SCHEDULED_TIME: "then", names::CANCEL: "true", names::HEARTBEAT: "7"});
        let ended =
            json!({"metadata": {"annotations": annotations}, "status": {"endTime": "2026-07-01T09:00:00Z"}});
        assert_eq!(json!(rerun(ended, None).unwrap().annotations()), json!({names::SCHEDULED_TIME: "then"}));
    }

    #[test]
    fn what_would_not_be_a_rerun_is_refused() {
        for (original, time, words) in [
            (json!({}), None, "has not ended"),
            (json!({}), Some("2026-01-31"), "has none"),
            (schedule(), Some("2026-07-02"), "in the future"),
            (schedule(), Some("yesterday"), "is not a time"),
        ] {
            assert!(rerun(original, time).unwrap_err().to_string().contains(words), "{words}");
        }
    }
}

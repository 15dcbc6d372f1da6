//! The Application that a schedule makes for one run.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use tidepool_api::application::{Application, ApplicationSpec};
use tidepool_api::digest::digest;
use tidepool_api::{labels, names};

use crate::cluster::drivers;

/// The name of the run for a time: its parent's, and the minutes since 1970.
pub fn name_for_time(parent: &Application, due: Timestamp) -> String {
    format!("{}-{}", parent.name_any(), due.as_second() / 60)
}

/// The name of the run that takes the place of an outdated one. It is no longer than the name for a time.
pub fn name_of_successor(parent: &Application, outdated: &str) -> String {
    format!("{}-r{}", parent.name_any(), &digest(outdated.into())[..7])
}

/// `time` is what its driver is told that it runs for.
pub fn run(parent: &Application, name: &str, time: Option<String>) -> Application {
    let parent_name = parent.name_any();
    let mut run = Application::new(name, spec(parent));
    let owner = drivers::owner(&parent_name, &parent.uid().unwrap_or_default());
    run.metadata.owner_references = Some(vec![owner]);

    let mut labels = labels::inherited(parent.labels());
    labels.insert(names::SCHEDULE.into(), parent_name);
    run.metadata.labels = Some(labels);

    run.annotations_mut().insert(names::REVISION.into(), revision(parent));
    run.annotations_mut().extend(time.map(|time| (names::SCHEDULED_TIME.into(), time)));
    run
}

/// Whether the parent has been edited since it made this run.
pub fn is_outdated(parent: &Application, run: &Application) -> bool {
    match run.annotations().get(names::REVISION) {
        // The run's own spec may differ for other reasons: a webhook or a person may have changed it.
        Some(made_from) => *made_from != revision(parent),
        // An earlier release made it.
        None => run.metadata.generation <= Some(1) && run.spec != spec(parent),
    }
}

fn spec(parent: &Application) -> ApplicationSpec {
    ApplicationSpec { schedule: None, ttl: None, suspend: false, ..parent.spec.clone() }
}

fn revision(parent: &Application) -> String {
    digest(json!(spec(parent)))
}

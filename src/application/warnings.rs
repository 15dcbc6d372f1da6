//! The conditions that warn of an Application's own settings. They name a setting, and never its value.

use jiff::Timestamp;
use tidepool_api::application::{Application, ApplicationStatus, settings};
use tidepool_api::reason::{Explanation, Reason};
use tidepool_api::spark_conf;

use crate::runtime::conditions::Conditions;

/// Makes the `next` status have those that hold.
pub fn warn(
    object: &Application,
    previous: &ApplicationStatus,
    next: &mut ApplicationStatus,
    now: Timestamp,
) {
    let conditions = Conditions { previous: &previous.conditions, generation: None, now };
    for (kind, why) in
        [("SecretExposed", exposed_secret(object)), ("SettingsIgnored", ignored_settings(object))]
    {
        next.conditions.retain(|condition| condition.type_ != kind);
        if let Some(why) = why {
            next.conditions.push(conditions.make(kind, true, why.reason.name(), why.message));
        }
    }
}

/// Everyone with Kubernetes' `view` role can read the spec.
fn exposed_secret(object: &Application) -> Option<Explanation> {
    let settings = object.spec.spark_conf.iter().filter_map(|(key, value)| Some((key, value.as_str()?)));
    let keys = spark_conf::exposed(settings)?;
    Some(Reason::SecretInSpec.because(format!(
        "whoever may view this Application or its pod can read {keys} in spec.sparkConf: put the value in a Secret, \
         name that in spec.files.secret, and write ${{secret:KEY}} in its place"
    )))
}

fn ignored_settings(object: &Application) -> Option<Explanation> {
    settings::warning(&object.spec.spark_conf).map(|message| Reason::NoEffect.because(message))
}

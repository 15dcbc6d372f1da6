//! Warns of a password in an Application's own spec, where everyone with Kubernetes' `view` role can read it.

use jiff::Timestamp;
use tidepool_api::application::{Application, ApplicationStatus};
use tidepool_api::reason::Reason;
use tidepool_api::spark_conf;

use crate::runtime::conditions::Conditions;

const SECRET_EXPOSED: &str = "SecretExposed";

/// Makes the `next` status say whether there is one. It names the setting, and never its value.
pub fn warn(
    object: &Application,
    previous: &ApplicationStatus,
    next: &mut ApplicationStatus,
    now: Timestamp,
) {
    next.conditions.retain(|condition| condition.type_ != SECRET_EXPOSED);
    let settings = object.spec.spark_conf.iter().filter_map(|(key, value)| Some((key, value.as_str()?)));
    let Some(keys) = spark_conf::exposed(settings) else { return };
    let why = Reason::SecretInSpec.because(format!(
        "whoever may view this Application or its pod can read {keys} in spec.sparkConf: put the value in a Secret, \
         name that in spec.files.secret, and write ${{secret:KEY}} in its place"
    ));
    let conditions = Conditions { previous: &previous.conditions, generation: None, now };
    next.conditions.push(conditions.make(SECRET_EXPOSED, true, why.reason.name(), why.message));
}

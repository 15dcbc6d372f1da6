//! Makes the pod of an attempt that has been admitted.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tidepool_api::application::{Application, ValidApplication};
use tidepool_api::names;
use tidepool_api::python::Requirements;
use tidepool_api::reason::{Explanation, Reason};

use super::run::Run;
use crate::cluster::drivers::{self, DriverContext};
use crate::cluster::master::MasterPlan;
use crate::runtime::kubernetes::Error;
use crate::runtime::writer::{Outcome, Writer};

/// What the Application's ConfigMap says.
pub enum Files {
    /// With the requirements in the inline metadata of a Python program that is among them.
    Found(Requirements),
    Unusable(Explanation),
}

pub async fn look_for_files(
    writer: &Writer<'_, Application>,
    application: &ValidApplication,
) -> Result<Files, Error> {
    let Some(name) = &application.config_map else { return Ok(Files::Found(Requirements::default())) };
    let maps = writer.kubernetes.typed::<ConfigMap>(&writer.key.namespace);
    let Some(found) = writer.kubernetes.call(maps.get_opt(name)).await? else {
        let message = format!("there is no ConfigMap {name:?} in its namespace: create it, and this goes on");
        return Ok(Files::Unusable(Reason::ConfigMapMissing.because(message)));
    };
    let script =
        found.data.as_ref().and_then(|data| data.get(&application.main)).filter(|_| application.is_python());
    Ok(match Requirements::from_script(&application.main, script.map_or("", String::as_str)) {
        Ok(requirements) => Files::Found(requirements),
        Err(invalid) => Files::Unusable(Reason::InvalidSpec.because(invalid.to_string())),
    })
}

/// Returns why the pod was refused, if it was. After an error the pod may exist, so its claim must stand.
pub async fn create_driver(
    writer: &Writer<'_, Application>,
    run: &Run<'_>,
    application: &ValidApplication,
    (desired, image_and_auth): &DriverContext,
) -> Result<Option<Explanation>, Error> {
    let context = desired.build_context(image_and_auth, MasterPlan::READY, 0);
    let mut pod = match drivers::pod(&context, application, run.status.ended_attempts + 1) {
        Ok(pod) => pod,
        Err(invalid) => return Ok(Some(Reason::InvalidSpec.because(invalid.to_string()))),
    };
    pod.annotations_mut().insert(names::SPEC_DIGEST.into(), run.object.spec.driver_digest());
    let name = pod.name_any();
    let (reason, message) = match writer.create_pod(&name, &pod).await {
        Ok(Outcome::NameTaken) => (Reason::NameTaken, format!("another's pod is named {name}")),
        Ok(_) => return Ok(None),
        Err(error) if matches!(error.code(), Some(413 | 422)) => (Reason::InvalidSpec, error.to_string()),
        Err(error) if matches!(error.code(), Some(400 | 403)) => (Reason::CreateRefused, error.to_string()),
        // That is what a webhook gives that cannot be reached, and it may match no other driver.
        Err(error) if error.code() == Some(500) && !writer.look_for_pod(&name).await? => {
            (Reason::CreateRefused, error.to_string())
        }
        Err(error) => return Err(error),
    };
    Ok(Some(reason.because(format!("Kubernetes refuses its driver: {message}"))))
}

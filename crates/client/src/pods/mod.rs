//! Pure: what is read back from Tidepool's pods, and the names that their builder and their readers share.

mod driver;
mod fault;
mod intent;
mod stop;
mod view;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::api::ObjectMeta;
use tidepool_api::digest::digest;
use tidepool_api::names;

pub use self::driver::{DriverView, End};
pub use self::fault::{Fault, FaultKind};
pub use self::intent::Intent;
pub use self::stop::{Stop, StopCause};
pub use self::view::{ContainerState, PodView, fence_name};

/// A worker's executors run here, and the agent reads their logs.
pub const WORK_DIR: &str = "/var/lib/spark/work";
/// The volume for a master's recovery state.
pub const RECOVERY_VOLUME: &str = "recovery";
/// A master with this variable holds a lock on the file that it names for as long as it lives.
pub const RECOVERY_LOCK: &str = "TIDEPOOL_RECOVERY_LOCK";
/// Spark 3.5 does not know this setting.
pub const MAX_DRIVERS: &str = "spark.deploy.maxDrivers";
/// The name of the port for `tidepool top`, `logs` and `profile`, on an agent that does not have the usual one.
pub const CONTROL_PORT_NAME: &str = "agent-control";
/// Settings ride on the pod itself, so they cannot change under it or be missing when it starts.
pub const CONF_ANNOTATION: &str = "tidepool.dev/spark-conf";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Master,
    Worker,
    Driver,
    Connect,
    Gateway,
    History,
    Metastore,
    /// It installs one set of Python packages, and hands them out.
    Packages,
    /// It removes the shuffle files of ended applications from a shared path.
    Sweeper,
}

/// It has a piece of the Application's UID in it, so that a namesake's pods are not in the way.
pub fn driver_pod_name(application: &str, uid: &str, attempt: u32) -> String {
    format!("{application}-{}-{attempt}", &digest(uid.into())[..5])
}

/// Labels can be copied; this cannot be mistaken.
pub fn controller_uid(metadata: &ObjectMeta) -> Option<String> {
    let mut owners = metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.clone())
}

pub fn spark(spec: &PodSpec) -> Option<&Container> {
    spec.containers.iter().find(|container| container.name == names::CONTAINER)
}

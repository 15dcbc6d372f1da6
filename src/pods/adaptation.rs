//! How a pod is made to suit the rules of its namespace. The dry run finds out which way does.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Written;
use tidepool_api::names;
use tidepool_api::quantity::Quantity;
use tidepool_client::pods::spark;

use super::builder::{empty_dir, mount};

/// For the containers from our own image. The agent comes near it only while it reads a profile or a dump.
const HELPER_LIMITS: [(&str, &str); 2] = [("cpu", "500m"), ("memory", "256Mi")];
const TMP_VOLUME: &str = "tidepool-tmp";

/// Changing it outdates no pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Adaptation {
    pub limits: Limits,
    /// The pod names no user, because the platform assigns one.
    pub assigned_user: bool,
    /// Admission makes the root file system read-only.
    pub read_only: bool,
}

/// Which of our containers state limits that the user's template does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Limits {
    /// All but `spark`, where one executor that passed a limit could end every other.
    #[default]
    Helpers,
    /// For a policy against limits.
    None,
    /// For a quota on limits, or a default limit that is too small.
    All,
    /// All, with requests to match: for a least request, or a bound on the ratio of the two.
    Requested,
}

impl Adaptation {
    /// In order of preference.
    pub fn all() -> impl Iterator<Item = Self> {
        [false, true].into_iter().flat_map(|assigned_user| {
            [Limits::Helpers, Limits::None, Limits::All, Limits::Requested].map(|limits| Self {
                limits,
                assigned_user,
                read_only: false,
            })
        })
    }

    pub fn limits_spark(self) -> bool {
        matches!(self.limits, Limits::All | Limits::Requested)
    }

    /// Completes `spec`, which is the user's template over `ours`. What the user wrote stays.
    pub(super) fn complete(self, spec: &mut PodSpec, ours: &PodSpec) {
        let context = spark(spec).and_then(|spark| spark.security_context.clone()).unwrap_or_default();
        let read_only = self.read_only || context.read_only_root_filesystem == Some(true);
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            let mut all = ours.containers.iter().chain(ours.init_containers.iter().flatten());
            let Some(ours) = all.find(|ours| ours.name == container.name) else { continue };
            self.limits.state(container, ours);
            if container.name == names::AGENT {
                // It can look only into JVMs of its own user and group.
                let own = container.security_context.get_or_insert_default();
                own.run_as_user = own.run_as_user.or(context.run_as_user);
                own.run_as_group = own.run_as_group.or(context.run_as_group);
            }
            // Only where it must be, since it hides whatever the image has there.
            let has_tmp = container.volume_mounts.iter().flatten().any(|mount| mount.mount_path == "/tmp");
            if container.name == names::CONTAINER && read_only && !has_tmp {
                container.volume_mounts.get_or_insert_default().push(mount(TMP_VOLUME, "/tmp"));
                spec.volumes.get_or_insert_default().push(empty_dir(TMP_VOLUME));
            }
        }
    }
}

impl Limits {
    fn state(self, container: &mut Container, ours: &Container) {
        let is_spark = container.name == names::CONTAINER;
        if self == Self::None || (self == Self::Helpers && is_spark) {
            return;
        }
        let resources = container.resources.get_or_insert_default();
        for (name, helper) in HELPER_LIMITS {
            let our_request = ours.resources.as_ref().and_then(|ours| ours.requests.as_ref()?.get(name));
            // A master requests a fraction of the core that it needs to start in good time.
            let least = Written(
                if !is_spark {
                    helper
                } else if name == "cpu" {
                    "1"
                } else {
                    "0"
                }
                .into(),
            );
            let request = resources.requests.as_mut().and_then(|requests| requests.get_mut(name));
            let amounts = our_request.into_iter().chain(request.as_deref());
            let amount = |written: &&Written| written.0.parse::<Quantity>().ok();
            let most = amounts.chain([&least]).max_by_key(amount).unwrap_or(&least).clone();
            let limit = resources.limits.get_or_insert_default().entry(name.into()).or_insert(most);
            if let Some(request) =
                request.filter(|request| self == Self::Requested && Some(&**request) == our_request)
            {
                request.clone_from(limit);
            }
        }
    }
}

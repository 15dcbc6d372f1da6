//! Brings the launcher from our image into the `spark` container, and makes it that container's command.

use k8s_openapi::api::core::v1::Container;
use serde_json::json;
use tidepool_launcher::plan::{Delivery, PROGRAM_IN_IMAGE};
use tidepool_launcher::script::script;

use super::builder::{CONF_DIR, mount};
use super::{OperatorConfig, SparkPod, empty_dir};

const LAUNCHER_VOLUME: &str = "tidepool-launcher";
const SIGNAL_VOLUME: &str = "tidepool-signal";
const SIGNAL_DIR: &str = "/var/lib/spark/signal";
const DELIVERY: Delivery =
    Delivery { folder: "/opt/tidepool/launcher", signal: "/var/lib/spark/signal/delivered" };

/// What a container of our image runs to deliver the launcher.
pub(super) fn install_command() -> Vec<&'static str> {
    [[PROGRAM_IN_IMAGE].as_slice(), &DELIVERY.install_arguments()].concat()
}

impl SparkPod {
    /// Gives `courier`, which runs [`install_command`], the volumes for that.
    pub(super) fn receive_launcher_from(&mut self, courier: &mut Container) {
        let mounts = [mount(LAUNCHER_VOLUME, DELIVERY.folder), mount(SIGNAL_VOLUME, SIGNAL_DIR)];
        courier.volume_mounts.get_or_insert_default().extend(mounts);
        if !self.receives_launcher() {
            self.mount_read_only(DELIVERY.folder, empty_dir(LAUNCHER_VOLUME));
            self.mount(SIGNAL_DIR, empty_dir(SIGNAL_VOLUME));
        }
    }

    /// Gives the `spark` container a copy of that folder of our image, at the same path, if we know the image. It takes
    /// an init container and an emptyDir, because image volumes are not yet on in every supported Kubernetes.
    pub fn copy_from_our_image(&mut self, config: &OperatorConfig, name: &str, folder: &str) -> bool {
        // It brings the launcher too, which Spark then need not wait for.
        let command = [install_command().as_slice(), &["libraries", folder, "/libraries"]].concat();
        let Some(mut copy) = config.container(name, &command) else { return false };
        copy.termination_message_policy = Some("FallbackToLogsOnError".into());
        copy.volume_mounts = Some(vec![mount(name, "/libraries")]);
        self.receive_launcher_from(&mut copy);
        self.spec.init_containers.get_or_insert_default().push(copy);
        // Read-only, so that no application can change the code that the next one loads.
        self.mount_read_only(folder, empty_dir(name));
        true
    }

    fn receives_launcher(&self) -> bool {
        self.spec.volumes.iter().flatten().any(|volume| volume.name == LAUNCHER_VOLUME)
    }

    /// Puts the plan, which must be complete, into the pod. Returns the words that come before Spark's arguments.
    pub(super) fn seal_plan(&mut self) -> [String; 4] {
        let delivery = self.receives_launcher().then_some(DELIVERY);
        if delivery.is_some() {
            self.add_file("plan.json", "tidepool.dev/plan", &json!(self.plan).to_string());
        }
        let script = script(&self.plan, &format!("{CONF_DIR}/plan.json"), delivery);
        // Kubernetes reads `$$` as `$`, and would put a variable's value in place of `$(NAME)`.
        ["bash".into(), "-c".into(), script.replace('$', "$$"), "spark".into()]
    }
}

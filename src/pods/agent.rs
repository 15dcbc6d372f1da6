//! The sidecar that watches a pod's JVMs.

use k8s_openapi::api::core::v1::VolumeMount;
use tidepool_api::names::{self, AGENT_PORT};
use tidepool_api::valid::{KeySet, ValidCluster};
use tidepool_client::pods::{Role, WORK_DIR};
use tidepool_launcher::plan::ENDED_FILE;
use tidepool_wire::key::Purpose;

use super::builder::{mount, port};
use super::gateway::archive_address;
use super::keys::key_variable;
use super::{KEPT_DIR, OperatorConfig, SparkPod, empty_dir, from_field, launcher, variable};

/// An ordinary container after `spark`. As a native sidecar it would start first, and a missing image
/// would hold up the worker.
pub fn add(pod: &mut SparkPod, config: &OperatorConfig, role: Role) {
    let address = format!("0.0.0.0:{AGENT_PORT}");
    // The launcher installs itself for Spark, and then starts the agent again whenever that dies.
    let mut command = launcher::install_command();
    command.extend(["agent", "/usr/local/bin/tidepool-agent", "--listen", &address]);
    let Some(mut agent) = config.container(names::AGENT, &command) else { return };
    agent.ports = Some(vec![port("jvm-metrics", AGENT_PORT)]);
    if role == Role::Worker {
        agent.env = Some(vec![variable("SPARK_WORKER_DIR", WORK_DIR)]);
        agent.volume_mounts = Some(vec![mount("work", WORK_DIR)]);
    }
    if matches!(role, Role::Driver | Role::Connect) {
        agent.env = Some(vec![variable("TIDEPOOL_UNTIL", &format!("{WORK_DIR}/{ENDED_FILE}"))]);
        agent.volume_mounts = Some(vec![VolumeMount { read_only: Some(true), ..mount("work", WORK_DIR) }]);
    }
    // Starting the listener later takes a signal, which kills a JVM that is at its thread limit.
    // Java 21 warns of the probe unless it is allowed by name.
    pod.plan.add_java_options(
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+EnableDynamicAgentLoading -XX:+StartAttachListener",
    );
    pod.receive_launcher_from(&mut agent);
    pod.spec.containers.push(agent);
}

impl SparkPod {
    /// Has the agent ship to the archive. For a `driver`, with the name that people know it by.
    pub fn ship(&mut self, cluster: &ValidCluster, keys: Option<&KeySet>, driver: Option<&str>) {
        let mut variables = Vec::new();
        let mut address = format!("http://{}", archive_address(cluster));
        if let Some(keys) = keys {
            variables.push(key_variable("TIDEPOOL_ARCHIVE_KEY", cluster, keys, Purpose::Agent));
            address += "?key=$(TIDEPOOL_ARCHIVE_KEY)";
        }
        variables.push(variable("TIDEPOOL_ARCHIVE", &address));
        if let Some(name) = driver {
            // A Connect server's pod has the same name each time.
            let id =
                self.metadata.name.clone().filter(|pod| pod != name).unwrap_or("connect-$(POD_UID)".into());
            variables.extend([
                from_field("POD_UID", "metadata.uid"),
                variable("TIDEPOOL_DRIVER", &id),
                variable("TIDEPOOL_DRIVER_NAME", name),
                from_field("TIDEPOOL_DRIVER_USER", &format!("metadata.annotations['{}']", names::USER)),
                variable("TIDEPOOL_DRIVER_DIR", KEPT_DIR),
                variable("TIDEPOOL_DRIVER_DIR_IS_SCRATCH", "true"),
            ]);
            self.mount(KEPT_DIR, empty_dir("kept"));
        }
        let Some(agent) = self.spec.containers.iter_mut().find(|container| container.name == names::AGENT)
        else {
            return;
        };
        agent.env.get_or_insert_default().extend(variables);
        agent.volume_mounts.get_or_insert_default().extend(driver.map(|_| mount("kept", KEPT_DIR)));
    }
}

//! Class-data archives, with which a JVM maps Spark's classes in place of loading and verifying each.
//!
//! ```text
//! master: its launcher, practice.py ─▶ its agent ─┬─▶ a worker's agent ────▶ the worker, its executors
//!                                                 └─▶ a driver's launcher ─▶ the driver
//! ```
//!
//! No job runs in a master's pod, and nothing is ever sent to it, and a worker's jobs have their copy read-only. So no
//! job has a hand in an archive that another maps.

use k8s_openapi::api::core::v1::{EnvVarSource, ResourceFieldSelector, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::json;
use tidepool_api::digest::digest;
use tidepool_api::names;
use tidepool_api::valid::{KeySet, ValidCluster};
use tidepool_client::pods::Role;
use tidepool_launcher::plan::variable::{
    CLASS_DATA_BY_AGENT, CLASS_DATA_KEY, CLASS_DATA_SERVER, MEMORY_LIMIT, RESTART,
};
use tidepool_launcher::plan::{CLASS_DATA_DIR, ClassData};
use tidepool_wire::key::Purpose;
use tidepool_wire::ports::CLASS_DATA_PORT;

use super::builder::{CONF_DIR, from_source, mount};
use super::keys::key_variable;
use super::{SparkPod, empty_dir, variable};

const VOLUME: &str = "tidepool-classes";

impl SparkPod {
    /// Does nothing where there are no agents, since the master's hands the archives out.
    pub(crate) fn use_class_data(&mut self, cluster: &ValidCluster, keys: Option<&KeySet>, role: Role) {
        let Some(agent) = self.spec.containers.iter_mut().find(|container| container.name == names::AGENT)
        else {
            return;
        };
        let server = variable(CLASS_DATA_SERVER, &format!("{}:{CLASS_DATA_PORT}", cluster.master_host()));
        let key = keys.map(|keys| key_variable(CLASS_DATA_KEY, cluster, keys, Purpose::ClassData));
        let folder = variable("TIDEPOOL_CLASS_DATA_DIR", CLASS_DATA_DIR);
        match role {
            Role::Master => {
                agent.env.get_or_insert_default().extend([folder].into_iter().chain(key));
                let read_only = VolumeMount { read_only: Some(true), ..mount(VOLUME, CLASS_DATA_DIR) };
                agent.volume_mounts.get_or_insert_default().push(read_only);
                self.set(variable(RESTART, &digest(json!(cluster.restart_token))));
                self.make_archives();
            }
            Role::Worker => {
                agent.env.get_or_insert_default().extend([folder, server.clone()].into_iter().chain(key));
                agent.volume_mounts.get_or_insert_default().push(mount(VOLUME, CLASS_DATA_DIR));
                self.mount_read_only(CLASS_DATA_DIR, empty_dir(VOLUME));
                self.set(variable(CLASS_DATA_BY_AGENT, "true"));
                self.add_file("jvm/bin/java", "tidepool.dev/java", include_str!("late-java.sh"));
                self.plan.class_data =
                    Some(ClassData::Worker { late_stand_in_home: format!("{CONF_DIR}/jvm") });
            }
            _ => {
                self.mount(CLASS_DATA_DIR, empty_dir(VOLUME));
                self.spark.env.get_or_insert_default().extend(key);
                self.plan.class_data = Some(ClassData::Driver);
            }
        }
        self.set(server);
    }

    /// Moves a master's archives to that volume of its pod's, where the next master finds them. They get no folder of
    /// their own, since the kubelet would make that as root, which some network file systems refuse.
    pub(crate) fn keep_class_data_on(&mut self, volume: &str) {
        self.spec.volumes.iter_mut().for_each(|volumes| volumes.retain(|other| other.name != VOLUME));
        let containers = self.spec.containers.iter_mut().chain([&mut self.spark]);
        let mounts = containers.flat_map(|container| container.volume_mounts.iter_mut().flatten());
        for mount in mounts.filter(|mount| mount.name == VOLUME) {
            mount.name = volume.into();
        }
    }

    fn make_archives(&mut self) {
        self.mount(CLASS_DATA_DIR, empty_dir(VOLUME));
        self.add_file("practice.py", "tidepool.dev/practice", include_str!("practice.py"));
        let (resource, divisor) = ("limits.memory".into(), Some(Quantity("1Mi".into())));
        let resource_field_ref = Some(ResourceFieldSelector { resource, divisor, container_name: None });
        self.set(from_source(MEMORY_LIMIT, EnvVarSource { resource_field_ref, ..Default::default() }));
        self.plan.class_data = Some(ClassData::Master { practice_job: format!("{CONF_DIR}/practice.py") });
    }
}

//! Class-data archives, with which a JVM maps Spark's classes in place of loading and verifying each.
//!
//! ```text
//! master: its launcher, practice.py ─▶ its agent ──the cluster's own pods──▶ their launchers ─▶ worker, executor, driver
//! ```
//!
//! No job runs in a master's pod, and nothing is ever sent to it, so no job has a hand in an archive.

use k8s_openapi::api::core::v1::{EnvVarSource, ResourceFieldSelector, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use tidepool_api::names;
use tidepool_api::valid::ValidCluster;
use tidepool_client::pods::Role;
use tidepool_launcher::plan::variable::{CLASS_DATA_SERVER, MEMORY_LIMIT};
use tidepool_launcher::plan::{CLASS_DATA_DIR, ClassData};
use tidepool_wire::ports::CLASS_DATA_PORT;

use super::builder::{CONF_DIR, from_source, mount};
use super::{SparkPod, empty_dir, variable};

const VOLUME: &str = "tidepool-classes";

impl SparkPod {
    /// Does nothing where there are no agents, since the master's hands the archives out.
    pub(crate) fn use_class_data(&mut self, cluster: &ValidCluster, role: Role) {
        let Some(agent) = self.spec.containers.iter_mut().find(|container| container.name == names::AGENT)
        else {
            return;
        };
        if role == Role::Master {
            agent.env.get_or_insert_default().push(variable("TIDEPOOL_CLASS_DATA_DIR", CLASS_DATA_DIR));
            let read_only = VolumeMount { read_only: Some(true), ..mount(VOLUME, CLASS_DATA_DIR) };
            agent.volume_mounts.get_or_insert_default().push(read_only);
            self.add_file("practice.py", "tidepool.dev/practice", include_str!("practice.py"));
            let (resource, divisor) = ("limits.memory".into(), Some(Quantity("1Mi".into())));
            let resource_field_ref = Some(ResourceFieldSelector { resource, divisor, container_name: None });
            self.set(from_source(MEMORY_LIMIT, EnvVarSource { resource_field_ref, ..Default::default() }));
            self.plan.class_data =
                Some(ClassData::Master { practice_job: format!("{CONF_DIR}/practice.py") });
        } else if role == Role::Worker {
            self.add_file("jvm/bin/java", "tidepool.dev/java", include_str!("late-java.sh"));
            self.plan.class_data = Some(ClassData::Worker { late_stand_in_home: format!("{CONF_DIR}/jvm") });
        } else {
            self.plan.class_data = Some(ClassData::Driver);
        }
        self.mount(CLASS_DATA_DIR, empty_dir(VOLUME));
        self.set(variable(CLASS_DATA_SERVER, &format!("{}:{CLASS_DATA_PORT}", cluster.master_host())));
    }
}

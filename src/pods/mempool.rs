//! A worker's memory pool, and the libraries with which its executors use it.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use tidepool_api::quantity;

use super::{OperatorConfig, SparkPod};

/// Where our image has the libraries, and where the `spark` container gets them.
const LIBRARIES: &str = "/opt/tidepool/lib";

impl SparkPod {
    /// Asks the device plugin for `bytes`, in whole units.
    pub fn add_mempool(&mut self, config: &OperatorConfig, bytes: i64) -> Result<(), String> {
        let size = |bytes| quantity::format("memory", bytes);
        let unit = config.mempool_unit;
        if bytes % unit != 0 {
            return Err(format!(
                "{} is not a multiple of the device plugin's unit, {}: use {}",
                size(bytes),
                size(unit),
                size((bytes / unit + 1).saturating_mul(unit))
            ));
        }
        let limits = self.spark.resources.get_or_insert_default().limits.get_or_insert_default();
        limits.insert(format!("tidepool.dev/mempool-{}", size(unit)), Quantity((bytes / unit).to_string()));
        if self.copy_from_our_image(config, "mempool-libraries", LIBRARIES) {
            // A worker adds its own class path to that of every executor and driver that it starts, and the jar
            // finds the native library beside itself.
            self.plan.add_to_class_path(&format!("{LIBRARIES}/tidepool-mempool.jar"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn worker(image: Option<&str>, mib: i64) -> Result<SparkPod, String> {
        let mut pod = SparkPod::default();
        pod.add_mempool(&OperatorConfig { image: image.map(String::from), ..Default::default() }, mib << 20)?;
        Ok(pod)
    }

    #[test]
    fn pool_is_requested_in_whole_units() {
        let limits = worker(None, 256).unwrap().spark.resources.unwrap().limits;
        assert_eq!(json!(limits), json!({"tidepool.dev/mempool-64Mi": "4"}));
        assert_eq!(
            worker(None, 100).err().unwrap(),
            "100Mi is not a multiple of the device plugin's unit, 64Mi: use 128Mi"
        );
    }

    #[test]
    fn libraries_come_from_our_image_if_the_operator_knows_it() {
        let copies = |image| worker(image, 64).unwrap().spec.init_containers;
        assert_eq!(copies(Some("tidepool:1")).unwrap()[0].image.as_deref(), Some("tidepool:1"));
        assert_eq!(copies(None), None);
    }

    #[test]
    fn jar_joins_the_class_path_that_the_image_already_has() {
        let plan = worker(Some("tidepool:1"), 64).unwrap().plan;
        assert_eq!(plan.trailing_class_path.unwrap(), "/opt/tidepool/lib/tidepool-mempool.jar");
    }
}

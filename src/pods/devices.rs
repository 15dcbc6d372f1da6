//! The custom resources, such as GPUs, that a worker offers to Spark.

use serde_json::{Value, json};
use tidepool_api::names;
use tidepool_api::quantity::Quantity;
use tidepool_api::spark_conf::{self, SparkConf};
use tidepool_api::template::{Template, as_written};
use tidepool_scaling::autoscaler::packing::Devices;

use super::SparkPod;
use super::builder::CONF_DIR;

const FILE_SETTING: &str = "spark.worker.resourcesFile";
const ANNOTATION: &str = "tidepool.dev/spark-resources";
/// Spark wants an address for each, so a resource that is counted in bytes is not one for it.
const MOST: i64 = 1024;

/// What a worker with these settings and this template offers.
pub fn offered(conf: &SparkConf, template: &Template) -> Devices {
    let (mut all, requested) = split(conf, template);
    all.extend(requested);
    all
}

/// Those that the user declares to Spark, and the other extended resources that the template requests.
fn split(conf: &SparkConf, template: &Template) -> (Devices, Devices) {
    let spark = template.spark().unwrap_or(&Value::Null);
    let variables = spark["env"].as_array().into_iter().flatten();
    let options = variables.flat_map(|variable| {
        spark_conf::in_variable(
            variable["name"].as_str().unwrap_or(""),
            variable["value"].as_str().unwrap_or(""),
        )
    });
    let settings: Vec<_> =
        conf.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(options).collect();
    let declared = settings.iter().filter_map(|(key, value)| {
        let name = key.strip_prefix("spark.worker.resource.")?.strip_suffix(".amount")?;
        Some((name.to_owned(), value.trim().parse().ok()?))
    });
    let declared: Devices = declared.collect();
    let amounts =
        ["requests", "limits"].into_iter().flat_map(|kind| spark["resources"][kind].as_object()).flatten();
    let requested = amounts.filter_map(|(resource, amount)| {
        let (domain, name) = resource.split_once('/')?;
        let amount = as_written(amount).parse::<Quantity>().ok()?.units();
        let is_extended = !domain.ends_with("kubernetes.io") && !resource.starts_with(names::PREFIX);
        // A dot would end the name in a setting.
        (is_extended && (1..=MOST).contains(&amount)).then(|| (name.replace('.', "-"), amount as u32))
    });
    let has_own_file = settings.iter().any(|(key, _)| *key == FILE_SETTING);
    let requested = requested.filter(|(name, _)| !has_own_file && !declared.contains_key(name)).collect();
    (declared, requested)
}

/// The setting that [`SparkPod::offer_devices`] needs, if any.
pub fn setting(conf: &SparkConf, template: &Template) -> Option<(String, String)> {
    (!split(conf, template).1.is_empty()).then(|| (FILE_SETTING.into(), format!("{CONF_DIR}/resources.json")))
}

impl SparkPod {
    /// A container sees only its own devices, numbered from zero.
    pub fn offer_devices(&mut self, conf: &SparkConf, template: &Template) {
        let entry = |(name, count): (String, u32)| {
            let addresses: Vec<_> = (0..count).map(|number| number.to_string()).collect();
            json!({"id": {"componentName": "spark.worker", "resourceName": name}, "addresses": addresses})
        };
        let entries: Vec<_> = split(conf, template).1.into_iter().map(entry).collect();
        if !entries.is_empty() {
            self.add_file("resources.json", ANNOTATION, &json!(entries).to_string());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pods::strings;

    #[test]
    fn extended_resources_are_offered_unless_the_user_declares_them() {
        let limits = json!({
            "nvidia.com/gpu": 2, "nvidia.com/mig-1g.5gb": "1", "cpu": 4, "hugepages-2Mi": "64Mi",
            "sgx.intel.com/epc": "10Mi", "tidepool.dev/mempool": 1, "example.com/none": 0,
        });
        let devices = |gpus| Devices::from([("gpu".into(), gpus), ("mig-1g-5gb".into(), 1)]);
        for (options, conf, expected, needs_file) in [
            ("", strings([]), devices(2), true),
            ("-Xss1m -Dspark.worker.resource.gpu.amount=8", strings([]), devices(8), true),
            ("", strings([("spark.worker.resource.gpu.amount", "4")]), devices(4), true),
            ("-Dspark.worker.resourcesFile=/own.json", strings([]), Devices::new(), false),
        ] {
            let env = json!([{"name": "SPARK_WORKER_OPTS", "value": options}]);
            let spark = json!({"name": "spark", "env": env, "resources": {"limits": limits}});
            let template = Template::check("t", &json!({"spec": {"containers": [spark]}})).unwrap();
            assert_eq!(
                (offered(&conf, &template), setting(&conf, &template).is_some()),
                (expected, needs_file)
            );
        }
    }
}

//! The manifests in `examples/`, as tests use them.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::driver::QUICK_JVM;
use crate::paths;

/// The documents of a file under `examples/`.
pub fn load(file: &str) -> Result<Vec<Value>> {
    let path = paths::repo("examples").join(file);
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(tidepool_common::yaml::documents(&text)?)
}

/// The Cluster in a file, cut down to two cores and a test's patience: up to three one-core workers
/// in each group, which go three seconds after they are needed. It makes no class-data archives, which take minutes,
/// and its master never sleeps.
pub fn small_cluster(file: &str) -> Result<Value> {
    let mut cluster = load(file)?.into_iter().find(|each| each["kind"] == "Cluster").context("no Cluster")?;
    let shrink = |template: &mut Value| {
        let spark = template["spec"]["containers"][0].clone();
        let small = json!({"name": "spark", "resources": {"requests": {"cpu": "100m"}}});
        template["spec"]["containers"] = json!([tidepool_testkit::merged(spark, small)]);
    };
    let spec = &mut cluster["spec"];
    for group in spec["workerGroups"].as_array_mut().context("no worker groups")? {
        group["max"] = json!(3);
        group["cores"] = json!(1);
        group["memory"] = json!("1Gi");
        shrink(&mut group["podTemplate"]);
    }
    if let Some(master) = spec.get_mut("master").and_then(Value::as_object_mut) {
        master.remove("sleepAfter");
    }
    spec["speedUps"] = json!({"classData": false});
    spec["autoscaler"]["window"] = json!("3s");
    spec["client"]["sparkConf"]["spark.executor.extraJavaOptions"] = json!(QUICK_JVM);
    spec["client"]["sparkConf"]["spark.driver.extraJavaOptions"] = json!(QUICK_JVM);
    if let Some(connect) = spec.get_mut("connect") {
        connect["memory"] = json!("1Gi");
        shrink(&mut connect["podTemplate"]);
    }
    Ok(cluster)
}

/// Several documents as one, for `Namespace::apply`.
pub fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)})
}

pub fn application(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tidepool.dev/v1alpha1", "kind": "Application", "metadata": {"name": name}, "spec": spec})
}

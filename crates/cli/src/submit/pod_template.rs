//! Reads the driver's pod template from a file, as Spark's own Kubernetes mode takes it or as an Application has it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use tidepool_api::application::Driver;
use tidepool_api::application::kubernetes_settings::{DRIVER_ENV, DRIVER_IMAGE, SHARED_IMAGE, TEMPLATE_FILE};
use tidepool_api::names;
use tidepool_api::spark_conf::SparkConf;

use super::files::LocalFile;

const CONTAINER_SETTING: &str = "spark.kubernetes.driver.podTemplateContainerName";
/// Spark overwrites these, or they are no part of a template.
const OVERWRITTEN: [(&str, &str); 7] = [
    ("", "apiVersion"),
    ("", "kind"),
    ("", "status"),
    ("/metadata", "name"),
    ("/metadata", "generateName"),
    ("/metadata", "namespace"),
    ("/spec", "restartPolicy"),
];

/// Gives `driver` the template that `flag` names, or else the one that Spark's setting does.
pub fn apply(flag: Option<&Path>, conf: &mut SparkConf, driver: &mut Driver) -> Result<()> {
    let setting = conf.remove(TEMPLATE_FILE);
    let sparks = setting.as_deref().map(|path| Path::new(path.strip_prefix("file://").unwrap_or(path)));
    let Some(path) = flag.or(sparks) else { return Ok(()) };
    let mut template = read(path).with_context(|| format!("cannot use the pod template {path:?}"))?;
    read_modes_as_octal(&mut template);
    let is_sparks = flag.is_none() || template["kind"] == "Pod";
    for (parent, field) in OVERWRITTEN {
        template.pointer_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(field));
    }
    let named = conf.remove(CONTAINER_SETTING);
    if let Some(containers) = template.pointer_mut("/spec/containers").and_then(Value::as_array_mut) {
        let wanted = named.as_deref().unwrap_or(names::CONTAINER);
        let at =
            containers.iter().position(|container| container["name"] == wanted).or(is_sparks.then_some(0));
        if let Some(Value::Object(container)) = at.and_then(|at| containers.get_mut(at)) {
            container.insert("name".into(), json!(names::CONTAINER));
            move_secrets(container, conf);
            let image = container.remove("image");
            let has_another = !driver.image.is_empty()
                || conf.contains_key(DRIVER_IMAGE)
                || conf.contains_key(SHARED_IMAGE);
            if let Some(Value::String(image)) = image.filter(|_| !has_another) {
                driver.image = image;
            }
        }
    }
    driver.pod_template = template;
    Ok(())
}

/// Makes a setting of each variable that looks like a secret, so that it goes into the job's Secret with the others.
fn move_secrets(container: &mut Map<String, Value>, conf: &mut SparkConf) {
    let Some(Value::Array(variables)) = container.get_mut("env") else { return };
    variables.retain(|variable| {
        let (Some(name), Some(value)) = (variable["name"].as_str(), variable["value"].as_str()) else {
            return true;
        };
        // The kubelet fills in `$(NAME)`.
        if value.contains("$(") || tidepool_common::secrets::in_value(name, value).is_none() {
            return true;
        }
        conf.entry(format!("{DRIVER_ENV}{name}")).or_insert(value.replace("$$", "$"));
        false
    });
}

/// `0440` is a number to kubectl, and text in the YAML of today.
fn read_modes_as_octal(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(read_modes_as_octal),
        Value::Object(fields) => {
            for (name, field) in fields.iter_mut().filter(|(name, _)| *name != "metadata") {
                let mode = field.as_str().filter(|_| name == "mode" || name == "defaultMode");
                match mode.and_then(|text| u32::from_str_radix(text, 8).ok()) {
                    Some(mode) => *field = json!(mode),
                    None => read_modes_as_octal(field),
                }
            }
        }
        _ => {}
    }
}

fn read(path: &Path) -> Result<Value> {
    ensure!(!path.to_string_lossy().contains("://"), "it must be a file on this machine: download it first");
    let bytes = std::fs::read(LocalFile::at(path)?.path)?;
    match &tidepool_common::yaml::documents(&encoding_rs::UTF_8.decode(&bytes).0)?[..] {
        [template] if template.is_object() => Ok(template.clone()),
        _ => bail!("it must have one Pod, or one template with `metadata` and `spec`"),
    }
}

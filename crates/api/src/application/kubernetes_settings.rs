//! The settings with which Spark's own Kubernetes mode shapes a driver's pod. They do the same here.

use serde_json::{Map, Value, json};

use super::secret_reference;
use crate::field::Invalid;
use crate::names;
use crate::spark_conf::SparkConf;

/// It names a file of the submitter's, so only `tidepool submit` can read it.
pub const TEMPLATE_FILE: &str = "spark.kubernetes.driver.podTemplateFile";
pub const DRIVER_ENV: &str = "spark.kubernetes.driverEnv.";
/// The image of both the driver and the executors.
pub const SHARED_IMAGE: &str = "spark.kubernetes.container.image";
pub const DRIVER_IMAGE: &str = "spark.kubernetes.driver.container.image";
const YARNS_DRIVER_ENV: &str = "spark.yarn.appMasterEnv.";
const VOLUMES: &str = "spark.kubernetes.driver.volumes.";
/// Spark spills to the volumes whose names begin like this.
const SCRATCH_VOLUME: &str = "spark-local-dir-";

#[derive(Default)]
pub(crate) struct DriverPod {
    pub image: Option<String>,
    metadata: Value,
    spec: Value,
    container: Value,
}

/// Whether a setting only refers to an object of Kubernetes', so that its value is no secret whatever its name.
pub(crate) fn is_reference(key: &str) -> bool {
    let kinds =
        [".secrets.", ".secretKeyRef.", ".pullSecrets", ".volumes.", ".label.", ".annotation.", ".selector."];
    key.starts_with("spark.kubernetes.") && kinds.iter().any(|kind| key.contains(kind))
}

pub(crate) fn is_variable(key: &str) -> bool {
    key.starts_with(DRIVER_ENV) || key.starts_with(YARNS_DRIVER_ENV)
}

impl DriverPod {
    /// Takes the settings that it uses out of `conf`. `secret` is the Application's `files.secret`.
    pub fn take_from(conf: &mut SparkConf, secret: Option<&str>) -> Result<Self, Invalid> {
        if conf.contains_key(TEMPLATE_FILE) {
            return Err(invalid(
                TEMPLATE_FILE,
                "names a file: put the template into spec.driver.podTemplate",
            ));
        }
        let mut pod = Self::default();
        pod.take_image(conf);
        pod.take_variables(conf, secret)?;
        pod.take_volumes(conf)?;
        for (prefix, field) in [("label", "labels"), ("annotation", "annotations")] {
            for (key, value) in take_family(conf, &format!("spark.kubernetes.driver.{prefix}.")) {
                pod.metadata[field][key] = json!(value);
            }
        }
        for prefix in ["spark.kubernetes.node.selector.", "spark.kubernetes.driver.node.selector."] {
            for (key, value) in take_family(conf, prefix) {
                pod.spec["nodeSelector"][key] = json!(value);
            }
        }
        if let Some(account) = conf.remove("spark.kubernetes.authenticate.driver.serviceAccountName") {
            pod.spec["serviceAccountName"] = json!(account);
            pod.spec["automountServiceAccountToken"] = json!(true);
        }
        for (setting, field) in [("request", "requests"), ("limit", "limits")] {
            if let Some(cores) = conf.remove(&format!("spark.kubernetes.driver.{setting}.cores")) {
                pod.container["resources"][field]["cpu"] = json!(cores);
            }
        }
        Ok(pod)
    }

    /// A PodTemplateSpec, or null if no setting asks for one.
    pub fn template(&self) -> Value {
        let mut spec = self.spec.clone();
        if !self.container.is_null() {
            spec["containers"] = json!([self.container]);
            spec["containers"][0]["name"] = json!(names::CONTAINER);
        }
        let parts = [("metadata", self.metadata.clone()), ("spec", spec)];
        let parts: Map<_, _> = parts
            .into_iter()
            .filter(|(_, part)| !part.is_null())
            .map(|(name, part)| (name.into(), part))
            .collect();
        if parts.is_empty() { Value::Null } else { parts.into() }
    }

    /// [`SHARED_IMAGE`] stays, since it has no effect on executors.
    fn take_image(&mut self, conf: &mut SparkConf) {
        self.image = conf.remove(DRIVER_IMAGE).or(conf.get(SHARED_IMAGE).cloned());
        if let Some(policy) = conf.remove("spark.kubernetes.container.image.pullPolicy") {
            self.container["imagePullPolicy"] = json!(policy);
        }
        let secrets = conf.remove("spark.kubernetes.container.image.pullSecrets").unwrap_or_default();
        for name in crate::spark_conf::items(&secrets) {
            push(&mut self.spec["imagePullSecrets"], json!({"name": name}));
        }
    }

    fn take_variables(&mut self, conf: &mut SparkConf, secret: Option<&str>) -> Result<(), Invalid> {
        let mut variables = take_family(conf, YARNS_DRIVER_ENV);
        variables.extend(take_family(conf, DRIVER_ENV));
        for (name, value) in variables {
            let variable = match secret.filter(|_| secret_reference::is_in(&value)) {
                Some(secret) => {
                    let problem =
                        "a variable takes a Secret's value only whole: put all of it into the Secret";
                    let key = secret_reference::whole(&value);
                    from_secret(
                        &name,
                        secret,
                        key.ok_or_else(|| invalid(&format!("{DRIVER_ENV}{name}"), problem))?,
                    )
                }
                // Kubernetes would put a variable's value in place of `$(NAME)`.
                None => json!({"name": name, "value": value.replace('$', "$$")}),
            };
            push(&mut self.container["env"], variable);
        }
        let prefix = "spark.kubernetes.driver.secretKeyRef.";
        for (name, value) in take_family(conf, prefix) {
            let Some((secret, key)) = value.split_once(':') else {
                return Err(invalid(&format!("{prefix}{name}"), "must be written SECRET:KEY"));
            };
            push(&mut self.container["env"], from_secret(&name, secret, key));
        }
        Ok(())
    }

    fn take_volumes(&mut self, conf: &mut SparkConf) -> Result<(), Invalid> {
        for (at, (secret, path)) in
            take_family(conf, "spark.kubernetes.driver.secrets.").into_iter().enumerate()
        {
            let name = format!("job-secret-{at}");
            push(&mut self.spec["volumes"], json!({"name": name, "secret": {"secretName": secret}}));
            push(&mut self.container["volumeMounts"], json!({"name": name, "mountPath": path}));
        }
        let mut settings = take_family(conf, VOLUMES);
        let mut scratch = Vec::new();
        while let Some(first) = settings.keys().next().cloned() {
            let [kind, name, _] = first.splitn(3, '.').collect::<Vec<_>>()[..] else {
                return Err(invalid(
                    &format!("{VOLUMES}{first}"),
                    "must be written …volumes.TYPE.NAME.mount.path",
                ));
            };
            let prefix = format!("{kind}.{name}.");
            let volume = Volume { kind, name, settings: take_family(&mut settings, &prefix) };
            let (source, mount) =
                volume.parse().map_err(|problem| invalid(&format!("{VOLUMES}{prefix}*"), &problem))?;
            if name.starts_with(SCRATCH_VOLUME) {
                scratch.extend(mount["mountPath"].as_str().map(String::from));
            }
            push(&mut self.spec["volumes"], source);
            push(&mut self.container["volumeMounts"], mount);
        }
        if !scratch.is_empty() {
            push(&mut self.container["env"], json!({"name": "SPARK_LOCAL_DIRS", "value": scratch.join(",")}));
        }
        Ok(())
    }
}

struct Volume<'a> {
    kind: &'a str,
    name: &'a str,
    /// By keys such as `mount.path` and `options.claimName`.
    settings: SparkConf,
}

impl Volume<'_> {
    /// The pod's volume, and the container's mount of it.
    fn parse(&self) -> Result<(Value, Value), String> {
        // A volume of the same name as one of ours would replace that.
        let name = format!("job-{}", self.name);
        let mut mount = json!({"name": name, "mountPath": self.required("mount.path")?});
        for field in ["subPath", "subPathExpr"] {
            if let Some(value) = self.settings.get(&format!("mount.{field}")) {
                mount[field] = json!(value);
            }
        }
        if self.settings.get("mount.readOnly").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            mount["readOnly"] = json!(true);
        }
        let (field, source) = self.source()?;
        Ok((json!({"name": name, field: source}), mount))
    }

    fn source(&self) -> Result<(&str, Value), String> {
        let option = |name: &str| self.settings.get(&format!("options.{name}"));
        let source = match self.kind {
            "hostPath" => json!({"path": self.required("options.path")?, "type": option("type")}),
            "emptyDir" => json!({"medium": option("medium"), "sizeLimit": option("sizeLimit")}),
            "nfs" => {
                json!({"path": self.required("options.path")?, "server": self.required("options.server")?})
            }
            "persistentVolumeClaim" if self.required("options.claimName")? == "OnDemand" => {
                let spec = json!({
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": option("storageClass"),
                    "resources": {"requests": {"storage": self.required("options.sizeLimit")?}},
                });
                return Ok(("ephemeral", json!({"volumeClaimTemplate": {"spec": spec}})));
            }
            "persistentVolumeClaim" => json!({"claimName": option("claimName")}),
            _ => return Err("has a type other than hostPath, emptyDir, nfs and persistentVolumeClaim".into()),
        };
        Ok((self.kind, source))
    }

    fn required(&self, key: &str) -> Result<&str, String> {
        self.settings.get(key).map(String::as_str).ok_or_else(|| format!("lacks {key}"))
    }
}

/// Takes out the settings whose keys begin with `prefix`, and returns them without it.
fn take_family(conf: &mut SparkConf, prefix: &str) -> SparkConf {
    let family = conf.extract_if(.., |key, _| key.starts_with(prefix));
    family.map(|(key, value)| (key[prefix.len()..].into(), value)).collect()
}

fn from_secret(name: &str, secret: &str, key: &str) -> Value {
    json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}})
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

fn invalid(key: &str, problem: &str) -> Invalid {
    Invalid::new(format!("spec.sparkConf[{key}]"), problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each setting is written without `spark.kubernetes.`.
    fn template(settings: &str) -> Result<Value, Invalid> {
        let pairs = settings.split_whitespace().filter_map(|setting| setting.split_once('='));
        let mut conf = pairs.map(|(key, value)| (format!("spark.kubernetes.{key}"), value.into())).collect();
        let pod = DriverPod::take_from(&mut conf, Some("job"))?;
        assert_eq!(conf, SparkConf::new());
        Ok(pod.template())
    }

    #[test]
    fn without_such_settings_there_is_no_template() {
        assert_eq!(template(""), Ok(Value::Null));
    }

    #[test]
    fn a_variable_stays_text_and_gets_its_secret_from_the_kubelet() {
        let template =
            template("driverEnv.A=$(B) driverEnv.B=${secret:login} driver.secretKeyRef.C=db:password")
                .unwrap();
        let expected = json!([
            {"name": "A", "value": "$$(B)"},
            from_secret("B", "job", "login"),
            from_secret("C", "db", "password"),
        ]);
        assert_eq!(template["spec"]["containers"][0]["env"], expected);
    }

    #[test]
    fn a_claim_on_demand_lives_as_long_as_the_pod_and_can_be_its_scratch_space() {
        let volume = "driver.volumes.persistentVolumeClaim.spark-local-dir-1";
        let settings = ["mount.path=/spill", "options.claimName=OnDemand", "options.sizeLimit=5Gi"];
        let spec =
            &template(&settings.map(|setting| format!("{volume}.{setting}")).join(" ")).unwrap()["spec"];
        let claim = &spec["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["spec"];
        assert_eq!(claim["resources"]["requests"]["storage"], "5Gi");
        assert_eq!(spec["containers"][0]["env"], json!([{"name": "SPARK_LOCAL_DIRS", "value": "/spill"}]));
    }

    #[test]
    fn what_is_incomplete_is_refused_by_name() {
        for (settings, words) in [
            ("driver.secretKeyRef.A=db", "secretKeyRef.A]: must be written SECRET:KEY"),
            ("driverEnv.A=a${secret:b}", "driverEnv.A]: a variable takes a Secret's value only whole"),
            ("driver.volumes.nfs=a", "volumes.nfs]: must be written"),
            ("driver.volumes.nfs.in.mount.path=/in", "volumes.nfs.in.*]: lacks options.path"),
            ("driver.volumes.csi.in.mount.path=/in", "volumes.csi.in.*]: has a type other than"),
            ("driver.podTemplateFile=pod.yaml", "spec.driver.podTemplate"),
        ] {
            let refusal = template(settings).unwrap_err().to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
    }
}

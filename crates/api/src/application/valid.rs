//! An `Application` parsed into what its driver is built from.

use kube::ResourceExt;

use super::settings::{JARS, PACKAGES, PY_FILES, Settings};
use super::{Application, Session, shared, sql};
use crate::field::{Invalid, mebibytes};
use crate::labels::{self, Labels};
use crate::names;
use crate::python::Requirements;
use crate::spark_conf::SparkConf;
use crate::template::Template;

#[derive(Clone, Debug, Default)]
pub struct ValidApplication {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    /// The Application with a schedule that it is a run of.
    pub schedule: Option<String>,
    /// The time that it is the run for, in RFC 3339.
    pub scheduled_time: Option<String>,
    pub main: String,
    pub main_class: Option<String>,
    pub arguments: Vec<String>,
    pub config_map: Option<String>,
    pub secret: Option<String>,
    pub awaits_upload: bool,
    pub is_profiled: bool,
    /// It is a client of the Connect server, and has no JVM.
    pub is_shared: bool,
    pub user: String,
    pub pod_labels: Labels,
    /// With the lists of the spec, as Spark's own settings.
    pub conf: SparkConf,
    /// Its own, without the Cluster's.
    pub requirements: Requirements,
    pub cores: u32,
    pub memory_mib: u32,
    pub image: Option<String>,
    pub template: Template,
}

impl TryFrom<&Application> for ValidApplication {
    type Error = Invalid;

    fn try_from(object: &Application) -> Result<Self, Invalid> {
        let spec = &object.spec;
        if spec.main.starts_with('-') {
            return Err(Invalid::new("spec.main", "would be read as an option: write ./ before it"));
        }
        if let Some(at) = spec.arguments.iter().position(|argument| argument.contains('\0')) {
            return Err(Invalid::new(
                format!("spec.arguments[{at}]"),
                "has a NUL, which no program can be given",
            ));
        }
        if has_ending(&spec.main, ".sql") {
            sql::check(spec)?;
        }
        let secret = spec.files.as_ref().and_then(|files| files.secret.clone());
        let Settings { mut conf, pod, .. } = Settings::sort(&spec.spark_conf, secret.as_deref())?;
        for (field, key, list) in [
            ("pyFiles", PY_FILES, &spec.py_files),
            ("jars", JARS, &spec.jars),
            ("packages", PACKAGES, &spec.packages),
        ] {
            if let Some(at) = list.iter().position(|item| item.contains(',') || item.trim().is_empty()) {
                return Err(Invalid::new(
                    format!("spec.{field}[{at}]"),
                    "must name one: give each an entry of its own",
                ));
            }
            if !list.is_empty() {
                conf.insert(key.into(), list.join(","));
            }
        }
        let template = Template::check("spec.driver.podTemplate", &spec.driver.pod_template)?;
        let application = Self {
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            schedule: object.labels().get(names::SCHEDULE).cloned(),
            scheduled_time: object.annotations().get(names::SCHEDULED_TIME).cloned(),
            main: spec.main.clone(),
            main_class: Some(spec.main_class.clone()).filter(|class| !class.is_empty()),
            arguments: spec.arguments.clone(),
            config_map: spec.files.as_ref().and_then(|files| files.config_map.clone()),
            secret,
            awaits_upload: object.annotations().contains_key(names::UPLOAD),
            is_profiled: spec.profile == Some(true),
            is_shared: spec.session == Session::Shared,
            user: spec.user.clone(),
            pod_labels: labels::check(&spec.pod_labels)?,
            conf,
            requirements: Requirements::of(spec.python.as_ref())?,
            cores: spec.driver.cores.max(1),
            // Spark refuses a heap under 450 MiB, of which the JVM keeps a little for itself.
            memory_mib: mebibytes("spec.driver.memory", &spec.driver.memory, 480)?,
            image: Some(spec.driver.image.clone()).filter(|image| !image.is_empty()).or(pod.image.clone()),
            template: Template::check("spec.sparkConf", &pod.template())?.over(&template),
        };
        if application.is_shared {
            shared::check(spec, &application)?;
        }
        Ok(application)
    }
}

impl ValidApplication {
    pub fn is_python(&self) -> bool {
        has_ending(&self.main, ".py")
    }

    pub fn is_sql(&self) -> bool {
        has_ending(&self.main, ".sql")
    }

    pub fn is_connect_server(&self) -> bool {
        self.uid.is_empty() && self.main_class.as_deref() == Some(names::SERVER_CLASS)
    }
}

/// A signed URL has a query after the file's name.
fn has_ending(main: &str, ending: &str) -> bool {
    main.split('?').next().unwrap_or_default().to_ascii_lowercase().ends_with(ending)
}

/// Reads a size as Spark writes it, such as `4g`. A bare number is in MiB.
pub fn spark_mebibytes(text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit {
        "b" => 0,
        "k" | "kb" => 10,
        "" | "m" | "mb" => 20,
        "g" | "gb" => 30,
        "t" | "tb" => 40,
        _ => return None,
    };
    ((u128::from(number.parse::<u64>().ok()?) << shift) >> 20).try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tidepool_testkit::{merged, typed};

    use super::*;

    fn check(spec: Value) -> Result<ValidApplication, Invalid> {
        (&Application::new("a", typed(merged(json!({"cluster": "etl", "main": "a.py"}), spec)))).try_into()
    }

    #[test]
    fn what_would_not_be_honoured_is_refused_by_name() {
        let conf = |key: &str| (json!({"sparkConf": {key: "x"}}), format!("spec.sparkConf[{key}]"));
        for (spec, field) in [
            conf("spark.master"),
            conf("spark.driver.memory"),
            conf("spark.executor.memory"),
            conf("spark.driver.memoryOverheadFactor"),
            (json!({"main": "--version"}), "spec.main".into()),
            (json!({"jars": ["a.jar", "b.jar,c.jar"]}), "spec.jars[1]".into()),
            (json!({"arguments": ["a\0"]}), "spec.arguments[0]".into()),
            (json!({"python": {"requirements": ["-r a.txt"]}}), "spec.python.requirements[0]".into()),
            (json!({"main": "a.SQL", "arguments": ["day=1", "--day=2"]}), "spec.arguments[1]".into()),
            (json!({"main": "a.sql", "arguments": ["day=1", "day=2"]}), "spec.arguments[1]".into()),
            (json!({"main": "https://a/a.sql?v=1", "mainClass": "A"}), "spec.mainClass".into()),
            (json!({"driver": {"memory": "256Mi"}}), "spec.driver.memory".into()),
        ] {
            assert_eq!(check(spec).unwrap_err().field, field);
        }
    }

    #[test]
    fn sizes_are_read_as_spark_reads_them() {
        let read = ["4g", "4GB", "512", " 512m", "2048k", "1.5g", "4Gi", "g"].map(spark_mebibytes);
        assert_eq!(read, [Some(4096), Some(4096), Some(512), Some(512), Some(2), None, None, None]);
    }
}

//! What a job with `session: Shared` cannot have, since it runs on a server that has started already.

use tidepool_common::text::starts_with_any;

use super::settings::{ARCHIVES, FILES, PY_FILES};
use super::{ApplicationSpec, ValidApplication};
use crate::field::Invalid;
use crate::spark_conf::items;

/// How the settings begin that a driver or an executor reads only at its start. The server refuses any others that it
/// cannot change, but it would take some of these and do nothing with them.
pub const FIXED_SETTINGS: &[&str] = &[
    "spark.cores.max",
    "spark.default.parallelism",
    "spark.driver.",
    "spark.dynamicAllocation.",
    "spark.eventLog.",
    "spark.executor.",
    "spark.executorEnv.",
    "spark.hadoop.",
    "spark.hive.",
    "spark.jars",
    "spark.kryo",
    "spark.memory.",
    "spark.metrics.",
    "spark.plugins",
    "spark.pyspark.",
    "spark.scheduler.",
    "spark.serializer",
    "spark.task.",
];
const OWN_SESSION: &str = "or give the job a session of its own";

pub(super) fn check(spec: &ApplicationSpec, job: &ValidApplication) -> Result<(), Invalid> {
    let refuse = |field: &str, problem: &str| Err(Invalid::new(format!("spec.{field}"), problem));
    if !job.is_python() && !job.is_sql() {
        return refuse(
            "main",
            &format!("must end in .py or .sql in a shared session: name such a file, {OWN_SESSION}"),
        );
    }
    if !is_local(&job.main) {
        return refuse("main", &cannot_download());
    }
    for (field, is_set) in [("jars", !spec.jars.is_empty()), ("packages", !spec.packages.is_empty())] {
        if is_set {
            let problem =
                "cannot be added in a shared session: name them in the Cluster's spec.connect.sparkConf";
            return refuse(field, &format!("{problem}, {OWN_SESSION}"));
        }
    }
    for (field, is_set) in [("mainClass", job.main_class.is_some()), ("profile", job.is_profiled)] {
        if is_set {
            return refuse(
                field,
                &format!("needs a JVM, which a shared job does not have: remove it, {OWN_SESSION}"),
            );
        }
    }
    if let Some(key) = job.conf.keys().find(|key| starts_with_any(key, FIXED_SETTINGS)) {
        let problem =
            "is the same for all jobs in a shared session: move it to the Cluster's spec.connect.sparkConf";
        return refuse(&format!("sparkConf[{key}]"), &format!("{problem}, {OWN_SESSION}"));
    }
    for key in [FILES, ARCHIVES, PY_FILES] {
        let Some(list) = job.conf.get(key) else { continue };
        let field = if key == PY_FILES { "pyFiles".into() } else { format!("sparkConf[{key}]") };
        if !items(list).all(is_local) {
            return refuse(&field, &cannot_download());
        }
    }
    Ok(())
}

fn is_local(address: &str) -> bool {
    address.split_once(":/").is_none_or(|(scheme, _)| ["local", "file"].contains(&scheme))
}

fn cannot_download() -> String {
    format!(
        "has a URL, which a shared job cannot download: put the file in spec.files or in the image, {OWN_SESSION}"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidepool_testkit::{merged, typed};

    use super::*;
    use crate::application::Application;

    #[test]
    fn what_connect_cannot_do_is_refused_by_name() {
        let conf = |key: &str, value| json!({"sparkConf": {key: value}});
        for (spec, field) in [
            (json!({"main": "local:///a.sql", "pyFiles": ["b.py"]}), None),
            (conf("spark.sql.shuffle.partitions", "1"), None),
            (conf("spark.myapp.day", "1"), None),
            (json!({"main": "a.jar"}), Some("spec.main")),
            (json!({"main": "s3a://lake/a.py"}), Some("spec.main")),
            (json!({"jars": ["a.jar"]}), Some("spec.jars")),
            (json!({"profile": true}), Some("spec.profile")),
            (json!({"pyFiles": ["a.py", "https://a/b.zip"]}), Some("spec.pyFiles")),
            (conf("spark.executor.memory", "2g"), Some("spec.sparkConf[spark.executor.memory]")),
            (conf("spark.hadoop.fs.s3a.endpoint", "a"), Some("spec.sparkConf[spark.hadoop.fs.s3a.endpoint]")),
        ] {
            let spec = merged(json!({"cluster": "etl", "main": "a.py", "session": "Shared"}), spec);
            let refusal = ValidApplication::try_from(&Application::new("a", typed(spec.clone()))).err();
            assert_eq!(refusal.as_ref().map(|refusal| refusal.field.as_str()), field, "{spec}");
        }
    }
}

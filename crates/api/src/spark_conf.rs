//! Spark settings as users write them, checked, and written out as a Java properties file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use serde_json::Value;

use super::application::{kubernetes_settings, spark_mebibytes};
use super::field::Invalid;
use super::template::as_written;

pub type SparkConf = BTreeMap<String, String>;

pub const SHUFFLE_SERVICE: &str = "spark.shuffle.service.enabled";
pub const AUTHENTICATE: &str = "spark.authenticate";
pub const CORES_MAX: &str = "spark.cores.max";
pub const EXECUTOR_CORES: &str = "spark.executor.cores";
/// The first that is set counts.
pub const OVERHEAD_FACTORS: [&str; 2] =
    ["spark.driver.memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor"];

const FENCE: &str = "the fence that stops workers safely rests on it";
const PROXY: &str = "the operator reads the master, the workers and the drivers through it";
const SECRET: &str = "it would show the secret to anyone who can read pods or ConfigMaps: use authSecretRef";

/// Keys that nobody may set, or with a trailing `.` whole families of them.
const FORBIDDEN: &[(&str, &str)] = &[("spark.authenticate.secret", SECRET)];

/// The same, for the master and the workers only.
const FORBIDDEN_FOR_DAEMONS: &[(&str, &str)] = &[
    ("spark.decommission.enabled", FENCE),
    ("spark.master.ui.decommission.allow.mode", FENCE),
    ("spark.worker.ui.retainedExecutors", FENCE),
    ("spark.ui.reverseProxy", PROXY),
    ("spark.ui.reverseProxyUrl", PROXY),
    ("spark.ui.proxyBase", PROXY),
    ("spark.ui.filters", PROXY),
    ("spark.acls.enable", PROXY),
    ("spark.ssl.enabled", PROXY),
    ("spark.ssl.standalone.", PROXY),
    ("spark.master.ui.port", PROXY),
    ("spark.worker.ui.port", PROXY),
    ("spark.shuffle.service.port", "the client settings and the NetworkPolicy name this port"),
    ("spark.deploy.recoveryMode", "the operator manages recovery: use master.storage"),
    ("spark.deploy.recoveryDirectory", "the operator manages recovery: use master.storage"),
    (AUTHENTICATE, "it follows spec.authentication"),
];

const LINK: &str = "the driver's link to its cluster rests on it: remove it";

/// What ties a driver to its cluster. An Application's values for these are dropped, and a Connect server's refused.
const LINKS: &[(&str, &str)] = &[
    ("spark.submit.deployMode", "the driver always runs in a pod of its own: remove it"),
    ("spark.driver.host", LINK),
    ("spark.driver.bindAddress", LINK),
    ("spark.driver.port", LINK),
    ("spark.driver.blockManager.port", LINK),
    ("spark.blockManager.port", LINK),
    ("spark.shuffle.service.port", LINK),
    ("spark.authenticate.secret", SECRET),
];

/// The keys that an Application may not set.
const FORBIDDEN_FOR_APPLICATIONS: &[(&str, &str)] = &[
    ("spark.master", "spec.cluster says where it runs"),
    ("spark.remote", "spec.cluster says where it runs"),
    ("spark.tidepool.", LINK),
    ("spark.driver.cores", "it also sizes the pod: use spec.driver.cores"),
    ("spark.driver.memory", "it also sizes the pod: use spec.driver.memory"),
];

/// The same, for a Connect server, before those.
const FORBIDDEN_FOR_CONNECT: &[(&str, &str)] = &[
    ("spark.master", LINK),
    ("spark.connect.grpc.binding.", "the gateway dials port 15002: remove it"),
    (
        "spark.connect.authenticate.token",
        "anyone who can read pods would see it: use spec.connect.tokenSecretRef",
    ),
    ("spark.connect.session.manager.defaultSessionTimeout", "it follows spec.connect.idleTimeout"),
    ("spark.ui.enabled", PROXY),
    ("spark.driver.cores", "it would size only the pod: use spec.connect.podTemplate"),
    ("spark.driver.memory", "it also sizes the pod: use spec.connect.memory"),
    (AUTHENTICATE, "it follows the Cluster's spec.authentication"),
    (
        "spark.kubernetes.",
        "a standalone cluster ignores it: use spec.connect.podTemplate, or the worker groups",
    ),
];

/// What those are anyway, by our doing or by Spark's default. Saying so is no change, and no fault.
const IN_FORCE: &[(&str, &str)] = &[
    ("spark.decommission.enabled", "true"),
    ("spark.master.ui.decommission.allow.mode", "ALLOW"),
    ("spark.worker.ui.retainedExecutors", "1000"),
    ("spark.ui.reverseProxy", "true"),
    ("spark.ui.filters", ""),
    ("spark.acls.enable", "false"),
    ("spark.ssl.enabled", "false"),
    ("spark.ssl.standalone.enabled", "false"),
    ("spark.master.ui.port", "8080"),
    ("spark.worker.ui.port", "8081"),
    ("spark.shuffle.service.port", "7337"),
    ("spark.deploy.recoveryMode", "FILESYSTEM"),
];

/// Checks the settings for the master and the workers.
pub(crate) fn for_cluster(
    field: &str,
    written: &BTreeMap<String, Value>,
    authenticates: bool,
) -> Result<SparkConf, Invalid> {
    let authenticate = (AUTHENTICATE, if authenticates { "true" } else { "false" });
    let mut changes = written.clone();
    for (key, ours) in IN_FORCE.iter().chain([&authenticate]) {
        if changes.get(*key).is_some_and(|value| as_written(value).trim().eq_ignore_ascii_case(ours)) {
            changes.remove(*key);
        }
    }
    check(field, &changes, &[FORBIDDEN, FORBIDDEN_FOR_DAEMONS].concat())
}

/// Checks the settings for drivers.
pub fn for_clients(field: &str, written: &BTreeMap<String, Value>) -> Result<SparkConf, Invalid> {
    check(field, written, FORBIDDEN)
}

/// Checks the settings of one Application.
pub(crate) fn for_application(field: &str, written: &BTreeMap<String, Value>) -> Result<SparkConf, Invalid> {
    let conf = for_driver(field, written, FORBIDDEN_FOR_APPLICATIONS)?;
    if let (Some(cap), Some(size)) = (count(&conf, CORES_MAX), count(&conf, EXECUTOR_CORES))
        && cap < size
    {
        let problem = format!(
            "is {cap}, less than the {size} of {EXECUTOR_CORES}, so the job would never get an executor: raise it, \
             or lower {EXECUTOR_CORES}"
        );
        return Err(Invalid::new(format!("{field}[{CORES_MAX}]"), problem));
    }
    Ok(conf)
}

pub(crate) fn is_link(key: &str) -> bool {
    LINKS.iter().any(|(link, _)| *link == key)
}

/// Whether the shuffle service is on, given the value of `spark.shuffle.service.enabled` if a worker has one.
pub fn serves_shuffle(value: Option<&str>) -> bool {
    value.is_none_or(|value| !value.trim().eq_ignore_ascii_case("false"))
}

/// Where a setting's value has what looks like a password. The kubelet takes a driver's variable from a Secret only whole.
pub fn secret_in(key: &str, value: &str) -> Option<Range<usize>> {
    let secret =
        tidepool_common::secrets::in_value(key, value).filter(|_| !kubernetes_settings::is_reference(key))?;
    Some(if kubernetes_settings::is_variable(key) { 0..value.len() } else { secret })
}

/// The first few settings whose values look like passwords, joined by commas.
pub fn exposed<'a>(settings: impl Iterator<Item = (&'a String, &'a str)>) -> Option<String> {
    let exposed = settings.filter(|(key, value)| secret_in(key, value).is_some());
    let keys: Vec<_> = exposed.map(|(key, _)| key.as_str()).take(5).collect();
    (!keys.is_empty()).then(|| keys.join(", "))
}

/// A setting's value, if that is a positive whole number. Spark itself says what is wrong with any other.
pub fn count(conf: &SparkConf, key: &str) -> Option<u32> {
    conf.get(key)?.trim().parse().ok().filter(|number| *number > 0)
}

/// The entries of a setting that is a list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A share of a driver's heap that its pod requests on top.
pub fn overhead_factor(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|factor: &f64| factor.is_finite() && *factor >= 0.0)
}

/// Checks the settings of a Connect server.
pub(crate) fn for_connect(field: &str, written: &BTreeMap<String, Value>) -> Result<SparkConf, Invalid> {
    for_driver(field, written, &[FORBIDDEN_FOR_CONNECT, LINKS, FORBIDDEN_FOR_APPLICATIONS].concat())
}

fn for_driver(
    field: &str,
    written: &BTreeMap<String, Value>,
    forbidden: &[(&str, &str)],
) -> Result<SparkConf, Invalid> {
    let conf = check(field, written, &[FORBIDDEN, forbidden].concat())?;
    for key in ["spark.executor.memory", "spark.driver.memoryOverhead", "spark.driver.minMemoryOverhead"] {
        if let Some(text) = conf.get(key).filter(|text| spark_mebibytes(text).is_none()) {
            let problem = format!("{text:?} is not a size as Spark writes them, such as 512m or 4g");
            return Err(Invalid::new(format!("{field}[{key}]"), problem));
        }
    }
    for key in OVERHEAD_FACTORS {
        if let Some(text) = conf.get(key).filter(|text| overhead_factor(text).is_none()) {
            return Err(Invalid::new(
                format!("{field}[{key}]"),
                format!("{text:?} is not a number such as 0.2"),
            ));
        }
    }
    Ok(conf)
}

fn check(
    field: &str,
    written: &BTreeMap<String, Value>,
    forbidden: &[(&str, &str)],
) -> Result<SparkConf, Invalid> {
    let setting = |(key, value): (&String, &Value)| {
        let invalid = |problem: &str| Invalid::new(format!("{field}[{key}]"), problem);
        let names = |name: &str| key == name || (name.ends_with('.') && key.starts_with(name));
        if let Some((_, why)) = forbidden.iter().find(|(name, _)| names(name)) {
            return Err(invalid(&format!("may not be set, because {why}")));
        }
        if !key.starts_with("spark.") {
            return Err(invalid("Spark ignores keys that do not start with `spark.`: fix or remove it"));
        }
        match value {
            Value::String(text) => Ok((key.clone(), text.clone())),
            Value::Bool(_) | Value::Number(_) => Ok((key.clone(), value.to_string())),
            _ => Err(invalid("must be a string, a number or a boolean: put the value in quotes")),
        }
    };
    written.iter().map(setting).collect()
}

/// A properties file from which Java reads back exactly `conf`.
pub fn properties(conf: &SparkConf) -> String {
    let mut file = String::new();
    for (key, value) in conf {
        escape(&mut file, key, |_, c| " =:".contains(c));
        file.push('=');
        escape(&mut file, value, |at, c| at == 0 && c == ' ');
        file.push('\n');
    }
    file
}

/// A plain value in a file of [`properties`].
pub fn property<'a>(file: &'a str, key: &str) -> Option<&'a str> {
    file.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).map(str::trim)
}

/// The settings that a variable such as `SPARK_WORKER_OPTS` gives a daemon. They win over its file.
pub fn in_variable<'a>(name: &str, value: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
    let options = if name.starts_with("SPARK_") && name.ends_with("_OPTS") { value } else { "" };
    options.split_whitespace().filter_map(|option| option.strip_prefix("-D")?.split_once('='))
}

fn escape(file: &mut String, text: &str, special: impl Fn(usize, char) -> bool) {
    for (at, c) in text.char_indices() {
        if c == '\\' || special(at, c) {
            file.push('\\');
        }
        if c.is_ascii() && !c.is_ascii_control() {
            file.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(file, "\\u{unit:04x}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn daemons(conf: Value) -> Result<SparkConf, Invalid> {
        for_cluster("spec.sparkConf", &serde_json::from_value(conf).unwrap(), false)
    }

    #[test]
    fn unquoted_numbers_and_booleans_work() {
        let conf = daemons(json!({"spark.a": 6, "spark.b": true, "spark.c": 0.5})).unwrap();
        assert_eq!(properties(&conf), "spark.a=6\nspark.b=true\nspark.c=0.5\n");
    }

    #[test]
    fn a_value_cannot_become_another_setting() {
        let conf = daemons(json!({"spark.a b=": " x\nspark.ui.filters=y\\", "spark.é": "🦀"})).unwrap();
        assert_eq!(
            properties(&conf),
            "spark.a\\ b\\==\\ x\\u000aspark.ui.filters=y\\\\\nspark.\\u00e9=\\ud83e\\udd80\n"
        );
    }

    #[test]
    fn each_forbidden_key_is_refused_by_name() {
        for (name, _) in FORBIDDEN.iter().chain(FORBIDDEN_FOR_DAEMONS) {
            let key = if name.ends_with('.') { format!("{name}enabled") } else { name.to_string() };
            let refusal = daemons(json!({&key: "x"})).unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("spec.sparkConf[{key}]: may not be set")), "{refusal}");
        }
        assert!(daemons(json!({"spark.authenticate.enableSaslEncryption": true})).is_ok());
    }

    #[test]
    fn a_setting_that_is_in_force_anyway_changes_nothing() {
        let same = json!({"spark.ui.reverseProxy": "true", "spark.acls.enable": false, "spark.master.ui.port": 8080});
        assert_eq!(daemons(same), Ok(SparkConf::new()));
        assert!(daemons(json!({"spark.ui.reverseProxy": false})).is_err());
        let authenticate = serde_json::from_value(json!({"spark.authenticate": true})).unwrap();
        assert_eq!(for_cluster("c", &authenticate, true), Ok(SparkConf::new()));
        assert!(for_cluster("c", &authenticate, false).is_err());
    }

    #[test]
    fn what_spark_would_ignore_is_refused() {
        assert!(daemons(json!({"worker.timeout": 5})).is_err());
        assert!(daemons(json!({"spark.worker": {"timeout": 5}})).is_err());
    }
}

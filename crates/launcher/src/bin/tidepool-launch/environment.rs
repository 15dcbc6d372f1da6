//! The variables that Spark gets beyond those of its container.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{getgid, getuid};
use sha2::{Digest, Sha256};
use tidepool_launcher::plan::{Plan, STAND_IN_HOME, variable};

use crate::output::say;

pub type Variables = Vec<(&'static str, OsString)>;

const CLASS_PATH: &str = "SPARK_DIST_CLASSPATH";
const PASSWD_FILE: &str = "/tmp/.passwd";

pub fn for_spark(plan: &Plan) -> Result<Variables> {
    let mut variables = Variables::new();
    if let Some(options) = &plan.leading_java_options {
        variables.push(prepend("JAVA_TOOL_OPTIONS", options, " "));
    }
    let class_path =
        join(images_class_path(), ":", plan.trailing_class_path.clone().unwrap_or_default().into());
    if !class_path.is_empty() {
        variables.push((CLASS_PATH, class_path));
    }
    if plan.class_data.is_some() {
        variables.extend(with_stand_in()?);
    }
    let Some(driver) = &plan.driver else { return Ok(variables) };
    if let Some(path) = driver.python_path() {
        variables.push(prepend("PYTHONPATH", &path, ":"));
    }
    if driver.python_hook_dir.is_some() {
        variables.push((variable::PYTHON_MAIN, "true".into()));
    }
    if let Some(file) = &driver.token_file {
        let token = std::fs::read(file).with_context(|| format!("cannot read {file}"))?;
        variables.push((variable::CONNECT_TOKEN, format!("{:x}", Sha256::digest(token)).into()));
    }
    Ok(variables)
}

/// An image whose Spark comes without Hadoop leaves it to its entrypoint, which we bypass, to find that.
fn images_class_path() -> OsString {
    let given = inherited(CLASS_PATH);
    let Some(home) = std::env::var_os("HADOOP_HOME").filter(|_| given.is_empty()) else { return given };
    let printed = Command::new(Path::new(&home).join("bin/hadoop")).arg("classpath").output();
    printed.map(|printed| String::from_utf8_lossy(&printed.stdout).trim().into()).unwrap_or_default()
}

/// Has Spark start each JVM through the launcher.
pub fn with_stand_in() -> Result<Variables> {
    let stand_in = std::env::current_exe()?.with_file_name(STAND_IN_HOME);
    Ok(vec![(variable::REAL_JAVA_HOME, inherited("JAVA_HOME")), ("JAVA_HOME", stand_in.into())])
}

/// Hadoop refuses a user with no name, and a JVM keeps no counters for one. The official images have the library that
/// gives it one, but their entrypoint uses that only for Spark's own Kubernetes mode.
pub fn name_the_user() -> Variables {
    if has_name(&Variables::new()) {
        return Variables::new();
    }
    let user = getuid().as_raw();
    let entry = format!("spark:x:{user}:{}::/tmp:/bin/false\n", getgid().as_raw());
    let library = std::env::var(variable::NSS_WRAPPER).unwrap_or("libnss_wrapper.so".into());
    let wrapper = vec![
        ("NSS_WRAPPER_PASSWD", PASSWD_FILE.into()),
        ("NSS_WRAPPER_GROUP", "/etc/group".into()),
        prepend("LD_PRELOAD", &library, " "),
    ];
    if std::fs::write(PASSWD_FILE, entry).is_ok() && has_name(&wrapper) {
        return wrapper;
    }
    say(&format!("User {user} has no name in this image: add the package libnss-wrapper, or set runAsUser"));
    Variables::new()
}

/// Only a program of the image's own looks names up as its JVM will.
fn has_name(variables: &Variables) -> bool {
    let mut id = Command::new("id");
    id.arg("-un").envs(variables.clone()).stdout(Stdio::null()).stderr(Stdio::null());
    id.status().is_ok_and(|status| status.success())
}

pub fn inherited(name: &str) -> OsString {
    std::env::var_os(name).unwrap_or_default()
}

fn prepend(name: &'static str, ours: &str, separator: &str) -> (&'static str, OsString) {
    (name, join(ours.into(), separator, inherited(name)))
}

/// An empty entry in a path would stand for the current directory.
fn join(mut first: OsString, separator: &str, second: OsString) -> OsString {
    if !first.is_empty() && !second.is_empty() {
        first.push(separator);
    }
    first.push(second);
    first
}

//! Stands in for `java` wherever Spark starts a JVM, and gives each its archive.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use tidepool_launcher::plan::{CONF_FILE, KEY_FILTER, variable};

use super::arguments::{self, Jvm};
use super::class_path::{ClassPath, Jars, may_load_plugin};
use super::{Archive, download};
use crate::environment::inherited;
use crate::process;

pub fn stand_in(arguments: &[OsString]) -> Result<u8> {
    let real_home = inherited(variable::REAL_JAVA_HOME);
    let mut java = Command::new(if real_home.is_empty() {
        "java".into()
    } else {
        Path::new(&real_home).join("bin/java")
    });
    let texts: Option<Vec<String>> =
        arguments.iter().map(|argument| Some(argument.to_str()?.to_owned())).collect();
    let jvm = texts.as_deref().map_or(Jvm::Other, Jvm::of);
    // Only these two lead to further JVMs of Spark's.
    if !matches!(jvm, Jvm::Worker | Jvm::CommandBuilder(_)) {
        if real_home.is_empty() {
            java.env_remove("JAVA_HOME");
        } else {
            java.env("JAVA_HOME", &real_home);
        }
    }
    match texts {
        Some(texts) => java.args(adapt(jvm, texts)?),
        None => java.args(arguments),
    };
    process::exec(&mut java)
}

fn adapt(jvm: Jvm, mut arguments: Vec<String>) -> Result<Vec<String>> {
    let jars = read_jars();
    // The JVMs that make the archives are told of no server.
    let is_practice = inherited(variable::CLASS_DATA_SERVER).is_empty();
    if let Jvm::CommandBuilder(next) = jvm {
        if let Some(archive) = next.filter(|_| !is_practice) {
            download::fetch_in_background(archive, start_timeout(archive));
        }
        let own_jar = jars.starting_with("spark-launcher_");
        return Ok(arguments::for_command_builder(&arguments, &jars.wildcard(), own_jar.as_deref()));
    }
    if jvm == Jvm::Worker {
        arguments::drop_vector_module(&mut arguments);
    }
    if is_practice {
        return for_practice(jvm, &jars, &arguments);
    }
    Ok(with_archive(jvm, &jars, &arguments).unwrap_or(arguments))
}

fn for_practice(jvm: Jvm, jars: &Jars, arguments: &[String]) -> Result<Vec<String>> {
    let Some((class_path, rest)) = arguments::split_class_path(arguments) else {
        return Ok(arguments.to_vec());
    };
    match jars.order(class_path, jvm.archive(), has_content) {
        Ok(ordered) => Ok(arguments::for_practice(ordered.entries.join(":"), rest)),
        Err(entry) => bail!("{entry} is ahead of Spark's jars on the class path"),
    }
}

/// It is `None` for a JVM that has to start without one.
fn with_archive(jvm: Jvm, jars: &Jars, arguments: &[String]) -> Option<Vec<String>> {
    let archive = jvm.archive()?;
    let (class_path, rest) = arguments::split_class_path(arguments)?;
    let variables = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"].map(std::env::var);
    let in_variables = variables.iter().flatten().flat_map(|options| options.split_whitespace());
    if arguments::rule_out_archive(arguments.iter().map(String::as_str).chain(in_variables)) {
        return None;
    }
    let ClassPath { mut entries, left_out } = match jars.order(class_path, Some(archive), has_content) {
        Ok(ordered) => ordered,
        Err(entry) => {
            eprintln!(
                "Starting without a class-data archive, since {entry} is ahead of Spark's jars on the class path"
            );
            return None;
        }
    };
    if !left_out.is_empty() && may_load_plugin(&workers_settings()) {
        entries.extend(left_out);
    }
    let is_here = download::fetch(archive, start_timeout(archive));
    is_here.then(|| arguments::with_archive(archive, entries.join(":"), rest))
}

/// A longer wait would cost a JVM more than its archive saves.
fn start_timeout(archive: Archive) -> Duration {
    match archive {
        Archive::Worker => Duration::from_secs(1),
        Archive::Job => Duration::from_secs(4),
    }
}

pub(super) fn read_jars() -> Jars {
    let folder = format!("{}/jars", process::spark_home().display());
    let mut names: Vec<_> = visible_names(&folder).filter(|name| name.ends_with(".jar")).collect();
    names.sort();
    Jars { folder, names }
}

fn has_content(entry: &str) -> bool {
    Path::new(entry).is_file() || visible_names(entry).next().is_some()
}

fn visible_names(folder: &str) -> impl Iterator<Item = String> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(|name| !name.starts_with('.'))
}

fn workers_settings() -> String {
    let mut settings = std::fs::read_to_string(CONF_FILE).unwrap_or_default();
    for name in ["SPARK_DAEMON_JAVA_OPTS", "SPARK_WORKER_OPTS", "JAVA_TOOL_OPTIONS"] {
        settings += &format!(" {}", inherited(name).display());
    }
    settings.replace(KEY_FILTER, "")
}

//! Which of a job's files the guard's `Stager` has to put into the driver's directory before the driver starts.

use tidepool_api::application::settings::{ARCHIVES, FILE_LISTS, PACKAGES};
use tidepool_api::spark_conf::{SparkConf, items};

const STAGER: &str = "dev.tidepool.guard.Stager";
const JAVA_OPTIONS: &str = "spark.driver.extraJavaOptions";

pub struct Staging {
    /// What spark-submit is given, after the job's settings, to run the stager. It is empty if all files are in place.
    pub arguments: Vec<String>,
    /// The program, as the driver finds it afterwards.
    pub main: String,
}

impl Staging {
    /// Takes the lists of files out of `conf` if they need the stager, which appends them to `properties_file` again.
    pub fn take_from(conf: &mut SparkConf, main: &str, properties_file: &str) -> Self {
        let mut lists = Vec::new();
        let mut staged_main = main.to_owned();
        // Only the stager has the job's packages when it downloads, and they may bring the file system.
        if conf.contains_key(PACKAGES) && is_remote(main) {
            staged_main = file_name(main).into();
            lists.extend(["main".into(), format!("{main}#{staged_main}")]);
        }
        let is_ready = |key: &str| {
            conf.get(key).is_none_or(|list| items(list).all(|item| key != ARCHIVES && is_plain_name(item)))
        };
        if lists.is_empty() && FILE_LISTS.iter().all(|(key, _)| is_ready(key)) {
            return Self { arguments: Vec::new(), main: staged_main };
        }
        for (key, _) in FILE_LISTS {
            lists.extend(conf.remove(key).into_iter().flat_map(|list| [key.into(), list]));
        }
        let java_options =
            format!("{JAVA_OPTIONS}={}", for_stager(conf.get(JAVA_OPTIONS).map_or("", String::as_str)));
        let start = ["--conf", &java_options, "--class", STAGER, "spark-internal", properties_file];
        Self { arguments: start.map(String::from).into_iter().chain(lists).collect(), main: staged_main }
    }
}

/// The name of a file that is in the driver's directory already, with no pattern and no alias.
fn is_plain_name(item: &str) -> bool {
    !item.contains(['/', ':', '#', '*', '?', '[', '{'])
}

fn is_remote(address: &str) -> bool {
    address.split_once(":/").is_some_and(|(scheme, _)| !["local", "file"].contains(&scheme))
}

fn file_name(address: &str) -> &str {
    let path = address.split('?').next().unwrap_or_default();
    path.rsplit('/').next().unwrap_or_default()
}

/// A download may need the job's proxy or trust store, but its agents may be among the files. Our own agent leaves a
/// JVM with the last property alone.
fn for_stager(java_options: &str) -> String {
    let is_agent = |option: &&str| option.starts_with("-javaagent:") || option.starts_with("-agent");
    let kept = java_options.split(' ').filter(|option| !is_agent(option));
    kept.chain(["-Dtidepool.practice"]).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pods::strings;

    #[test]
    fn only_a_file_that_is_not_in_place_costs_a_further_jvm() {
        for (key, list, is_staged) in [
            ("spark.files", "a.conf, two words.txt", false),
            ("spark.archives", "", false),
            ("spark.archives", "env.tgz", true),
            ("spark.files", "a.conf#b.conf", true),
            ("spark.jars", "a.jar,*.jar", true),
            ("spark.submit.pyFiles", "local:///opt/lib.zip", true),
            ("spark.jars", "s3a://lake/a.jar", true),
        ] {
            let mut conf = strings([(key, list)]);
            let staging = Staging::take_from(&mut conf, "s3a://lake/job.py", "f");
            assert_eq!(staging.arguments.ends_with(&[key.into(), list.into()]), is_staged, "{list}");
            assert_eq!((conf.is_empty(), staging.main.as_str()), (is_staged, "s3a://lake/job.py"), "{list}");
        }
    }

    #[test]
    fn a_program_whose_file_system_may_be_in_a_package_is_staged_without_the_jobs_agents() {
        let mut conf = strings([(PACKAGES, "a:b:1"), (JAVA_OPTIONS, "-Dproxy=p -javaagent:a.jar")]);
        let staging = Staging::take_from(&mut conf, "s3a://lake/job.py", "f");
        assert_eq!(staging.main, "job.py");
        assert_eq!(staging.arguments[1], format!("{JAVA_OPTIONS}=-Dproxy=p -Dtidepool.practice"));
        assert_eq!(staging.arguments[5..], ["f", "main", "s3a://lake/job.py#job.py"]);
    }
}

//! Which of a job's files the guard's `Stager` has to put into the driver's directory before the driver starts.

use tidepool_api::application::ValidApplication;
use tidepool_api::application::settings::{ARCHIVES, FILE_LISTS, PACKAGES};
use tidepool_api::spark_conf::{SparkConf, items};
use tidepool_common::text::starts_with_any;
use tidepool_launcher::plan::STAGER_CLASS;

use crate::pods::guard;

/// What the stager takes in place of a setting's name, for the program.
const MAIN: &str = "main";

pub struct Staging {
    /// What spark-submit is given, after the job's settings, to run the stager. It is empty if all files are in place.
    pub arguments: Vec<String>,
    /// The program, as the driver finds it afterwards.
    pub main: String,
}

impl Staging {
    /// Takes the lists of files out of `conf` if they need the stager, which appends them to `properties_file` again.
    pub fn take_from(conf: &mut SparkConf, application: &ValidApplication, properties_file: &str) -> Self {
        let main = application.main.as_str();
        let mut lists = Vec::new();
        let mut staged_main = main.to_owned();
        // Only the stager has the job's packages when it downloads, and they may bring the file system. Spark
        // itself does not download SQL.
        if (conf.contains_key(PACKAGES) || application.is_sql()) && is_remote(main) {
            staged_main = file_name(main).into();
            lists.extend([MAIN.into(), format!("{main}#{staged_main}")]);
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
        let mut arguments = Vec::new();
        for key in ["spark.driver.extraJavaOptions", guard::JAVA_OPTIONS] {
            if let Some(options) = conf.get(key).and_then(|options| without_missing_agents(options)) {
                arguments.extend(["--conf".into(), format!("{key}={options}")]);
            }
        }
        arguments.extend(["--class", STAGER_CLASS, "spark-internal", properties_file].map(String::from));
        arguments.extend(lists);
        Self { arguments, main: staged_main }
    }
}

/// The name of a file that is in the driver's directory already, with no pattern and no alias.
fn is_plain_name(item: &str) -> bool {
    !item.contains(['/', ':', '#', '*', '?', '[', '{'])
}

/// The path of a program that Spark does not fetch, and that is not Spark's own.
pub fn local_path(main: &str) -> Option<&str> {
    let path = main.strip_prefix("local://").or(main.strip_prefix("file://")).unwrap_or(main);
    Some(path).filter(|path| !path.contains(':') && *path != "spark-internal")
}

fn is_remote(address: &str) -> bool {
    address.split_once(":/").is_some_and(|(scheme, _)| !["local", "file"].contains(&scheme))
}

fn file_name(address: &str) -> &str {
    let path = address.split('?').next().unwrap_or_default();
    path.rsplit('/').next().unwrap_or_default()
}

/// The stager has the job's Java options, since a download may need its proxy or its trust store. But an agent may be
/// among the files that it has yet to fetch. `None` if there is none.
fn without_missing_agents(java_options: &str) -> Option<String> {
    let is_jobs_agent = |option: &&str| {
        starts_with_any(option, &["-javaagent:", "-agentpath:"]) && !option.contains(guard::JAR_IN_WORK_DIR)
    };
    let (agents, rest): (Vec<_>, Vec<_>) = java_options.split(' ').partition(is_jobs_agent);
    (!agents.is_empty()).then(|| rest.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pods::strings;

    fn remote_job() -> ValidApplication {
        ValidApplication { main: "s3a://lake/job.py".into(), ..ValidApplication::default() }
    }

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
            let staging = Staging::take_from(&mut conf, &remote_job(), "f");
            assert_eq!(staging.arguments.ends_with(&[key.into(), list.into()]), is_staged, "{list}");
            assert_eq!((conf.is_empty(), staging.main.as_str()), (is_staged, "s3a://lake/job.py"), "{list}");
        }
    }

    #[test]
    fn a_program_whose_file_system_may_be_in_a_package_is_staged_without_the_jobs_agents() {
        let mut conf =
            strings([(PACKAGES, "a:b:1"), ("spark.driver.extraJavaOptions", "-Dproxy=p -javaagent:a.jar")]);
        let staging = Staging::take_from(&mut conf, &remote_job(), "f");
        assert_eq!(staging.main, "job.py");
        assert_eq!(staging.arguments[1], "spark.driver.extraJavaOptions=-Dproxy=p");
        assert_eq!(staging.arguments[5..], ["f", "main", "s3a://lake/job.py#job.py"]);
    }
}

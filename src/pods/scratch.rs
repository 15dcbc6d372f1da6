//! Where a worker's executors write.

use std::path::Path;

use tidepool_api::spark_conf::SparkConf;
use tidepool_api::template::Template;
use tidepool_client::pods::WORK_DIR;

use super::{SparkPod, empty_dir, variable};

const LOCAL_DIR: &str = "/var/lib/spark/local";

impl SparkPod {
    /// A worker heeds only the variable. A directory that is on no volume of the template's gets an `emptyDir`.
    pub fn add_scratch(&mut self, conf: &SparkConf, template: &Template) {
        let written = conf.get("spark.local.dir").into_iter().flat_map(|list| list.split(','));
        let mut directories: Vec<_> = written.map(str::trim).filter(|path| !path.is_empty()).collect();
        if directories.is_empty() {
            directories.push(LOCAL_DIR);
        }
        self.set(variable("SPARK_WORKER_DIR", WORK_DIR));
        self.set(variable("SPARK_LOCAL_DIRS", &directories.join(",").replace('$', "$$")));
        self.mount(WORK_DIR, empty_dir("work"));
        let mounts = template.spark().and_then(|spark| spark["volumeMounts"].as_array());
        let mounts = mounts.into_iter().flatten().filter_map(|mount| mount["mountPath"].as_str());
        let mut covered: Vec<_> = mounts.chain([WORK_DIR]).collect();
        let mut names =
            (0..).map(|number| if number == 0 { "local".into() } else { format!("local-{number}") });
        for directory in directories.into_iter().filter(|directory| directory.starts_with('/')) {
            // The template may replace the volume `local`, so the default one is always there.
            if directory == LOCAL_DIR || !covered.iter().any(|mount| Path::new(directory).starts_with(mount))
            {
                self.mount(directory.trim_end_matches('/'), empty_dir(&names.next().unwrap_or_default()));
                covered.push(directory);
            }
        }
    }
}

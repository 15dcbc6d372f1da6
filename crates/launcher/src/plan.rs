//! What has to happen in a `spark` container before Spark starts, and around a driver.

use serde::{Deserialize, Serialize};

/// Where our image has the launcher.
pub const PROGRAM_IN_IMAGE: &str = "/usr/local/bin/tidepool-launch";
/// The name of its copy in a pod, and so of a driver's first process.
pub const INSTALLED_NAME: &str = "launcher";
/// Beside that copy, a `JAVA_HOME` whose `bin/java` is the launcher.
pub const STAND_IN_HOME: &str = "jvm";

/// The file with Spark's settings.
pub const CONF_FILE: &str = "/etc/tidepool/spark.conf";
/// Where a pod keeps its class-data archives.
pub const CLASS_DATA_DIR: &str = "/var/lib/spark/classes";
/// The servlet filter that closes Spark's pages. Its source is in `guard/`.
pub const KEY_FILTER: &str = "dev.tidepool.guard.KeyFilter";
/// The Spark application that puts a job's files in place before its driver starts. Its source is there too.
pub const STAGER_CLASS: &str = "dev.tidepool.guard.Stager";
/// The one that runs a file of SQL.
pub const SQL_CLASS: &str = "dev.tidepool.guard.SqlJob";
/// The one that removes the shuffle files of ended applications.
pub const SWEEPER_CLASS: &str = "dev.tidepool.guard.ShuffleSweeper";
/// A submitter makes this file in the driver's work directory once it has copied everything there.
pub const UPLOADED_FILE: &str = ".uploaded";
/// The launcher makes this file in the work directory when the driver has ended, so that the agent ends too.
pub const ENDED_FILE: &str = ".ended";

/// Kubernetes merges a container's two streams. So each line of a driver's standard error ends in this white space, by
/// which `tidepool submit` takes them apart again.
pub const ERROR_MARK: &str = " \t  \t \t";

/// The names of environment variables.
pub mod variable {
    /// A worker's deadline for starting, in seconds since 1970.
    pub const START_BY: &str = "TIDEPOOL_START_BY";
    /// The host and port that hand out the class-data archives.
    pub const CLASS_DATA_SERVER: &str = "TIDEPOOL_CLASS_DATA";
    /// The key that it asks for, unless the cluster is open.
    pub const CLASS_DATA_KEY: &str = "TIDEPOOL_CLASS_DATA_KEY";
    /// Set in a worker, where the agent fetches the archives so that no job can write to them.
    pub const CLASS_DATA_BY_AGENT: &str = "TIDEPOOL_CLASS_DATA_BY_AGENT";
    /// With a number, a value of the job's Secret that is on the driver's command line.
    pub const SECRET_PREFIX: &str = "TIDEPOOL_SECRET_";
    /// Where an image has the library that gives a user a name, if the loader would not find it.
    pub const NSS_WRAPPER: &str = "LIBNSS_WRAPPER_PATH";
    /// It changes with each `tidepool restart`, after which a master makes its class-data archives anew.
    pub const RESTART: &str = "TIDEPOOL_RESTART";
    /// The master's memory limit in MiB.
    pub const MEMORY_LIMIT: &str = "TIDEPOOL_MEMORY_LIMIT";
    /// The image's own `JAVA_HOME`, while that variable names the stand-in.
    pub const REAL_JAVA_HOME: &str = "TIDEPOOL_JAVA_HOME";
    /// Tells the guard's Python hook that it is in the driver's own program.
    pub const PYTHON_MAIN: &str = "TIDEPOOL_PYTHON_MAIN";
    /// The line with which a driver asks for its Python packages: their ID, and the key if there is one.
    pub const PACKAGES_REQUEST: &str = "TIDEPOOL_PACKAGES_REQUEST";
    /// The interpreter, if it is not `python3`.
    pub const PYTHON: &str = "PYSPARK_PYTHON";
    /// The token that Spark's Connect server demands.
    pub const CONNECT_TOKEN: &str = "SPARK_CONNECT_AUTHENTICATE_TOKEN";
}

/// It is written and read by the same release, so its format promises nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// A worker that starts after [`variable::START_BY`] waits for this many seconds.
    pub late_start_hold_seconds: Option<u64>,
    /// A master waits for a lock on this file, and keeps it for as long as it lives.
    pub recovery_lock: Option<String>,
    /// These go in front of `JAVA_TOOL_OPTIONS`, so that the image's and the user's options win.
    pub leading_java_options: Option<String>,
    /// This goes at the end of `SPARK_DIST_CLASSPATH`. A variable in the pod's spec would replace the image's value.
    pub trailing_class_path: Option<String>,
    pub class_data: Option<ClassData>,
    /// With this the arguments are for `spark-submit`, and without it for `spark-class`.
    pub driver: Option<Driver>,
    /// With this the container runs no Spark at all.
    pub packages: Option<Packages>,
}

/// Python packages to install once, and then to hand out to drivers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packages {
    pub requirements: Vec<String>,
    /// The requirements are those of Spark's Connect client, and the set is to have PySpark too.
    pub is_connect_client: bool,
    pub uv: String,
    /// The interpreter that Spark's settings name, if they do.
    pub python: Option<String>,
    pub work_dir: String,
    pub port: u16,
    pub termination_log: String,
}

/// A pod's part in its cluster's class-data archives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClassData {
    /// It makes them, from what this Python program loads.
    Master { practice_job: String },
    /// It uses them. If it has to start before the launcher has arrived, this `JAVA_HOME` finds the launcher later.
    Worker { late_stand_in_home: String },
    /// It uses the one for jobs.
    Driver,
}

impl Plan {
    pub fn add_java_options(&mut self, options: &str) {
        let earlier = self.leading_java_options.take();
        self.leading_java_options =
            Some(earlier.map_or_else(|| options.into(), |earlier| format!("{earlier} {options}")));
    }

    pub fn add_to_class_path(&mut self, entry: &str) {
        let earlier = self.trailing_class_path.take();
        self.trailing_class_path =
            Some(earlier.map_or_else(|| entry.into(), |earlier| format!("{earlier}:{entry}")));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Driver {
    pub work_dir: String,
    /// Kubernetes puts this file's text into the container's status.
    pub termination_log: String,
    /// The guard's jar, and the copy that the driver loads, which an upgrade of the operator cannot change under it.
    pub mounted_guard: String,
    pub guard_jar: String,
    /// The operator's settings, and the file that Spark reads, which has the image's `spark-defaults.conf` before them.
    pub mounted_settings: String,
    pub properties_file: String,
    /// The arguments are for the image's Python, in place of `spark-submit`.
    pub is_shared_job: bool,
    /// So many of the arguments are for a run of `spark-submit` that puts the job's files in place, before the driver's.
    pub stager_arguments: usize,
    /// The program, if it is a file that must be there when Spark starts.
    pub local_main: Option<String>,
    /// A mounted ConfigMap and a mounted Secret, whose files are copied into the work directory.
    pub files_dirs: Vec<String>,
    /// Whether a submitter copies further files there.
    pub awaits_upload: bool,
    /// The folder of the guard's `sitecustomize.py`, for a program in Python.
    pub python_hook_dir: Option<String>,
    /// The folder into which the guard unpacks the job's Python packages, or the one with a shared job's client.
    pub packages_dir: Option<String>,
    /// The digest of this file becomes [`variable::CONNECT_TOKEN`].
    pub token_file: Option<String>,
    /// The agent ships the files `output` and `end` of this folder to the archive.
    pub kept_dir: Option<String>,
}

impl Driver {
    /// What goes in front of the image's `PYTHONPATH`.
    pub fn python_path(&self) -> Option<String> {
        let folders =
            Vec::from_iter(self.python_hook_dir.iter().chain(&self.packages_dir).map(String::as_str));
        (!folders.is_empty()).then(|| folders.join(":"))
    }
}

/// How the launcher gets from a container of our image into the `spark` container.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    /// Where the copy goes. The `spark` container cannot write here, so no job can change what the next one runs.
    pub folder: &'a str,
    /// A file on a volume that both can write. The `spark` container makes it a FIFO, and waits by reading it.
    pub signal: &'a str,
}

impl Delivery<'_> {
    /// The arguments with which the launcher installs itself.
    pub fn install_arguments(&self) -> [&str; 3] {
        ["install", self.folder, self.signal]
    }
}

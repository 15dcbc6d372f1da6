//! A shared job's pod: a driver's, with our client in place of `spark-submit`.

use serde::Serialize;
use serde_json::json;
use tidepool_api::application::ValidApplication;
use tidepool_api::application::shared::FIXED_SETTINGS;
use tidepool_api::cluster::SecretRef;
use tidepool_api::field::Invalid;
use tidepool_api::names::{self, CLIENT_SUFFIX};
use tidepool_api::spark_conf::SparkConf;
use tidepool_client::pods::{Role, WORK_DIR, driver_pod_name};
use tidepool_launcher::plan::variable::PYTHON;
use tidepool_wire::exchange::JOB_USER_PREFIX;

use crate::cluster::access::CLIENT_CONFIG;
use crate::cluster::desired::BuildContext;
use crate::cluster::drivers::{self, CommandLine};
use crate::cluster::packages::{self, PackageSet};
use crate::pods::{Jvm, SparkPod, config_map_volume, from_secret, variable};

/// The client's source, by its key in the Cluster's client ConfigMap. A key is the module's name after `shared.`.
pub const CLIENT_FILES: [(&str, &str); 7] = [
    ("shared.__init__.py", include_str!("tidepool_shared/__init__.py")),
    ("shared.__main__.py", include_str!("tidepool_shared/__main__.py")),
    ("shared.files.py", include_str!("tidepool_shared/files.py")),
    ("shared.packages.py", include_str!("tidepool_shared/packages.py")),
    ("shared.plan.py", include_str!("tidepool_shared/plan.py")),
    ("shared.sessions.py", include_str!("tidepool_shared/sessions.py")),
    ("shared.sql.py", include_str!("tidepool_shared/sql.py")),
];
const MODULE: &str = "tidepool_shared";
const CLIENT_DIR: &str = "/etc/tidepool-shared";

/// What the client's `plan.py` reads.
#[derive(Serialize)]
struct Plan {
    user: String,
    /// That of the attempt before.
    earlier_user: Option<String>,
    is_sql: bool,
    client: Download,
    packages: Option<Download>,
    /// The server's executors have only the Cluster's, so the job has to send them its own.
    has_own_packages: bool,
    fixed_settings: &'static [&'static str],
}

#[derive(Serialize)]
struct Download {
    server: String,
    id: String,
    folder: String,
}

/// Refuses a shared job on a Cluster that has no server for it.
pub fn check(context: &BuildContext) -> Result<(), Invalid> {
    let problem = "is Shared, which needs a Connect server: set spec.connect.enabled to true on the Cluster";
    context.cluster.connect.as_ref().map(drop).ok_or_else(|| Invalid::new("spec.session", problem))
}

pub fn pod(context: &BuildContext, job: &ValidApplication, attempt: u32) -> SparkPod {
    let cluster = context.cluster;
    let command_line = CommandLine::for_shared_job(job, MODULE);
    let container = Jvm {
        role: Role::Driver,
        image: job.image.as_ref().unwrap_or(&context.image_and_auth.image),
        arguments: command_line.arguments,
        revision: &job.generation.to_string(),
        conf: SparkConf::new(),
        ports: &[],
        cpu: &job.cores.to_string(),
        memory_mib: job.memory_mib,
    };
    let (mut pod, mut driver) =
        drivers::frame(context, job, driver_pod_name(&job.name, &job.uid, attempt), container);
    pod.spark.env.get_or_insert_default().extend(command_line.variables);
    pod.annotate(names::SHARED, "true");

    let paths = CLIENT_FILES.map(|(key, _)| key.replacen("shared.", &format!("{MODULE}/"), 1));
    let files = Vec::from_iter(CLIENT_FILES.iter().zip(&paths).map(|((key, _), path)| (*key, path.as_str())));
    pod.mount_read_only(
        CLIENT_DIR,
        config_map_volume("tidepool-shared", CLIENT_CONFIG.name(&cluster.name), &files),
    );
    driver.is_shared_job = true;
    driver.packages_dir = Some(CLIENT_DIR.into());
    pod.plan.driver = Some(driver);

    let remote = SecretRef { name: names::child(&cluster.name, CLIENT_SUFFIX), key: "SPARK_REMOTE".into() };
    pod.set(from_secret("SPARK_REMOTE", remote));
    // With keys, that address has the generated token in it.
    let token = cluster.connect.as_ref().and_then(|connect| connect.token.clone());
    if let Some(token) = token.filter(|_| context.keys().is_none()) {
        pod.set(from_secret("TIDEPOOL_CONNECT_TOKEN", token));
    }
    if let Some(python) = packages::interpreter(cluster, job) {
        pod.set(variable(PYTHON, python));
    }
    pod.spark.env.get_or_insert_default().extend(packages::key(context));
    pod.set(variable("TIDEPOOL_SHARED_JOB", &json!(plan(context, job, attempt)).to_string()));
    pod
}

fn plan(context: &BuildContext, job: &ValidApplication, attempt: u32) -> Plan {
    let BuildContext { cluster, image_and_auth, .. } = *context;
    let user = |attempt| format!("{JOB_USER_PREFIX}{}", driver_pod_name(&job.name, &job.uid, attempt));
    let download = |set: PackageSet, folder: &str| Download {
        server: set.server(cluster),
        id: set.id,
        folder: format!("{WORK_DIR}/{folder}"),
    };
    Plan {
        user: user(attempt),
        earlier_user: (attempt > 1).then(|| user(attempt - 1)),
        is_sql: job.is_sql(),
        client: download(PackageSet::connect_client(cluster, image_and_auth, job), ".tidepool-client"),
        packages: PackageSet::of(cluster, image_and_auth, job).map(|set| download(set, ".tidepool-packages")),
        has_own_packages: !job.requirements.is_empty(),
        fixed_settings: FIXED_SETTINGS,
    }
}

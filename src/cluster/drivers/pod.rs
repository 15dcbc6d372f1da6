//! A driver is a bare pod, in client mode, with the cluster's client settings.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use tidepool_api::application::{Application, ValidApplication, spark_mebibytes};
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_api::spark_conf::{EXECUTOR_CORES, SparkConf, count};
use tidepool_client::pods::driver_pod_name;
use tidepool_client::pods::{Role, WORK_DIR};
use tidepool_launcher::plan::{CONF_FILE, Driver};
use tidepool_scaling::autoscaler::packing::ExecutorRequest;
use tidepool_wire::agent::PROFILE_VARIABLE;

use super::command_line::CommandLine;
use super::sizes;
use super::staging::local_path;
use crate::cluster::access::{CLIENT_CONFIG, client};
use crate::cluster::desired::BuildContext;
use crate::cluster::packages::{self, PackageSet};
use crate::cluster::{history, labels, shared, warehouse};
use crate::pods::keys::{IN_THE_ENVIRONMENT, SECRET_SETTING};
use crate::pods::{
    Jvm, KEPT_DIR, SparkPod, config_map_volume, empty_dir, guard, secret_volume, strings, variable,
};
use crate::spark::driver::POD_SETTING;

const SCHEDULED_TIME: &str = "TIDEPOOL_SCHEDULED_TIME";
/// Every one of a job's files can be run, as on YARN and in an executor's directory.
const FILE_MODE: i32 = 0o755;
const FILES_DIR: &str = "/etc/tidepool-files";
const SECRET_FILES_DIR: &str = "/etc/tidepool-secret-files";

fn settings(context: &BuildContext, application: &ValidApplication) -> SparkConf {
    // The official images' user has no home for Ivy to write to.
    let ivy = format!("{WORK_DIR}/.ivy");
    let mut settings = strings([("spark.app.name", &application.name), ("spark.jars.ivy", &ivy)]);
    settings.extend(client::settings(context, &application.conf));
    sizes::limit_executors(&mut settings, &application.conf);
    let [initial, least] =
        ["initial", "min"].map(|which| format!("spark.dynamicAllocation.{which}Executors"));
    if context.cluster.speed_ups.first_executor && !settings.contains_key(&least) {
        settings.entry(initial).or_insert("1".into());
    }
    settings
}

/// One of its executors, as far as its settings say. A shared job has the Connect server's.
pub fn executor(context: &BuildContext, application: &ValidApplication) -> ExecutorRequest {
    let server =
        context.cluster.connect.as_ref().filter(|_| application.is_shared).map(|connect| &*connect.server);
    let settings = settings(context, server.unwrap_or(application));
    let devices = settings.iter().filter_map(|(key, amount)| {
        let name = key.strip_prefix("spark.executor.resource.")?.strip_suffix(".amount")?;
        Some((name.to_owned(), amount.trim().parse().ok()?))
    });
    ExecutorRequest {
        cores_each: Some(count(&settings, EXECUTOR_CORES).unwrap_or(1)),
        memory_each_mib: settings
            .get("spark.executor.memory")
            .and_then(|size| spark_mebibytes(size))
            .unwrap_or(1024),
        devices_each: devices.collect(),
        executors: 1,
        cores: u32::MAX,
    }
}

/// Validation has dealt with a cap of the Application's own, so this one is the Cluster's.
fn check_executor_fits_cap(context: &BuildContext, application: &ValidApplication) -> Result<(), Invalid> {
    let settings = settings(context, application);
    match (count(&settings, EXECUTOR_CORES), client::core_cap(context, &settings)) {
        (Some(size), Some(cap)) if size > cap => Err(Invalid::new(
            format!("spec.sparkConf[{EXECUTOR_CORES}]"),
            format!(
                "is {size}, more than the {cap} at which the Cluster caps a job, so the job would never get an \
                 executor: lower it, or set spark.cores.max"
            ),
        )),
        _ => Ok(()),
    }
}

pub fn pod(context: &BuildContext, application: &ValidApplication, attempt: u32) -> Result<Pod, Invalid> {
    if application.is_profiled && context.cluster.history.is_none() {
        return Err(Invalid::new("spec.profile", "is kept in the archive: set spec.history on the Cluster"));
    }
    packages::check(context, application)?;
    let mut pod = if application.is_shared {
        shared::check(context)?;
        shared::pod(context, application, attempt)
    } else {
        check_executor_fits_cap(context, application)?;
        let name = driver_pod_name(&application.name, &application.uid, attempt);
        begin(context, application, Role::Driver, name, &application.generation.to_string())
    };
    pod.metadata.finalizers = Some(vec![names::OUTCOME_FINALIZER.into()]);
    pod.metadata.owner_references = Some(vec![owner(&application.name, &application.uid)]);
    pod.label(names::APPLICATION, &application.name);
    application.schedule.iter().for_each(|schedule| pod.label(names::SCHEDULE, schedule));
    pod.annotate(names::ATTEMPT, &attempt.to_string());
    if !application.user.is_empty() {
        pod.annotate(names::USER, &application.user);
    }
    let pod =
        pod.into_pod(&application.template.over(&context.cluster.job_template), "spec.driver.podTemplate")?;
    Ok(labels::put_on(pod, context, Some(application)))
}

/// What an Application's driver and a Connect server have in common.
pub fn begin(
    context: &BuildContext,
    application: &ValidApplication,
    role: Role,
    name: String,
    revision: &str,
) -> SparkPod {
    let cluster = context.cluster;
    let theirs = settings(context, application);
    let mut conf = history::event_log(context, &theirs);
    conf.extend(theirs);
    let (cores, heap) = (application.cores.to_string(), application.memory_mib);
    conf.extend(strings([
        (POD_SETTING, &name),
        ("spark.submit.deployMode", "client"),
        ("spark.driver.cores", &cores),
        ("spark.driver.memory", &format!("{heap}m")),
    ]));
    conf.extend(
        application.is_profiled.then(|| (format!("spark.executorEnv.{}", PROFILE_VARIABLE), "true".into())),
    );
    if let Some(time) = &application.scheduled_time {
        conf.insert(format!("spark.executorEnv.{SCHEDULED_TIME}"), time.clone());
    }
    if context.image_and_auth.authenticates() {
        conf.insert(SECRET_SETTING.into(), IN_THE_ENVIRONMENT.into());
    }
    guard::load_in(&mut conf, role);
    let overhead = sizes::driver_overhead_mib(&conf, &application.main, heap);

    let command_line = CommandLine::new(application, &mut conf, &properties_file());
    let jvm = Jvm {
        role,
        image: application.image.as_ref().unwrap_or(&context.image_and_auth.image),
        arguments: command_line.arguments,
        revision,
        conf,
        ports: &[],
        cpu: &cores,
        memory_mib: heap.saturating_add(overhead),
    };
    let (mut pod, mut driver) = frame(context, application, name, jvm);
    pod.spark.env.get_or_insert_default().extend(command_line.variables);
    driver.stager_arguments = command_line.for_stager;
    warehouse::give_key(context, &mut pod);
    if let Some(packages) = PackageSet::of(cluster, context.image_and_auth, application) {
        packages.give_to(context, &mut pod, &mut driver);
    }
    if application.is_profiled {
        pod.set(variable(PROFILE_VARIABLE, "true"));
    }
    pod.plan.add_to_class_path(WORK_DIR);
    context.speed_up(&mut pod, role);
    pod.plan.driver = Some(driver);
    pod
}

fn properties_file() -> String {
    format!("{WORK_DIR}/.tidepool-spark.conf")
}

/// What a job's pod has with a JVM or without: its files, the guard, and its way to the archive. The caller completes
/// the launcher's part, and puts it into the plan.
pub fn frame(
    context: &BuildContext,
    application: &ValidApplication,
    name: String,
    jvm: Jvm,
) -> (SparkPod, Driver) {
    let cluster = context.cluster;
    let mut pod = SparkPod::new(cluster, context.config, context.image_and_auth, context.adaptation, jvm);
    (pod.metadata.name, pod.metadata.namespace) = (Some(name), Some(cluster.namespace.clone()));
    pod.label(names::CLIENT, &cluster.name);
    pod.annotate(names::QUEUE, &cluster.queue);
    pod.annotate(names::SAFE_TO_EVICT, "false");
    pod.spec.restart_policy = Some("Never".into());
    let mut driver = Driver {
        work_dir: WORK_DIR.into(),
        termination_log: "/dev/termination-log".into(),
        local_main: local_path(&application.main).map(String::from),
        awaits_upload: application.awaits_upload,
        mounted_settings: CONF_FILE.into(),
        properties_file: properties_file(),
        ..Default::default()
    };
    pod.mount_guard(
        CLIENT_CONFIG.name(&cluster.name),
        &mut driver,
        application.is_python() || application.is_shared,
    );
    if let Some(time) = &application.scheduled_time {
        pod.set(variable(SCHEDULED_TIME, time));
    }
    pod.mount(WORK_DIR, empty_dir("work"));
    if cluster.history.is_some() {
        pod.ship(cluster, context.keys(), Some(&application.name));
        driver.kept_dir = Some(KEPT_DIR.into());
    }
    if let Some(name) = application.config_map.clone() {
        let mut volume = config_map_volume("tidepool-files", name, &[]);
        volume.config_map.get_or_insert_default().default_mode = Some(FILE_MODE);
        pod.mount_read_only(FILES_DIR, volume);
        driver.files_dirs.push(FILES_DIR.into());
    }
    if let Some(name) = &application.secret {
        let mut volume = secret_volume("tidepool-secret-files", name, &[]);
        volume.secret.get_or_insert_default().default_mode = Some(FILE_MODE);
        pod.mount_read_only(SECRET_FILES_DIR, volume);
        driver.files_dirs.push(SECRET_FILES_DIR.into());
    }
    (pod, driver)
}

pub fn owner(application: &str, uid: &str) -> OwnerReference {
    OwnerReference { kind: Application::kind(&()).into(), ..crate::cluster::desired::owner(application, uid) }
}

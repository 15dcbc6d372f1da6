//! The one builder of Spark's pods.

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, Container, ContainerPort, DownwardAPIVolumeFile, EnvVar, EnvVarSource, KeyToPath,
    ObjectFieldSelector, PersistentVolumeClaimVolumeSource, Pod, PodSecurityContext, PodSpec,
    PodTemplateSpec, Probe, SeccompProfile, SecretKeySelector, SecretVolumeSource, TCPSocketAction, Volume,
    VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use serde_json::json;
use tidepool_api::cluster::SecretRef;
use tidepool_api::field::Invalid;
use tidepool_api::names;
use tidepool_api::spark_conf::{AUTHENTICATE, SparkConf, properties};
use tidepool_api::template::Template;
use tidepool_api::valid::{ImageAndAuth, ValidCluster};
use tidepool_client::pods::{CONF_ANNOTATION, Role};
use tidepool_launcher::plan::{CONF_FILE, Plan};

use super::{
    Adaptation, OffLimits, OperatorConfig, agent, host_network, keys, redaction, requesting, strings,
    unprivileged, variable,
};

/// The `spark` user of the official images. `runAsNonRoot` needs the number.
const USER: i64 = 185;
pub(super) const CONF_DIR: &str = "/etc/tidepool";
/// Quick to start and small. These are for the daemons and the launcher, never for executors. The last makes the serial
/// collector the default. Naming that would keep a JVM from starting if the image or the user names another.
const QUICK_START: &str = "-XX:TieredStopAtLevel=1 -XX:CICompilerCount=1 -XX:+NeverActAsServerClassMachine";
/// What Kubernetes allows for all of an object's annotations.
const ANNOTATION_BYTES: usize = 256 << 10;
const FILES_VOLUME: &str = "tidepool-conf";

/// What every pod of Spark's has.
pub struct Jvm<'a> {
    pub role: Role,
    pub image: &'a str,
    /// For `spark-submit` in a driver, and otherwise for `spark-class`.
    pub arguments: Vec<String>,
    pub revision: &'a str,
    /// What goes into [`CONF_FILE`].
    pub conf: SparkConf,
    pub ports: &'a [(&'a str, u16)],
    /// What its container requests.
    pub cpu: &'a str,
    pub memory_mib: u32,
}

/// A master or a worker.
pub struct Daemon<'a> {
    pub role: Role,
    pub class: &'static str,
    pub arguments: Vec<String>,
    pub revision: &'a str,
    pub heap_mib: u32,
    pub conf: SparkConf,
    pub ports: &'a [(&'a str, u16)],
    /// What its container requests.
    pub cpu: &'a str,
    pub memory_mib: u32,
}

/// A pod in the making.
#[derive(Default)]
pub struct SparkPod {
    pub metadata: ObjectMeta,
    /// Its containers are those that follow `spark`.
    pub spec: PodSpec,
    pub spark: Container,
    /// What the launcher does in the `spark` container.
    pub plan: Plan,
    arguments: Vec<String>,
    adaptation: Adaptation,
    off_limits: OffLimits,
}

impl SparkPod {
    pub fn daemon(
        cluster: &ValidCluster,
        config: &OperatorConfig,
        image_and_auth: &ImageAndAuth,
        adaptation: Adaptation,
        daemon: Daemon,
    ) -> Self {
        let mut settings = strings([
            ("spark.ui.reverseProxy", "true"),
            ("spark.ui.killEnabled", "false"),
            // A worker logs its executors' Java options.
            (redaction::SETTING, &redaction::with_any_key(redaction::PATTERN)),
        ]);
        settings.extend(daemon.conf);
        settings.extend(cluster.spark_conf.clone());
        if image_and_auth.authenticates() {
            settings.insert(AUTHENTICATE.into(), "true".into());
        }
        if let Some(key_set) = &image_and_auth.keys {
            keys::close_pages(&mut settings, key_set);
        }
        let launch = [daemon.class, "--properties-file", CONF_FILE].map(String::from);
        let jvm = Jvm {
            role: daemon.role,
            image: &image_and_auth.image,
            arguments: launch.into_iter().chain(daemon.arguments).collect(),
            revision: daemon.revision,
            conf: settings,
            ports: daemon.ports,
            cpu: daemon.cpu,
            memory_mib: daemon.memory_mib,
        };
        let mut pod = Self::new(cluster, config, image_and_auth, adaptation, jvm);
        pod.set(variable("SPARK_DAEMON_MEMORY", &format!("{}m", daemon.heap_mib)));
        pod.set(variable("SPARK_DAEMON_JAVA_OPTS", QUICK_START));
        if image_and_auth.keys.is_some() {
            pod.mount_filter(cluster);
        }
        pod
    }

    pub fn new(
        cluster: &ValidCluster,
        config: &OperatorConfig,
        image_and_auth: &ImageAndAuth,
        adaptation: Adaptation,
        jvm: Jvm,
    ) -> Self {
        let mut pod = Self {
            metadata: ObjectMeta {
                labels: Some(strings([
                    (names::MANAGED_BY, names::MANAGER),
                    (names::CLUSTER, &cluster.name),
                    (names::ROLE, jvm.role.into()),
                    (names::PROTECTED, "true"),
                ])),
                annotations: Some(strings([
                    (names::REVISION, jvm.revision),
                    (names::LOCKSTEP, &json!(image_and_auth).to_string()),
                    ("kubectl.kubernetes.io/default-container", names::CONTAINER),
                ])),
                ..Default::default()
            },
            spec: restricted(adaptation),
            spark: Container {
                name: names::CONTAINER.into(),
                image: Some(jvm.image.into()),
                ports: Some(jvm.ports.iter().map(|(name, number)| port(name, *number)).collect()),
                resources: Some(requesting(jvm.cpu, jvm.memory_mib)),
                security_context: Some(unprivileged()),
                termination_message_policy: Some("FallbackToLogsOnError".into()),
                ..Default::default()
            },
            plan: Plan::default(),
            arguments: jvm.arguments,
            adaptation,
            off_limits: config.off_limits(&cluster.namespace),
        };
        pod.set(from_field("POD_IP", "status.podIP"));
        pod.set(variable("SPARK_LOCAL_HOSTNAME", "$(POD_IP)"));
        pod.set(variable("SPARK_LAUNCHER_OPTS", QUICK_START));
        if let Some(secret) = keys::spark_secret(cluster, image_and_auth) {
            pod.set(from_secret("_SPARK_AUTH_SECRET", secret));
        }
        let files = Volume {
            name: FILES_VOLUME.into(),
            downward_api: Some(Default::default()),
            ..Default::default()
        };
        pod.mount_read_only(CONF_DIR, files);
        pod.add_file("spark.conf", CONF_ANNOTATION, &properties(&jvm.conf));
        if config.agent && cluster.agent {
            agent::add(&mut pod, config, jvm.role);
        }
        pod
    }

    pub fn label(&mut self, key: &str, value: &str) {
        self.metadata.labels.get_or_insert_default().insert(key.into(), value.into());
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    /// Puts a file into [`CONF_DIR`], by way of an annotation. One that begins with `#!` can be run.
    pub(super) fn add_file(&mut self, name: &str, annotation: &str, text: &str) {
        self.annotate(annotation, text);
        let field_ref = Some(field(&format!("metadata.annotations['{annotation}']")));
        let volume = self.spec.volumes.iter_mut().flatten().find(|volume| volume.name == FILES_VOLUME);
        if let Some(source) = volume.and_then(|volume| volume.downward_api.as_mut()) {
            let mode = text.starts_with("#!").then_some(0o555);
            let file = DownwardAPIVolumeFile { path: name.into(), field_ref, mode, ..Default::default() };
            source.items.get_or_insert_default().push(file);
        }
    }

    /// Replaces what the `spark` container requests.
    pub fn request(&mut self, cpu: &str, memory_mib: u32) {
        self.spark.resources = Some(requesting(cpu, memory_mib));
    }

    /// Sets a variable in the `spark` container.
    pub fn set(&mut self, variable: EnvVar) {
        self.spark.env.get_or_insert_default().push(variable);
    }

    /// The `spark` container is ready once it listens on that port, and is killed if it does not within so many seconds.
    pub fn await_port(&mut self, port: u16, seconds: i32) {
        self.spark.startup_probe = Some(Probe {
            tcp_socket: Some(TCPSocketAction { port: IntOrString::Int(port.into()), host: None }),
            period_seconds: Some(1),
            failure_threshold: Some(seconds),
            ..Default::default()
        });
    }

    /// Gives the `spark` container `volume` at `path`.
    pub fn mount(&mut self, path: &str, volume: Volume) {
        self.add_volume(mount(&volume.name, path), volume);
    }

    pub fn mount_read_only(&mut self, path: &str, volume: Volume) {
        self.add_volume(VolumeMount { read_only: Some(true), ..mount(&volume.name, path) }, volume);
    }

    fn add_volume(&mut self, mount: VolumeMount, volume: Volume) {
        self.spark.volume_mounts.get_or_insert_default().push(mount);
        self.spec.volumes.get_or_insert_default().push(volume);
    }

    /// The same as [`Self::finish`], for a bare pod.
    pub fn into_pod(self, theirs: &Template, field: &str) -> Result<Pod, Invalid> {
        let merged = self.finish(theirs, field)?;
        Ok(Pod { metadata: merged.metadata.unwrap_or_default(), spec: merged.spec, status: None })
    }

    /// Lays the user's template, which is at `field`, over ours.
    pub fn finish(mut self, theirs: &Template, field: &str) -> Result<PodTemplateSpec, Invalid> {
        let launch = self.seal_plan();
        let Self { metadata, mut spec, spark, arguments, adaptation, off_limits, .. } = self;
        let size: usize =
            metadata.annotations.iter().flatten().map(|(key, value)| key.len() + value.len()).sum();
        if size > ANNOTATION_BYTES {
            let problem = format!(
                "the settings ride in a pod's annotations, which would take {} KiB of the {} KiB allowed: \
                 move large values to a mounted file, or what only drivers need to a Cluster's spec.client.sparkConf",
                size.div_ceil(1024),
                ANNOTATION_BYTES >> 10,
            );
            return Err(Invalid::new("spec.sparkConf", problem));
        }
        let command = launch.into_iter().chain(arguments);
        spec.containers.insert(0, Container { command: Some(command.collect()), ..spark });
        merged(metadata, &spec, adaptation, &off_limits, theirs, field)
    }
}

/// Lays the user's template, which is at `field`, over a pod of ours.
pub(super) fn merged(
    metadata: ObjectMeta,
    ours: &PodSpec,
    adaptation: Adaptation,
    off_limits: &OffLimits,
    theirs: &Template,
    field: &str,
) -> Result<PodTemplateSpec, Invalid> {
    let role = metadata.labels.as_ref().and_then(|labels| labels.get(names::ROLE)?.parse::<Role>().ok());
    let name = metadata.name.clone().unwrap_or_default();
    let mut merged = json!(PodTemplateSpec { metadata: Some(metadata), spec: Some(ours.clone()) });
    theirs.merge_over(&mut merged);
    let mut merged: PodTemplateSpec =
        serde_json::from_value(merged).map_err(|error| Invalid::new(field, error.to_string()))?;
    // Settings for an agent that is turned off describe no container.
    if let Some(merged) = &mut merged.spec {
        merged.containers.retain(|container| container.name != names::AGENT || container.image.is_some());
        off_limits.check(merged, field)?;
        adaptation.complete(merged, ours);
        host_network::use_cluster_dns(merged);
        if let Some(role) = role {
            host_network::separate_ports(merged, role, &name);
        }
    }
    Ok(merged)
}

pub(super) fn restricted(adaptation: Adaptation) -> PodSpec {
    let user = (!adaptation.assigned_user).then_some(USER);
    PodSpec {
        // A Service named `spark-master` would set SPARK_MASTER_PORT, which crashes the daemons.
        enable_service_links: Some(false),
        automount_service_account_token: Some(false),
        // Shows the JVMs to the agent, and has the pause process reap orphaned Python workers.
        share_process_namespace: Some(true),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: user,
            run_as_group: user,
            fs_group: user,
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn empty_dir(name: &str) -> Volume {
    Volume { name: name.into(), empty_dir: Some(Default::default()), ..Default::default() }
}

pub fn claimed(name: &str, claim_name: String) -> Volume {
    let claim = PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
    Volume { name: name.into(), persistent_volume_claim: Some(claim), ..Default::default() }
}

/// With these keys of a Secret, each under a name, or else with all.
pub fn secret_volume(name: &str, secret: &str, files: &[(&str, &str)]) -> Volume {
    let source =
        SecretVolumeSource { secret_name: Some(secret.into()), items: items(files), ..Default::default() };
    Volume { name: name.into(), secret: Some(source), ..Default::default() }
}

/// Lets the pod start without that Secret, so that it can say what is missing.
pub fn optional(mut secret_volume: Volume) -> Volume {
    secret_volume.secret.get_or_insert_default().optional = Some(true);
    secret_volume
}

/// With these keys of a ConfigMap, each under a name, or else with all.
pub fn config_map_volume(name: &str, config_map: String, files: &[(&str, &str)]) -> Volume {
    let source = ConfigMapVolumeSource { name: config_map, items: items(files), ..Default::default() };
    Volume { name: name.into(), config_map: Some(source), ..Default::default() }
}

fn items(files: &[(&str, &str)]) -> Option<Vec<KeyToPath>> {
    let item = |&(key, path): &(&str, &str)| KeyToPath { key: key.into(), path: path.into(), mode: None };
    (!files.is_empty()).then(|| files.iter().map(item).collect())
}

pub fn from_secret(name: &str, secret: SecretRef) -> EnvVar {
    let key = SecretKeySelector { name: secret.name, key: secret.key, optional: None };
    from_source(name, EnvVarSource { secret_key_ref: Some(key), ..Default::default() })
}

/// A variable with the value of one of the pod's own fields.
pub fn from_field(name: &str, path: &str) -> EnvVar {
    from_source(name, EnvVarSource { field_ref: Some(field(path)), ..Default::default() })
}

pub(super) fn from_source(name: &str, source: EnvVarSource) -> EnvVar {
    EnvVar { name: name.into(), value: None, value_from: Some(source) }
}

fn field(path: &str) -> ObjectFieldSelector {
    ObjectFieldSelector { field_path: path.into(), api_version: None }
}

pub(super) fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..Default::default() }
}

pub(super) fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort { name: Some(name.into()), container_port: number.into(), ..Default::default() }
}

//! What makes two sets of packages the same, the pod that installs one, and how a driver is told of it.

use k8s_openapi::api::core::v1::{EnvVar, Pod, Service, ServiceSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::json;
use tidepool_api::application::ValidApplication;
use tidepool_api::digest::digest;
use tidepool_api::field::Invalid;
use tidepool_api::names::{PACKAGES_PORT, PACKAGES_SUFFIX};
use tidepool_api::spark_conf::SparkConf;
use tidepool_api::template::Template;
use tidepool_api::valid::{ImageAndAuth, ValidCluster};
use tidepool_client::pods::{Role, WORK_DIR};
use tidepool_launcher::plan::variable::PACKAGES_REQUEST;
use tidepool_launcher::plan::{Driver, Packages};
use tidepool_wire::key::Purpose;

use crate::cluster::children::{Built, Child, service_port};
use crate::cluster::desired::BuildContext;
use crate::pods::keys::key_variable;
use crate::pods::{Jvm, SparkPod, empty_dir, guard, variable};
use crate::runtime::child::Kind;

pub const SERVICE: Child = Child { kind: Kind::Service, suffix: PACKAGES_SUFFIX, build: service };
/// Where our image has uv, and where the `spark` container gets it.
const UV_DIR: &str = "/opt/tidepool/uv";
/// Time to build packages from their sources.
const START_SECONDS: i32 = 3600;
const PACKAGES_KEY: &str = "TIDEPOOL_PACKAGES_KEY";
const FIELD: &str = "spec.python";
/// What PySpark needs to call a Connect server. The official images have none of them.
const CONNECT_CLIENT: [&str; 6] = [
    "pandas>=2.2,<3",
    "pyarrow>=18",
    "grpcio>=1.76",
    "grpcio-status>=1.76",
    "googleapis-common-protos>=1.71",
    "zstandard>=0.25",
];

#[derive(Clone, Debug, PartialEq)]
pub struct PackageSet {
    /// A digest of the rest, of the image and the keys, and of the last `tidepool restart`.
    pub id: String,
    requirements: Vec<String>,
    is_connect_client: bool,
    python: Option<String>,
    /// The Cluster's, and the job's own variables for uv.
    template: Template,
}

impl PackageSet {
    /// `None` if the job needs no packages. The Cluster's are for Python and for Connect, so a jar waits for none.
    pub fn of(cluster: &ValidCluster, image_and_auth: &ImageAndAuth, job: &ValidApplication) -> Option<Self> {
        let takes_clusters = !cluster.requirements.is_empty() && (job.is_python() || job.is_connect_server());
        if job.requirements.is_empty() && !takes_clusters {
            return None;
        }
        Some(Self::new(
            cluster,
            image_and_auth,
            job,
            job.requirements.over(&cluster.requirements).lines().into(),
            false,
        ))
    }

    /// What a shared job needs beside its own.
    pub fn connect_client(
        cluster: &ValidCluster,
        image_and_auth: &ImageAndAuth,
        job: &ValidApplication,
    ) -> Self {
        Self::new(cluster, image_and_auth, job, CONNECT_CLIENT.map(String::from).into(), true)
    }

    /// All that must be ready before the job's pod is made.
    pub fn all_of(
        cluster: &ValidCluster,
        image_and_auth: &ImageAndAuth,
        job: &ValidApplication,
    ) -> Vec<Self> {
        let is_client = job.is_shared && cluster.connect.is_some();
        let client = is_client.then(|| Self::connect_client(cluster, image_and_auth, job));
        Self::of(cluster, image_and_auth, job).into_iter().chain(client).collect()
    }

    fn new(
        cluster: &ValidCluster,
        image_and_auth: &ImageAndAuth,
        job: &ValidApplication,
        requirements: Vec<String>,
        is_connect_client: bool,
    ) -> Self {
        let python = interpreter(cluster, job).cloned();
        let template = job.template.variables("UV_").over(&cluster.written_template.for_helper());
        let id = digest(json!([
            requirements,
            is_connect_client,
            python,
            template,
            image_and_auth,
            cluster.restart_token
        ]));
        Self { id, requirements, is_connect_client, python, template }
    }

    /// The `HOST:PORT` of its pod.
    pub fn server(&self, cluster: &ValidCluster) -> String {
        format!("{}.{}:{PACKAGES_PORT}", self.id, cluster.service_host(PACKAGES_SUFFIX))
    }

    pub fn pod_name(&self, cluster: &ValidCluster) -> String {
        format!("{}-{}", SERVICE.name(&cluster.name), self.id)
    }

    /// The variables with the line that a driver sends, and that the pod expects.
    fn request(&self, context: &BuildContext) -> Vec<EnvVar> {
        let Some(key) = key(context) else { return vec![variable(PACKAGES_REQUEST, &self.id)] };
        vec![key, variable(PACKAGES_REQUEST, &format!("{} $({PACKAGES_KEY})", self.id))]
    }

    pub fn pod(&self, context: &BuildContext) -> Result<Pod, Invalid> {
        let cluster = &ValidCluster { agent: false, ..context.cluster.clone() };
        let jvm = Jvm {
            role: Role::Packages,
            image: &context.image_and_auth.image,
            arguments: Vec::new(),
            revision: &self.id,
            conf: SparkConf::new(),
            ports: &[("packages", PACKAGES_PORT)],
            cpu: "10m",
            memory_mib: 32,
        };
        let mut pod = SparkPod::new(cluster, context.config, context.image_and_auth, context.adaptation, jvm);
        context.adopt_server(&mut pod, &self.pod_name(cluster));
        pod.spec.hostname = Some(self.id.clone());
        pod.spec.subdomain = Some(SERVICE.name(&cluster.name));
        pod.spec.restart_policy = Some("Never".into());
        // Where the namespace insists on a limit, it would otherwise be what the pod needs at rest.
        if context.adaptation.limits_spark() {
            pod.spark.resources.get_or_insert_default().limits =
                Some([("memory".into(), Quantity("1Gi".into()))].into());
        }
        pod.await_port(PACKAGES_PORT, START_SECONDS);
        pod.spark.env.get_or_insert_default().extend(self.request(context));
        pod.mount(WORK_DIR, empty_dir("work"));
        pod.copy_from_our_image(context.config, "tidepool-uv", UV_DIR);
        pod.plan.packages = Some(Packages {
            requirements: self.requirements.clone(),
            is_connect_client: self.is_connect_client,
            uv: format!("{UV_DIR}/uv"),
            python: self.python.clone(),
            work_dir: WORK_DIR.into(),
            port: PACKAGES_PORT,
            termination_log: "/dev/termination-log".into(),
        });
        pod.into_pod(&self.template, "spec.podTemplate")
    }

    /// The guard fetches the set when the driver's JVM starts, and passes it on to the executors.
    pub fn give_to(&self, context: &BuildContext, pod: &mut SparkPod, driver: &mut Driver) {
        let folder = format!("{WORK_DIR}/.tidepool-packages");
        pod.set(variable("TIDEPOOL_PACKAGES_SERVER", &self.server(context.cluster)));
        pod.set(variable("TIDEPOOL_PACKAGES_DIR", &folder));
        pod.spark.env.get_or_insert_default().extend(self.request(context));
        driver.packages_dir = Some(folder);
    }
}

/// The variable with the key that a pod with packages asks for, unless the cluster is open.
pub fn key(context: &BuildContext) -> Option<EnvVar> {
    Some(key_variable(PACKAGES_KEY, context.cluster, context.keys()?, Purpose::Packages))
}

/// The one that Spark's settings name, if they do.
pub fn interpreter<'a>(cluster: &'a ValidCluster, job: &'a ValidApplication) -> Option<&'a String> {
    setting(cluster, job, "spark.pyspark.python")
}

/// The job's own, or else the Cluster's. A shared job has the Connect server's.
fn setting<'a>(cluster: &'a ValidCluster, job: &'a ValidApplication, key: &str) -> Option<&'a String> {
    let server = cluster.connect.as_ref().filter(|_| job.is_shared).map(|connect| &*connect.server);
    server.unwrap_or(job).conf.get(key).or(cluster.client_conf.get(key))
}

/// Refuses a job whose packages could not reach it.
pub fn check(context: &BuildContext, job: &ValidApplication) -> Result<(), Invalid> {
    let sets = PackageSet::all_of(context.cluster, context.image_and_auth, job);
    if sets.is_empty() {
        return Ok(());
    }
    if context.config.image.is_none() {
        let problem =
            "needs uv, from the operator's own image: start it with --agent-image, as the chart does";
        return Err(Invalid::new(FIELD, problem));
    }
    let needs_guard = sets.iter().any(|set| !set.is_connect_client);
    if needs_guard && setting(context.cluster, job, guard::PLUGINS).is_some_and(|list| list.trim().is_empty())
    {
        let problem = format!(
            "reaches the executors through the guard, which an empty {} turns off: remove that",
            guard::PLUGINS
        );
        return Err(Invalid::new(FIELD, problem));
    }
    Ok(())
}

fn service(context: &BuildContext, child: Child) -> Built {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: Some(context.selector(Role::Packages)),
        // So the name is known well before a driver asks for it.
        publish_not_ready_addresses: Some(true),
        ports: Some(vec![service_port("packages", PACKAGES_PORT)]),
        ..Default::default()
    };
    child.manifest(context, Service { spec: Some(spec), ..Default::default() })
}

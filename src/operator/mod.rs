//! The operator as a process: it waits for the lease, and runs the controllers while it holds it.

pub mod args;
mod finalizers;
mod identity;
mod namespaces;
mod permissions;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::namespaces::Namespaces;
use crate::application::{self, ApplicationReconciler};
use crate::cluster::metrics::Metrics;
use crate::cluster::{ClusterReconciler, Context};
use crate::pods::OperatorConfig;
use crate::queue::Allocator;
use crate::runtime::cache::Cache;
use crate::runtime::clock::SteadyClock;
use crate::runtime::kubernetes::Kubernetes;
use crate::runtime::lease::Election;
use crate::runtime::probes::{self, Leader, Probes};
use crate::runtime::{Ports, preflight, runner, spark};

/// How the operator reaches masters and workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Reach {
    /// At their pod IPs
    Direct,
    /// Through the API server, for an operator outside the pod network
    PortForward,
}

pub struct Options {
    pub listen: Option<SocketAddr>,
    pub reach: Reach,
    pub max_pending: u32,
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Its own namespace, which has its lease and its root key.
    pub namespace: String,
    pub lease_name: String,
    pub root_key_secret: String,
    pub image: Option<String>,
    pub image_pull_policy: Option<String>,
    pub agent: bool,
    pub mempool_unit: i64,
}

impl Options {
    async fn config(&self, client: &Client) -> anyhow::Result<OperatorConfig> {
        Ok(OperatorConfig {
            namespace: self.namespace.clone(),
            image: self.image.clone(),
            image_pull_policy: self.image_pull_policy.clone(),
            agent: self.agent,
            mempool_unit: self.mempool_unit,
            root_key: identity::root_key(client, &self.root_key_secret).await?,
            root_key_secret: self.root_key_secret.clone(),
            account: identity::account(client).await?,
        })
    }
}

/// What the controllers are told beside [`OperatorConfig`].
pub struct Scope<'a> {
    pub reach: Reach,
    pub max_pending: u32,
    /// Empty for all.
    pub namespaces: &'a [String],
}

/// Runs the operator until SIGTERM or SIGINT, leading whenever it holds the lease.
pub async fn operate(client: Client, options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let probes = Arc::new(Probes::default());
    if let Some(address) = options.listen {
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {address}: choose another --listen"))?;
        tokio::spawn(probes::serve(listener, probes.clone()));
    }
    let spark: Arc<dyn spark::Spark> = match options.reach {
        Reach::Direct => Arc::new(spark::Direct),
        Reach::PortForward => Arc::new(spark::PortForward(client.clone())),
    };
    let mut lease =
        Election::new(client.clone(), &options.namespace, &options.lease_name, &options.namespaces);
    let lead = async {
        let (needed, wanted) = (permissions::needed(&options), permissions::wanted(&options));
        preflight::check(&client, permissions::RESOURCES, &needed, &wanted).await?;
        let scope =
            Scope { reach: options.reach, max_pending: options.max_pending, namespaces: &options.namespaces };
        loop {
            let tenure = lease.acquire(|| probes.stand_by()).await;
            tracing::info!("leading");
            let (held, renewed) = (tenure.clone(), tenure.clone());
            let kubernetes = Kubernetes::new(client.clone(), move || held.holds());
            let (term, clock) = (Arc::new(move || renewed.term()), Arc::new(SteadyClock::default()));
            let ports = Ports { term, kubernetes, spark: spark.clone(), clock: clock.clone() };
            // Each leader reads the root key afresh, since a standby may be older than it.
            let leading = async {
                let config = preflight::in_time(options.config(&client)).await?;
                lead(ports, Arc::new(config), &scope, &probes).await
            };
            tokio::select! {
                result = leading => return result,
                () = lease.renew(&tenure) => tracing::warn!("lost the lease, and stopped writing"),
                () = clock.until_set_back() => tracing::warn!("the clock was set back, so the controllers start again"),
            }
            probes.step_down();
        }
    };
    let result = tokio::select! {
        result = lead => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    lease.release().await;
    result
}

/// Runs the watches, the allocator and the controllers. Dropping it ends them all, so nothing decided under
/// one lease carries over to the next. Returns only if a task has panicked.
pub async fn lead(
    ports: Ports,
    config: Arc<OperatorConfig>,
    scope: &Scope<'_>,
    probes: &Probes,
) -> anyhow::Result<()> {
    let (metrics, mut tasks) = (Metrics::new()?, JoinSet::new());
    let kubernetes = ports.kubernetes.clone();
    let (allocator, allocating) = Allocator::watching(
        (kubernetes.client.clone(), ports.clock.clone()),
        scope.namespaces.to_vec(),
        scope.max_pending,
        metrics.registry(),
        move || kubernetes.leads(),
    );
    tasks.spawn(allocating);
    let cache = Arc::new(Cache::default());
    let applications = Arc::new(Cache::default());
    let dry_runs = Semaphore::new(8);
    let admissions = Default::default();
    let context =
        Arc::new(Context { ports, config, cache: cache.clone(), allocator, admissions, metrics, dry_runs });
    let jobs = Arc::new(application::Context::new(context.clone(), applications.clone())?);
    let leadership = Arc::new(Leadership { context: context.clone(), has_started: AtomicBool::new(false) });
    probes.lead(Arc::<Leadership>::downgrade(&leadership));

    let namespaces = Arc::new(Namespaces::new(context.clone(), applications.clone(), scope.reach)?);
    let watches = namespaces.start(scope.namespaces).await;
    while !context.allocator.synced() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    leadership.has_started.store(true, Ordering::Relaxed);
    let clusters = cache.keys();
    tracing::info!(clusters = clusters.len(), "caches are filled");
    context.allocator.expect(clusters);
    for watches in watches {
        tasks.spawn(namespaces.clone().attend(watches));
    }
    tasks.spawn(application::release_orphans(jobs.clone()));
    // Applications go first, so that each has posted its claim before its Cluster looks.
    tokio::select! {
        biased;
        panic = runner::run(applications, move |key, wake| ApplicationReconciler::new(jobs.clone(), key, wake)) => Err(panic.into()),
        panic = runner::run(cache, move |key, wake| ClusterReconciler::new(context.clone(), key, wake)) => Err(panic.into()),
        Some(ended) = tasks.join_next() => Ok(ended?),
    }
}

/// What the probes ask.
struct Leadership {
    context: Arc<Context>,
    /// Whether the caches have been filled.
    has_started: AtomicBool,
}

impl Leader for Leadership {
    fn is_healthy(&self) -> bool {
        let Context { cache, allocator, .. } = &*self.context;
        self.has_started.load(Ordering::Relaxed) && cache.healthy_where_permitted() && allocator.healthy()
    }

    fn render_metrics(&self, page: &mut String) -> prometheus::Result<()> {
        self.context.metrics.render(page)
    }
}

//! The agent's two ports. Only figures are on the pod IP; reaching the rest takes permission to port-forward.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use tidepool_wire::agent::{Answer, BACKLOG_PATH, BLOCKS_PATH, Backlog};
use tidepool_wire::jvm::Jvm;
use tidepool_wire::probe::Finding;
use tokio::net::TcpListener;

use super::metrics::{self, More, PythonUsage};
use super::probe::{Prober, helper, timing};
use super::watch::{Process, Watcher, processes, python};
use super::{logs, scratch};

const SWEEP_PERIOD: Duration = Duration::from_secs(5);
/// A scrape waits this long for the probe, which may first have to be loaded.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A younger JVM is left to start.
const PROBE_AGE_SECONDS: f64 = 10.0;

pub struct Options {
    pub control_port: u16,
    pub work_dir: Option<PathBuf>,
    pub pod_pids_limit: Option<u64>,
    pub probe_jar: PathBuf,
    /// The thread that ships keeps it up to date.
    pub has_unshipped_output: Arc<AtomicBool>,
}

pub struct Agent {
    options: Options,
    watcher: Watcher,
    prober: Prober,
    /// By JVM, of each that has had Python processes.
    python: Mutex<HashMap<u32, python::Meter>>,
}

impl Agent {
    pub fn new(options: Options) -> Self {
        Self {
            watcher: Watcher::new(options.pod_pids_limit),
            prober: Prober::default(),
            options,
            python: Mutex::default(),
        }
    }

    async fn jvm(&self, pid: u32) -> anyhow::Result<(Process, Jvm)> {
        self.watcher
            .jvms()
            .await
            .into_iter()
            .find(|(process, _)| process.pid == pid)
            .context("the JVM has exited")
    }

    async fn more(&self, process: &Process, jvm: &Jvm) -> More {
        More { python: self.python_usage(process.pid), pools: self.pools(process, jvm).await }
    }

    /// `None` for a JVM that has never had a Python process.
    fn python_usage(&self, jvm: u32) -> Option<PythonUsage> {
        let children = python::of(jvm, &processes());
        let mut meters = tidepool_common::lock(&self.python);
        if children.is_empty() && !meters.contains_key(&jvm) {
            return None;
        }
        let seconds = |child: &Process| {
            child.times().map(|times| (child.pid, times.user_seconds + times.system_seconds))
        };
        let cpu_seconds = meters.entry(jvm).or_default().read(children.iter().filter_map(seconds).collect());
        Some(PythonUsage { processes: children.len(), bytes: python::bytes(&children), cpu_seconds })
    }

    async fn pools(&self, process: &Process, jvm: &Jvm) -> Option<helper::Pools> {
        if jvm.times.age_seconds < PROBE_AGE_SECONDS {
            return None;
        }
        let pools = helper::pools(&self.options.probe_jar, process, jvm);
        tokio::time::timeout(PROBE_TIMEOUT, pools).await.ok()?.ok()
    }

    /// Ends only if `listen` cannot be bound.
    pub async fn serve(self, listen: SocketAddr) -> anyhow::Result<()> {
        let agent = Arc::new(self);
        let control = Router::new()
            .route("/v1/jvms", get(jvms))
            .route("/v1/jvms/{pid}/probe", post(probe))
            .route("/v1/jvms/{pid}/time", post(time))
            .route("/v1/logs", get(logs))
            .with_state(agent.clone());
        let control_port = agent.options.control_port;
        let loopback = TcpListener::bind((Ipv4Addr::LOCALHOST, control_port)).await;
        let public = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}: choose another with --listen"))?;
        tracing::info!("serving metrics on {}", public.local_addr()?);
        match loopback {
            Ok(listener) => drop(tokio::spawn(axum::serve(listener, control).into_future())),
            Err(error) => {
                tracing::warn!("top, logs and profile will not work: 127.0.0.1:{control_port}: {error}")
            }
        }
        if let Some(work_dir) = agent.options.work_dir.clone() {
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(SWEEP_PERIOD).await;
                    scratch::sweep(&work_dir);
                }
            });
        }
        let blocks = async || {
            scratch::blocks().map(Json).map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
        };
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get(async || "ok\n"))
            .route(BACKLOG_PATH, get(backlog))
            .route(BLOCKS_PATH, get(blocks));
        Ok(axum::serve(public, routes.with_state(agent)).await?)
    }
}

async fn scrape(State(agent): State<Arc<Agent>>) -> impl IntoResponse {
    let jvms = agent.watcher.jvms().await;
    tidepool_common::lock(&agent.python).retain(|pid, _| jvms.iter().any(|(process, _)| process.pid == *pid));
    let all = jvms.iter().map(|(process, jvm)| agent.more(process, jvm));
    metrics::render(jvms.iter().map(|(_, jvm)| jvm).zip(futures::future::join_all(all).await))
        .and_then(|text| Ok(text + &metrics::render_space(&scratch::space())?))
        .map(|text| ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn backlog(State(agent): State<Arc<Agent>>) -> Json<Backlog> {
    Json(Backlog { has_unshipped_output: agent.options.has_unshipped_output.load(Ordering::Relaxed) })
}

async fn jvms(State(agent): State<Arc<Agent>>) -> Json<Vec<Jvm>> {
    Json(agent.watcher.jvms().await.into_iter().map(|(_, jvm)| jvm).collect())
}

async fn probe(
    State(agent): State<Arc<Agent>>,
    Path(pid): Path<u32>,
    Query(request): Query<tidepool_wire::probe::Request>,
) -> Json<Answer<Finding>> {
    answer(match agent.jvm(pid).await {
        Ok((process, jvm)) => agent.prober.run(process, jvm, request).await,
        Err(error) => Err(error),
    })
}

async fn time(
    State(agent): State<Arc<Agent>>,
    Path(pid): Path<u32>,
    Query(request): Query<tidepool_wire::timing::Request>,
) -> Json<Answer<tidepool_wire::timing::Outcome>> {
    answer(match agent.jvm(pid).await {
        Ok((process, jvm)) => timing::run(&agent.options.probe_jar, &process, &jvm, &request).await,
        Err(error) => Err(error),
    })
}

async fn logs(
    State(agent): State<Arc<Agent>>,
    Query(request): Query<tidepool_wire::logs::Request>,
) -> Json<Answer<tidepool_wire::logs::Batch>> {
    // A driver's pod has no work directory, and no executors either.
    answer(
        agent
            .options
            .work_dir
            .as_ref()
            .map_or(Ok(Default::default()), |work_dir| logs::read(work_dir, &request)),
    )
}

fn answer<T>(outcome: anyhow::Result<T>) -> Json<Answer<T>> {
    Json(outcome.map_err(|error| format!("{error:#}")))
}

//! The one small pod of a Cluster that is always there. It has no Kubernetes rights, and dials only the addresses
//! that it was started with.
//!
//! ```text
//! sc:// client ─▶ 15002 ─ held until it answers ─▶ the Connect server
//! browser      ─▶ 8080  ─ known pages only ──────▶ the master, and through it workers and drivers
//! agents       ─▶ 9408  ─ output and event logs ─▶ the archive, from which the history server reads
//! drivers      ─▶ 9410  ─ where the metastore is, once it has woken
//! drivers      ─▶ 9412  ─ whether the master has woken
//! operator     ─▶ 9407  ─ a notice in, the activity out
//! ```

pub mod archive;
mod connect;
pub mod gate;
mod grpc;
mod keys;
pub mod listener;
pub mod metastore;
mod secrets;
mod ui;
mod wake;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::Context;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper::StatusCode;
use tidepool_common::lock;
use tidepool_wire::exchange::{GatewayConfig, GatewayReport};
use tidepool_wire::ports::{ARCHIVE_PORT, CONNECT_PORT, GATEWAY_PORT, GATEWAY_UI_PORT};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::archive::Archive;
use self::connect::Sessions;
use self::gate::Gate;
pub use self::keys::Keys;
use self::listener::Listener;
pub use self::secrets::{Secrets, cryptography};

pub struct Options {
    pub listen: IpAddr,
    /// Each is a `host:port`. A door without one stays shut.
    pub server: Option<String>,
    pub master: Option<String>,
    pub history_server: Option<String>,
    pub secrets: Secrets,
    pub keys: Option<Keys>,
    /// The UI asks for no token, although there are keys.
    pub no_login: bool,
    pub archive: Option<archive::Options>,
    pub metastore: metastore::Options,
    pub wake_port: Option<u16>,
}

struct Gateway {
    gate: Mutex<Gate>,
    sessions: Mutex<Sessions>,
    secrets: Secrets,
    keys: Option<Arc<Keys>>,
    archive: Option<Arc<Archive>>,
    metastore: metastore::Watch,
    wants_master: wake::Wish,
    /// Ends the operator's wait.
    attention: Notify,
    stop: CancellationToken,
}

impl Gateway {
    /// The generated one.
    fn token(&self) -> Option<&str> {
        self.keys.as_ref().map(|keys| keys.token.as_str())
    }
}

/// Once `stop` is cancelled, it takes no more calls, and returns when those in flight have ended.
pub async fn serve(options: Options, stop: CancellationToken) -> anyhow::Result<()> {
    let Options {
        listen,
        server,
        master,
        history_server,
        secrets,
        keys,
        no_login,
        archive,
        metastore,
        wake_port,
    } = options;
    let keys = keys.map(Arc::new);
    let bind = async |port| {
        let address = SocketAddr::new(listen, port);
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
    };
    let archive = archive.map(|options| Arc::new(Archive::new(options)));
    if let Some(archive) = archive.clone() {
        tokio::spawn(archive.clone().keep());
        tokio::spawn(
            Listener(bind(ARCHIVE_PORT).await?).serve(archive::server::router(archive, keys.clone())),
        );
    }
    let gate = Mutex::new(Gate::new(Instant::now()));
    let gateway = Arc::new(Gateway {
        gate,
        sessions: Mutex::default(),
        secrets,
        keys,
        archive,
        metastore: Default::default(),
        wants_master: Default::default(),
        attention: Notify::new(),
        stop,
    });
    if let Some(port) = wake_port {
        tokio::spawn(axum::serve(bind(port).await?, wake::router(gateway.clone())).into_future());
    }
    if let Some(port) = metastore.metastore_port {
        tokio::spawn(axum::serve(bind(port).await?, metastore::router(gateway.clone())).into_future());
    }
    if !metastore.external_metastore.is_empty() {
        tokio::spawn(metastore::keep_checking(gateway.clone(), metastore.external_metastore));
    }
    if let Some(master) = master {
        let pages = ui::router(gateway.clone(), master, history_server, no_login);
        tokio::spawn(Listener(bind(GATEWAY_UI_PORT).await?).serve(pages));
    }
    let calls = match server {
        Some(server) => Some(connect::serve(bind(CONNECT_PORT).await?, gateway.clone(), server)),
        None => None,
    };
    let control = Router::new()
        .route(tidepool_wire::exchange::PATH, post(exchange).layer(DefaultBodyLimit::max(16 << 20)))
        .route(tidepool_wire::exchange::WAIT_PATH, get(wake::wait))
        .layer(middleware::from_fn_with_state(gateway.clone(), only_for_operator))
        .with_state(gateway.clone());
    tokio::spawn(axum::serve(bind(GATEWAY_PORT).await?, control).into_future());
    match calls {
        Some(calls) => calls.await,
        None => gateway.stop.cancelled().await,
    }
    if let Some(archive) = &gateway.archive
        && let Err(error) = archive.flush(true).await
    {
        tracing::warn!("the archive: {error:#}");
    }
    Ok(())
}

async fn only_for_operator(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    if gateway.keys.as_ref().is_some_and(|keys| !keys.is_operator(request.headers())) {
        return (StatusCode::FORBIDDEN, "This port is for the operator.\n").into_response();
    }
    next.run(request).await
}

async fn exchange(
    State(gateway): State<Arc<Gateway>>,
    Json(mut notice): Json<Option<GatewayConfig>>,
) -> Json<GatewayReport> {
    let sheets = notice.as_mut().map(|notice| std::mem::take(&mut notice.sheets)).unwrap_or_default();
    let kept_sheets =
        gateway.archive.as_ref().map(|archive| archive.receive_usage(sheets)).unwrap_or_default();
    if let Some(notice) = &mut notice
        && waits_for_sessions(notice)
        && !lock(&gateway.sessions).is_empty()
    {
        notice.close_after_seconds = None;
    }
    let kept_outcomes = match (&gateway.archive, notice.as_mut().and_then(|notice| notice.census.take())) {
        (Some(archive), Some(census)) => archive.receive_census(census),
        _ => Vec::new(),
    };
    let callers = {
        let mut sessions = lock(&gateway.sessions);
        sessions.follow_jobs(notice.as_ref().and_then(|notice| notice.shared_jobs.as_ref()));
        sessions.callers()
    };
    let activity = lock(&gateway.gate).update(notice, Instant::now());
    let archive = gateway.archive.as_deref().map(Archive::health);
    Json(GatewayReport {
        fault: gateway.secrets.fault(),
        archive,
        wants_metastore: gateway.metastore.wish.report(),
        wants_master: gateway.wants_master.report(),
        callers,
        metastore_fault: gateway.metastore.fault(),
        kept_sheets,
        kept_outcomes,
        ..activity
    })
}

/// Whether the server is to go only because it is idle, and not to make way for something. It then stays until its last
/// session has ended, which one with a streaming query does not. The operator sees streams too, but only by metrics that
/// a session can turn off.
fn waits_for_sessions(notice: &GatewayConfig) -> bool {
    notice.session_timeout_seconds.is_some_and(|timeout| notice.close_after_seconds >= Some(timeout))
}

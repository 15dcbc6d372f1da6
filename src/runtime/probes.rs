//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tidepool_common::lock;
use tokio::net::TcpListener;

/// A standby is ready for this long after it last saw the lease.
const STANDBY_WORD: Duration = Duration::from_secs(10);
/// An outage of the API server is not cured by restarts, so liveness is patient.
const UNREADY_TOO_LONG: Duration = Duration::from_secs(300);

/// What a replica has only while it leads.
pub trait Leader: Send + Sync {
    fn is_healthy(&self) -> bool;
    fn render_metrics(&self, page: &mut String) -> prometheus::Result<()>;
}

#[derive(Default)]
pub struct Probes(Mutex<Replica>);

#[derive(Default)]
struct Replica {
    leader: Option<Weak<dyn Leader>>,
    stood_by: Option<Instant>,
    unready_since: Option<Instant>,
}

impl Probes {
    pub fn lead(&self, leader: Weak<dyn Leader>) {
        lock(&self.0).leader = Some(leader);
    }

    pub fn stand_by(&self) {
        lock(&self.0).stood_by = Some(Instant::now());
    }

    pub fn step_down(&self) {
        lock(&self.0).leader = None;
    }

    fn leader(&self) -> Option<Arc<dyn Leader>> {
        lock(&self.0).leader.as_ref()?.upgrade()
    }

    /// For how long this replica has been unable to do its part, if it is.
    fn unready_for(&self) -> Option<Duration> {
        let leader = self.leader();
        let mut replica = lock(&self.0);
        let ready = match leader {
            Some(leader) => leader.is_healthy(),
            None => replica.stood_by.is_some_and(|at| at.elapsed() < STANDBY_WORD),
        };
        replica.unready_since = (!ready).then(|| replica.unready_since.unwrap_or_else(Instant::now));
        replica.unready_since.map(|since| since.elapsed())
    }
}

pub async fn serve(listener: TcpListener, probes: Arc<Probes>) {
    let within = |grace: Duration| {
        get(move |State(probes): State<Arc<Probes>>| async move {
            match probes.unready_for().is_some_and(|time| time >= grace) {
                true => (StatusCode::SERVICE_UNAVAILABLE, "the watches or the lease are not current\n"),
                false => (StatusCode::OK, "ok\n"),
            }
        })
    };
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/readyz", within(Duration::ZERO))
        .route("/healthz", within(UNREADY_TOO_LONG));
    if let Err(error) = axum::serve(listener, router.with_state(probes)).await {
        tracing::error!(%error, "the metrics server stopped");
    }
}

async fn metrics(State(probes): State<Arc<Probes>>) -> Result<impl IntoResponse, StatusCode> {
    let leader = probes.leader();
    let mut page = format!(
        "# HELP tidepool_leader Whether this replica holds the lease. Only the leader exports the other series.\n\
         # TYPE tidepool_leader gauge\ntidepool_leader {}\n",
        u8::from(leader.is_some())
    );
    if let Some(leader) = leader {
        leader.render_metrics(&mut page).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    }
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page))
}

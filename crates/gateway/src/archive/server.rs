//! The archive's port. Every path begins with the Cluster's UID, so that a namesake's agents are not mistaken for its
//! own. `access.rs` says who may call.
//!
//! ```text
//! POST /UID/runs                        a note
//! GET  /UID/runs?skip=N&since=T&user=U  a page of runs, the latest first
//! GET  /UID/runs/NAME                   what is found by that ID or name, or null
//! POST /UID/runs/ID/STREAM?offset=N     bytes; the reply is the stream's length, or null once it takes no more
//! GET  /UID/runs/ID/STREAM?tail=LINES   its text
//! GET  /UID/profiles/NAME               the profile of what is found, or null
//! GET  /UID/usage?since=S&until=S&by=B  the sheets of that range, added up
//! ```

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequest, Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use futures::{StreamExt, stream};
use hyper::StatusCode;
use hyper::body::Bytes;
use serde::Deserialize;
use tidepool_wire::profile::Profile;
use tidepool_wire::runs::{self, Run, RunGroup};
use tidepool_wire::{Id, usage};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::access::{self, Caller};
use super::{Archive, webhdfs};
use crate::Keys;
use crate::listener::Origin;

/// How long a write waits for a permit. Its body has not been read by then, so the wait costs little memory.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(3);
/// An agent has hung up by then.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE: usize = 500;

pub(super) struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::SERVICE_UNAVAILABLE, format!("{:#}", self.0)).into_response()
    }
}

#[derive(Deserialize)]
struct Offset {
    offset: u64,
}

#[derive(Deserialize)]
struct Tail {
    tail: Option<u64>,
}

/// With `keys`, it must be served by a [`Listener`](crate::listener::Listener).
pub fn router(archive: Arc<Archive>, keys: Option<Arc<Keys>>) -> Router {
    let routes = routes(archive);
    match keys {
        Some(keys) => routes.layer(middleware::from_fn_with_state(keys, identify)),
        None => routes,
    }
}

async fn identify(
    State(keys): State<Arc<Keys>>,
    ConnectInfo(origin): ConnectInfo<Origin>,
    mut request: Request,
    next: Next,
) -> Response {
    let given = serde_urlencoded::from_str(request.uri().query().unwrap_or_default()).unwrap_or_default();
    let Some(caller) = access::identify(&keys, origin, request.method(), request.uri().path(), given) else {
        let message =
            "An agent needs the address in the Secret <cluster>-client. To read, use `tidepool logs`.\n";
        return (StatusCode::FORBIDDEN, message).into_response();
    };
    request.extensions_mut().insert(caller);
    next.run(request).await
}

fn routes(archive: Arc<Archive>) -> Router {
    let key = &archive.options.key;
    Router::new()
        .route(&format!("/{key}/runs"), get(latest).post(note))
        .route(&format!("/{key}/runs/{{name}}"), get(find))
        .route(&format!("/{key}/runs/{{run}}/{{stream}}"), get(text).post(append))
        .route(&format!("/{key}/profiles/{{name}}"), get(profile))
        .route(&format!("/{key}/usage"), get(usage))
        .route(&format!("/webhdfs/v1/{key}"), get(webhdfs::folder))
        .route(&format!("/webhdfs/v1/{key}/{{file}}"), get(webhdfs::file))
        .with_state(archive)
}

/// A body that was read only once the archive had a permit for it.
struct Admitted<T> {
    body: T,
    permit: OwnedSemaphorePermit,
}

impl<T: FromRequest<Arc<Archive>>> FromRequest<Arc<Archive>> for Admitted<T> {
    type Rejection = Response;

    async fn from_request(request: Request, archive: &Arc<Archive>) -> Result<Self, Response> {
        let Ok(Ok(permit)) = timeout(PERMIT_TIMEOUT, archive.write_permits.clone().acquire_owned()).await
        else {
            archive.record_interruption();
            return Err(Failure(anyhow!("its store is too slow for the writes that come")).into_response());
        };
        match timeout(BODY_TIMEOUT, T::from_request(request, archive)).await {
            Ok(Ok(body)) => Ok(Self { body, permit }),
            Ok(Err(rejection)) => Err(rejection.into_response()),
            Err(_) => Err(StatusCode::REQUEST_TIMEOUT.into_response()),
        }
    }
}

// A write is a task of its own, so that it keeps its turn and its permit to the end even if its caller hangs up.

async fn note(
    State(archive): State<Arc<Archive>>,
    caller: Option<Extension<Caller>>,
    Admitted { body: Json(note), permit }: Admitted<Json<Run>>,
) -> Result<impl IntoResponse, Failure> {
    let header = archive.options.is_bucket().then_some([(runs::BUCKET_HEADER, "true")]);
    let write = async move {
        let _permit = permit;
        if let Some(caller) = caller
            && !archive.admits(&caller, &note.id, None).await?
        {
            return Ok(());
        }
        archive.upsert_run(note).await
    };
    Ok((header, Json(tokio::spawn(write).await??)))
}

async fn append(
    State(archive): State<Arc<Archive>>,
    Path((run, stream)): Path<(Id, Id)>,
    Query(Offset { offset }): Query<Offset>,
    caller: Option<Extension<Caller>>,
    Admitted { body, permit }: Admitted<Bytes>,
) -> Result<Json<Option<u64>>, Failure> {
    let write = async move {
        let _permit = permit;
        if let Some(caller) = caller
            && !archive.admits(&caller, &run, Some(&stream)).await?
        {
            return Ok(None);
        }
        archive.append(&run, &stream, offset, body).await
    };
    Ok(Json(tokio::spawn(write).await??))
}

async fn latest(
    State(archive): State<Arc<Archive>>,
    Query(page): Query<runs::Page>,
) -> Result<Json<Vec<RunGroup>>, Failure> {
    Ok(Json(archive.latest(&page, PAGE)?))
}

async fn find(
    State(archive): State<Arc<Archive>>,
    Path(name): Path<Id>,
) -> Result<Json<Option<RunGroup>>, Failure> {
    Ok(Json(archive.find(&name).await?))
}

async fn profile(
    State(archive): State<Arc<Archive>>,
    Path(name): Path<Id>,
) -> Result<Json<Option<Arc<Profile>>>, Failure> {
    let Some(found) = archive.find(&name).await? else { return Ok(Json(None)) };
    Ok(Json(Some(archive.profile(&found).await?)))
}

async fn usage(
    State(archive): State<Arc<Archive>>,
    Query(query): Query<usage::Query>,
) -> Result<Json<usage::Report>, Failure> {
    Ok(Json(tokio::spawn(async move { archive.usage(&query, jiff::Timestamp::now()).await }).await??))
}

async fn text(
    State(archive): State<Arc<Archive>>,
    Path((run, stream)): Path<(Id, Id)>,
    Query(Tail { tail }): Query<Tail>,
) -> Result<Body, Failure> {
    let mut range = archive.range(&run, &stream).await?;
    let first = range.start;
    if let Some(lines) = tail {
        range.start = archive.tail(&run, &stream, range.clone(), lines).await?;
    }
    let cut = (first > 0 && range.start == first).then(|| Ok(runs::cut_before(first).into()));
    Ok(Body::from_stream(stream::iter(cut).chain(archive.read(&run, &stream, range)?)))
}

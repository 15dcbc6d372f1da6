//! Read-only pages. The master fences workers for whoever has our key, and drivers kill jobs on a GET, so only pages that are known
//! pass, and of a request only its path and query.

mod confine;
mod html;
mod log;
mod login;
mod past;
mod route;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::extract::State;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Router, middleware};
use hyper::body::Bytes;
use hyper::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFRESH, X_CONTENT_TYPE_OPTIONS,
};
use hyper::{HeaderMap, Request, StatusCode, Uri};
use tidepool_common::lock;
use tidepool_wire::exchange::Outcome;
use tidepool_wire::http;
use tokio::sync::Semaphore;

use self::log::Log;
use self::login::Login;
use self::route::Route;
use super::Gateway;

const REPLY_LIMIT: usize = 8 << 20;
/// Longer than the master's proxy waits, since a driver logs an error when it is hung up on.
const PAGE_TIMEOUT: Duration = Duration::from_secs(90);
const AT_ONCE: usize = 8;

struct Ui {
    gateway: Arc<Gateway>,
    master: String,
    history_server: Option<String>,
    turns: Semaphore,
}

pub fn router(
    gateway: Arc<Gateway>,
    master: String,
    history_server: Option<String>,
    no_login: bool,
) -> Router {
    let login = gateway.token().filter(|_| !no_login).map(Login::new);
    let ui = Ui { gateway, master, history_server, turns: Semaphore::new(AT_ONCE) };
    let pages = Router::new().fallback(get(answer)).with_state(Arc::new(ui));
    match login {
        Some(login) => pages.layer(middleware::from_fn_with_state(Arc::new(login), login::require)),
        None => pages,
    }
}

/// A script's request follows a redirect wherever it leads, past its page's policy. Only a browser's window follows this.
fn send_window_to(address: &str) -> Response {
    ([(REFRESH, format!("0; url={address}"))], Html("")).into_response()
}

async fn answer(State(ui): State<Arc<Ui>>, uri: Uri, headers: HeaderMap) -> impl IntoResponse {
    let (route, home) = route::route(uri.path());
    let asked = uri.query().unwrap_or_default();
    let archive = ui.gateway.archive.as_deref();
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let served = match (route, Log::parse(asked), archive) {
        (Route::First | Route::Log(_) | Route::Run, ..) if confine::is_by_script(&headers) => None,
        (Route::First, ..) => {
            let runs = archive.map(|archive| past::list(archive, asked)).unwrap_or_default();
            let gate = lock(&ui.gateway.gate);
            Some(Ok(Html(html::first(&gate.notice.page, gate.heard.map(|at| at.elapsed())) + &runs)
                .into_response()))
        }
        (Route::Redirect(to), ..) => Some(Ok(Redirect::to(&format!("{home}{to}{query}")).into_response())),
        (Route::Elsewhere(to), ..) => Some(Ok(send_window_to(&format!("{home}{to}{query}")))),
        (Route::Spark { path, context }, ..) => Some(ui.spark(&(path + &query), &context, &home).await),
        (Route::Log(worker), Some(log), _) => Some(ui.log(&worker, &log, &home).await),
        (Route::Run, _, Some(archive)) => Some(past::run(archive, asked, &home).await),
        (Route::Log(_) | Route::Run | Route::Refused, ..) => None,
    };
    let message =
        |status, title, body: &str| (status, Html(html::message(title, body, &home))).into_response();
    let (outcome, reply) = match served {
        Some(Ok(reply)) => (Outcome::PageServed, reply),
        Some(Err(error)) => {
            let body = format!(
                "{error:#}\nA worker's pages end with it, and a job's unless spec.history keeps its event log."
            );
            (Outcome::PageFailed, message(StatusCode::BAD_GATEWAY, "Spark does not have this page", &body))
        }
        None => {
            let body = "This address shows only pages that change nothing and have none of a job's settings.\n\
                         For the others, use kubectl port-forward to the pod.";
            (Outcome::PageRefused, message(StatusCode::FORBIDDEN, "Not shown here", body))
        }
    };
    lock(&ui.gateway.gate).count(outcome);
    // This page may need the history server, and the next should be up to date.
    ui.gateway.attention.notify_waiters();
    ([(X_CONTENT_TYPE_OPTIONS, "nosniff")], reply)
}

impl Ui {
    async fn fetch(&self, host: &str, path: &str) -> Result<hyper::Response<Bytes>> {
        let _turn = self.turns.acquire().await;
        let address = tokio::net::lookup_host(host).await?.next().context("its Service has no address")?;
        let request = Request::get(path).header("x-forwarded-context", route::CONTEXT);
        let key = self.gateway.keys.as_ref().map(|keys| keys.pages.as_str());
        let mut connection =
            http::Connection::new(http::Route::Direct(address.ip()), address.port()).with_key(key);
        Ok(connection.exchange(request, Bytes::new(), REPLY_LIMIT, PAGE_TIMEOUT).await?)
    }

    async fn spark(&self, path: &str, context: &str, home: &str) -> Result<Response> {
        let application = context.strip_prefix("/proxy/").and_then(|id| id.parse().ok());
        if let (Some(archive), Some(server), Some(application)) =
            (&self.gateway.archive, &self.history_server, application)
            && archive.view(&application).await
        {
            return Ok(self.finished(server, path, context, home).await);
        }
        self.pass(self.fetch(&self.master, path).await?, path, "", context, home)
    }

    /// `base` is what the server itself has put before the links to an application's pages.
    fn pass(
        &self,
        reply: hyper::Response<Bytes>,
        path: &str,
        base: &str,
        context: &str,
        home: &str,
    ) -> Result<Response> {
        let (head, body) = reply.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(to) = header(LOCATION).and_then(|to| route::location(&to.replacen(base, "", 1), context))
        {
            let address = format!("{home}{to}");
            let stays = route::is_within(&to, context);
            return Ok(if stays { Redirect::to(&address).into_response() } else { send_window_to(&address) });
        } else if !head.status.is_success() {
            bail!("its reply has status {}", head.status);
        }
        let kind = header(CONTENT_TYPE).unwrap_or("application/octet-stream");
        let (kind, policy, caching, body) = match kind.split(';').next() {
            _ if path.contains("/static/") => (kind, confine::FILE_POLICY, "private, max-age=600", body),
            Some("text/html") => {
                let html =
                    String::from_utf8_lossy(&body).replace(&[route::CONTEXT, base].concat(), route::CONTEXT);
                let html =
                    confine::page(&route::page(&html, context, home), &format!("{home}{}/", &context[1..]));
                // In an encoding of the driver's choice, the browser would not run what confines the page.
                ("text/html; charset=utf-8", confine::PAGE_POLICY, "no-store", html.into())
            }
            _ => {
                (kind, confine::FILE_POLICY, "no-store", route::data(&String::from_utf8_lossy(&body)).into())
            }
        };
        Ok(([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, policy), (CACHE_CONTROL, caching)], body)
            .into_response())
    }

    async fn log(&self, worker: &str, log: &Log, home: &str) -> Result<Response> {
        let live = async {
            let reply = self.fetch(&self.master, &log.path(worker)).await?;
            let page = log.page(&String::from_utf8_lossy(reply.body()), home);
            anyhow::Ok(Html(page.context("the worker has no such log")?).into_response())
        };
        let Some(archive) = &self.gateway.archive else { return live.await };
        let may_be_live =
            worker != route::ARCHIVE && log.stream().is_none_or(|(run, _)| !archive.is_over(&run));
        if may_be_live && let Ok(page) = live.await {
            return Ok(page);
        }
        past::log(archive, log, home).await
    }
}

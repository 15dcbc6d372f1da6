//! Asks a browser for the Cluster's token, and remembers it by a cookie.

use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use hyper::header::{CACHE_CONTROL, COOKIE, REFRESH, SET_COOKIE, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use serde::Deserialize;
use tidepool_wire::key::{digest, is_same};

use super::html;
use crate::keys::bearer;
use crate::listener::Origin;

const LONGEST_FORM: usize = 4 << 10;
const COOKIE_SECONDS: u32 = 7 * 24 * 3600;

pub struct Login {
    token: String,
    /// As `name=value`. Its name keeps apart the Clusters that share a host, and its value is no token for Connect.
    cookie: String,
}

#[derive(Deserialize)]
struct Form {
    token: String,
}

impl Login {
    pub fn new(token: &str) -> Self {
        let value = digest(format!("cookie {token}"));
        Self { token: token.into(), cookie: format!("tidepool-{}={value}", &digest(&value)[..8]) }
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let lines = headers.get_all(COOKIE).iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        lines.flat_map(|line| line.split(';')).any(|cookie| is_same(cookie.trim(), &self.cookie))
            || bearer(headers).is_some_and(|given| is_same(given, &self.token))
    }

    /// A proxy may have taken a prefix off the address, so the browser is told to load again whichever it has.
    async fn sign_in(&self, request: Request) -> Response {
        let is_https = request.headers().get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let body = axum::body::to_bytes(request.into_body(), LONGEST_FORM).await.unwrap_or_default();
        let form = serde_urlencoded::from_bytes::<Form>(&body);
        if !form.is_ok_and(|form| is_same(form.token.trim(), &self.token)) {
            return ask(true);
        }
        let secure = if is_https { "; Secure" } else { "" };
        let cookie =
            format!("{}; Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Lax{secure}", self.cookie);
        ([(SET_COOKIE, cookie.as_str()), (REFRESH, "0"), (CACHE_CONTROL, "no-store")], Html(""))
            .into_response()
    }
}

pub async fn require(
    State(login): State<Arc<Login>>,
    ConnectInfo(origin): ConnectInfo<Origin>,
    request: Request,
    next: Next,
) -> Response {
    if origin == Origin::Loopback || login.admits(request.headers()) {
        next.run(request).await
    } else if request.method() == Method::POST {
        login.sign_in(request).await
    } else {
        ask(false)
    }
}

fn ask(was_wrong: bool) -> Response {
    let headers = [(WWW_AUTHENTICATE, "Bearer"), (CACHE_CONTROL, "no-store")];
    (StatusCode::UNAUTHORIZED, headers, Html(html::login(was_wrong))).into_response()
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::{Router, middleware};
    use tower::ServiceExt;

    use super::*;

    async fn call(origin: Origin, header: Option<(&str, &str)>, form: Option<&str>) -> Response {
        let login = middleware::from_fn_with_state(Arc::new(Login::new("abc")), require);
        let mut request = Request::builder().extension(ConnectInfo(origin));
        if let Some((name, value)) = header {
            request = request.header(name, value);
        }
        let method = if form.is_some() { Method::POST } else { Method::GET };
        let request = request.method(method).body(Body::from(form.unwrap_or_default().to_owned())).unwrap();
        Router::new().fallback(async || StatusCode::NO_CONTENT).layer(login).oneshot(request).await.unwrap()
    }

    #[tokio::test]
    async fn only_the_token_its_cookie_or_a_port_forward_shows_a_page() {
        let signed_in = call(Origin::Network, None, Some("token=abc+")).await;
        let (cookie, attributes) = signed_in.headers()[SET_COOKIE].to_str().unwrap().split_once(';').unwrap();
        assert!(attributes.contains("HttpOnly") && !cookie.ends_with("=abc"), "{cookie};{attributes}");
        for (origin, header, is_shown) in [
            (Origin::Loopback, None, true),
            (Origin::Network, None, false),
            (Origin::Network, Some(("cookie", format!("other=1; {cookie}").as_str())), true),
            (Origin::Network, Some(("cookie", &cookie[..cookie.len() - 1])), false),
            (Origin::Network, Some(("cookie", Login::new("abd").cookie.as_str())), false),
            (Origin::Network, Some(("authorization", "Bearer abc")), true),
            (Origin::Network, Some(("authorization", "Bearer ")), false),
            (Origin::Network, Some(("x-forwarded-for", "127.0.0.1")), false),
        ] {
            let expected = if is_shown { StatusCode::NO_CONTENT } else { StatusCode::UNAUTHORIZED };
            assert_eq!(call(origin, header, None).await.status(), expected, "{header:?}");
        }
        for wrong in ["token=abd", "token=", ""] {
            assert!(
                !call(Origin::Network, None, Some(wrong)).await.headers().contains_key(SET_COOKIE),
                "{wrong}"
            );
        }
    }
}

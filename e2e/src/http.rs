//! Plain HTTP to pods, with a new connection for each request.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Builder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::time::timeout;

const GET_TIMEOUT: Duration = Duration::from_secs(30);

/// The body of a 200 reply from `address`, which is `host:port`.
pub async fn get(address: &str, path: &str) -> Result<String> {
    request("GET", address, path, "", GET_TIMEOUT).await
}

/// The same with one header, such as a key.
pub async fn get_with(address: &str, path: &str, header: (&str, &str)) -> Result<String> {
    let request = Request::get(format!("http://{address}{path}")).header(header.0, header.1);
    expect_success(request, "", GET_TIMEOUT).await
}

pub async fn get_json(address: &str, path: &str) -> Result<serde_json::Value> {
    serde_json::from_str(&get(address, path).await?).with_context(|| format!("{address}{path} is not JSON"))
}

pub async fn request(method: &str, address: &str, path: &str, body: &str, limit: Duration) -> Result<String> {
    expect_success(begin(method, address, path), body, limit).await
}

/// The status and the body of the reply, whatever the status.
pub async fn exchange(method: &str, address: &str, path: &str, body: &str) -> Result<(u16, String)> {
    send(begin(method, address, path), body).await
}

fn begin(method: &str, address: &str, path: &str) -> Builder {
    Request::builder().method(method).uri(format!("http://{address}{path}"))
}

async fn expect_success(request: Builder, body: &str, limit: Duration) -> Result<String> {
    let uri = request.uri_ref().cloned().unwrap_or_default();
    let reply = timeout(limit, send(request, body)).await.unwrap_or_else(|late| Err(late.into()));
    let (status, text) = reply.with_context(|| uri.to_string())?;
    ensure!(status == 200, "{uri}: status {status}\n{text}");
    Ok(text)
}

async fn send(mut request: Builder, body: &str) -> Result<(u16, String)> {
    if body.starts_with('{') {
        request = request.header(CONTENT_TYPE, "application/json");
    }
    let client = Client::builder(TokioExecutor::new()).build_http();
    let reply = client.request(request.body(body.to_owned())?).await?;
    let status = reply.status().as_u16();
    Ok((status, String::from_utf8(reply.into_body().collect().await?.to_bytes().into())?))
}

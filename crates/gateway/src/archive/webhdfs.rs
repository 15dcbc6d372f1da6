//! Event logs as a folder for Spark's history server, in the one remote file system whose client every image has.
//!
//! The folder has only the applications that someone looks at, so the server starts as soon with any number kept.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tidepool_common::lock;
use tidepool_wire::Id;
use tidepool_wire::runs::events;

use super::Archive;
use super::server::Failure;

/// Under this name Spark reads a log that lacks its end, as that of a killed driver does.
const SUFFIX: &str = ".inprogress";

#[derive(Deserialize)]
pub struct Request {
    op: String,
    #[serde(default)]
    offset: u64,
}

fn status(name: &str, kind: &str, length: u64) -> Value {
    let now = jiff::Timestamp::now().as_millisecond();
    json!({
        "pathSuffix": name, "type": kind, "length": length, "modificationTime": now, "accessTime": now,
        "owner": "spark", "group": "spark", "permission": "555", "blockSize": 1 << 27, "replication": 1,
    })
}

/// It has no `Content-Type`, which the client of Hadoop 3.5 would parse with a library that Spark leaves out.
fn reply(json: Value) -> Response {
    Response::new(json.to_string().into())
}

pub async fn folder(
    State(archive): State<Arc<Archive>>,
    Query(request): Query<Request>,
) -> Result<Response, Failure> {
    if request.op != "LISTSTATUS" {
        return Ok(reply(json!({"FileStatus": status("", "DIRECTORY", 0)})));
    }
    let viewed = Vec::from_iter(lock(&archive.state).viewed.keys().cloned());
    let mut files = Vec::new();
    for application in viewed {
        let length = archive.range(&application, &events()).await?.end;
        files.push(status(&format!("{application}{SUFFIX}"), "FILE", length));
    }
    Ok(reply(json!({"FileStatuses": {"FileStatus": files}})))
}

pub async fn file(
    State(archive): State<Arc<Archive>>,
    Path(name): Path<Id>,
    Query(request): Query<Request>,
) -> Result<Response, Failure> {
    let application = name.as_str().trim_end_matches(SUFFIX).parse().map_err(anyhow::Error::msg)?;
    let length = archive.range(&application, &events()).await?.end;
    if request.op != "OPEN" {
        return Ok(reply(json!({"FileStatus": status("", "FILE", length)})));
    }
    Ok(Body::from_stream(archive.read(&application, &events(), request.offset.min(length)..length)?)
        .into_response())
}

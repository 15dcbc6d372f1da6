//! The agent's calls to the archive.

use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Uri};
use serde::de::DeserializeOwned;
use tidepool_common::text::printable;
use tidepool_wire::Id;
use tidepool_wire::http::{Connection, Route};
use tidepool_wire::runs::{BUCKET_HEADER, Run};

const CALL_TIMEOUT: Duration = Duration::from_secs(8);
const REPLY_LIMIT: usize = 64 << 10;

pub struct Link {
    url: Uri,
    /// Who writes: the key that came with the address, and the driver if this is a driver's agent.
    query: String,
    connection: Option<Connection>,
    /// The archive has said that each of its writes costs money.
    pub is_to_bucket: bool,
}

impl Link {
    pub fn new(url: Uri, driver: Option<&Id>) -> Self {
        let parts = [url.query().map(String::from), driver.map(|id| format!("driver={id}"))];
        let query = Vec::from_iter(parts.into_iter().flatten()).join("&");
        Self { url, query, connection: None, is_to_bucket: false }
    }

    pub async fn upsert_run(&mut self, note: &Run) -> Result<()> {
        self.post(&format!("?{}", self.query), "application/json", serde_json::to_vec(note)?).await
    }

    pub async fn append(&mut self, run: &Id, stream: &Id, offset: u64, bytes: &[u8]) -> Result<Option<u64>> {
        let path = format!("/{run}/{stream}?offset={offset}&{}", self.query);
        self.post(&path, "application/octet-stream", bytes.into()).await
    }

    async fn post<T: DeserializeOwned>(&mut self, path: &str, kind: &str, body: Vec<u8>) -> Result<T> {
        let mut connection = match self.connection.take() {
            Some(open) => open,
            None => {
                // Tokio's lookup would start a thread.
                let found = self.url.authority().context("no host")?.as_str().to_socket_addrs()?.next();
                let address = found.context("the archive has no address")?;
                Connection::new(Route::Direct(address.ip()), address.port())
            }
        };
        let request = Request::post(format!("{}/runs{path}", self.url.path())).header(CONTENT_TYPE, kind);
        let reply = connection.exchange(request, body.into(), REPLY_LIMIT, CALL_TIMEOUT).await?;
        self.connection = Some(connection);
        self.is_to_bucket |= reply.headers().contains_key(BUCKET_HEADER);
        let message = || printable(&String::from_utf8_lossy(reply.body()), 300);
        ensure!(reply.status().is_success(), "the archive says {}: {}", reply.status(), message());
        Ok(serde_json::from_slice(reply.body())?)
    }
}

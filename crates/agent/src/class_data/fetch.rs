//! Fetches a worker's archives. Its `spark` container has their volume read-only, so no job can change what the next maps.

use std::fs::File;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use tidepool_launcher::download::{Download, unavailable_marker};

use super::ARCHIVES;

/// The worker has the processor to itself for this long, before its executors' archive is copied.
const HEAD_START: Duration = Duration::from_secs(1);
/// A new master takes a minute or two to make the archives.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Returns once all are in `folder`.
pub fn fetch_all(folder: &Path, server: &str, key: Option<&str>) {
    let mut missing = ARCHIVES.map(|name| folder.join(name)).to_vec();
    loop {
        missing.retain(|path| !fetch(path, server, key));
        if missing.is_empty() {
            return;
        }
        sleep(RETRY_DELAY);
    }
}

/// Says whether the archive is here. A JVM without it is only slower, so a failure is not reported.
fn fetch(path: &Path, server: &str, key: Option<&str>) -> bool {
    if path.exists() {
        return true;
    }
    let is_fetched = Download::begin(server, key, path).and_then(Download::finish).is_ok();
    if is_fetched {
        sleep(HEAD_START);
    } else {
        File::create(unavailable_marker(path)).ok();
    }
    is_fetched
}

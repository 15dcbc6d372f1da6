//! A master's agent hands out the class-data archives, and a worker's fetches them.

mod fetch;
mod serve;

use std::net::IpAddr;
use std::path::PathBuf;

use tidepool_launcher::plan::variable::{CLASS_DATA_KEY, CLASS_DATA_SERVER};
use tidepool_wire::ports::CLASS_DATA_PORT;

/// In the order in which a worker's pod needs them.
const ARCHIVES: [&str; 2] = ["worker", "job"];

#[derive(clap::Args)]
#[group(id = "class_data_options")]
pub struct Options {
    /// Hand out the class-data archives in this folder, on port 9409
    #[arg(long, value_name = "DIR", env = "TIDEPOOL_CLASS_DATA_DIR")]
    class_data: Option<PathBuf>,
    /// Fetch them into that folder from this agent, and hand none out
    #[arg(long, value_name = "HOST:PORT", env = CLASS_DATA_SERVER)]
    class_data_server: Option<String>,
    /// The key without which they are not handed out
    #[arg(long, value_name = "KEY", env = CLASS_DATA_KEY, hide_env_values = true)]
    class_data_key: Option<String>,
}

impl Options {
    pub fn start(self, listen: IpAddr) {
        let Self { class_data: Some(folder), class_data_server: server, class_data_key: key } = self else {
            return;
        };
        match server {
            Some(server) => {
                drop(std::thread::spawn(move || fetch::fetch_all(&folder, &server, key.as_deref())))
            }
            None => drop(tokio::spawn(serve::serve(folder, key, (listen, CLASS_DATA_PORT).into()))),
        }
    }
}

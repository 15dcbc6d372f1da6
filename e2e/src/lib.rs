//! The sandbox, and what tests inside it share. `docs/contributing.md` shows how to write one.

pub mod command;
pub mod device_plugin;
pub mod driver;
pub mod example;
pub mod figures;
pub mod guest;
pub mod http;
pub mod index;
pub mod namespace;
pub mod native;
pub mod operator;
pub mod paths;
pub mod released;
pub mod s3;
pub mod sandbox;
pub mod simulated;
pub mod startup;
mod storage;
pub mod submit;
pub mod timed;
pub mod tpch;
pub mod wait;

pub use command::{helm, kubectl};
pub use driver::Driver;
pub use namespace::{Namespace, client};
pub use operator::{Chart, LocalOperator, install_crds};
pub use sandbox::Daemon;

/// Stand-ins for the official images, under their names, so that the examples run as they are.
pub const SPARK_4: &str = "apache/spark:4.3.0";
pub const SPARK_3: &str = "apache/spark:3.5.10";
/// The Dockerfile's runtime stage.
pub const TIDEPOOL_IMAGE: &str = "localhost/tidepool:dev";
/// Sleeps until it is stopped, and has BusyBox's programs.
pub const PAUSE_IMAGE: &str = "localhost/pause:1";

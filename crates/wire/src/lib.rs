//! What Tidepool's processes exchange or store, and the HTTP connection over which they exchange it.
//!
//! An upgrade restarts no pod, so the two sides may be of different releases. Fields are only added, each with a default,
//! and `samples/` holds the stored form of each version.

pub mod agent;
pub mod exchange;
pub mod http;
mod id;
pub mod jvm;
pub mod key;
pub mod logs;
pub mod ports;
pub mod probe;
pub mod profile;
pub mod runs;
pub mod secrets;
pub mod timing;
pub mod usage;

pub use self::id::Id;

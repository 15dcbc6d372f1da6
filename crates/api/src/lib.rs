//! The custom resources, their defaults and their validation, the typed reasons, and the names of what the operator makes.

pub mod application;
pub mod cluster;
pub mod digest;
pub mod field;
mod key;
pub mod labels;
pub mod names;
pub mod python;
pub mod quantity;
pub mod queue;
pub mod reason;
pub mod reference;
mod scalars;
pub mod spark_conf;
pub mod stage;
pub mod status;
pub mod template;
pub mod units;
pub mod valid;

pub use key::ObjectKey;

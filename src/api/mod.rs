//! The custom resources, their defaults and their validation.

pub(crate) mod application;
pub mod cluster;
pub(crate) mod doors;
mod key;
pub(crate) mod labels;
pub mod names;
pub mod quantity;
pub mod queue;
pub mod reason;
pub mod reference;
mod scalars;
pub mod spark_conf;
pub mod status;
pub mod template;
pub mod valid;

pub use key::ObjectKey;

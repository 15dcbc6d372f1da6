//! Queues at work: the watches, the batching loop and the Queues' status, around the pure allocator.

mod batch;
mod clients;
mod metrics;
mod pace;
mod status;
#[cfg(test)]
mod tests;
mod watches;

pub use self::clients::Clients;
pub use batch::{Allocator, Trigger};

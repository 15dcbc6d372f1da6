//! Keeps the Rust paths of the first release working. Nothing of ours uses them.
//!
//! Each `in_…` module is re-exported whole by the module that it is named after.

pub mod in_need {
    pub use crate::autoscaler::need::ExecutorRequest as Ask;
}

pub mod in_reason {
    pub use crate::api::reason::Explanation as Finding;
}

pub mod in_spark {
    pub use crate::spark::Snapshot as Reading;
    use crate::spark::master::{Master, Worker};

    impl Master {
        /// The same as [`Self::not_dead`].
        pub fn living(&self) -> impl Iterator<Item = &Worker> {
            self.not_dead()
        }
    }
}

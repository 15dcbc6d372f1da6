//! What passes between a job's arrival and its work, even on workers that are ready.

/// In seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// From its arrival to its Spark context. Meanwhile it has a place for one executor.
    pub driver: u64,
    /// From there until it asks for the rest.
    pub backlog: u64,
    /// From a core's being granted, or from the context, until it works.
    pub executor: u64,
    /// How long a stopped worker is still paid for.
    pub stop: u64,
}

impl Launch {
    /// `make e2e-replay` prints these.
    pub const MEASURED: Self = Self { driver: 10, backlog: 2, executor: 6, stop: 2 };
    /// And a worker's start, on a node that has its image.
    pub const MEASURED_STARTUP: u64 = 3;
}

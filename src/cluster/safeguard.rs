//! What stands between a scale-down and a lost task. The simulation removes each in turn from this very
//! code, to show that it would notice. Outside tests, none can be removed.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// The master is told to place nothing more on a worker before that is deleted.
    Fence,
    /// A fenced worker is deleted only once its own page shows that nothing landed on it.
    SecondLook,
    /// Nothing is stopped on an old snapshot.
    Freshness,
}

#[cfg(test)]
thread_local! {
    pub static REMOVED: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
    /// How many actions were skipped because their snapshot had grown old.
    pub static STALE_ACTIONS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

impl Safeguard {
    pub fn is_removed(self) -> bool {
        #[cfg(test)]
        return REMOVED.get() == Some(self);
        #[cfg(not(test))]
        false
    }
}

//! A barrier stage starts only once all its tasks can, and Spark does not say how many those are.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::time::elapsed;
use tidepool_scaling::autoscaler::packing::ExecutorRequest;

use super::executors::round_up;
use crate::spark::application::Page;
use crate::spark::driver::Work;

/// For executors to start, and for Spark to count them again, which it does every 15 s.
const RECOUNT: Duration = Duration::from_secs(30);

/// By application ID: the cores that it is being given, and since when it has had them.
#[derive(Clone, Debug, Default)]
pub struct Barriers(BTreeMap<String, (u32, Option<Timestamp>)>);

impl Barriers {
    pub fn follow(&mut self, work: &BTreeMap<String, Work>) {
        self.0.retain(|id, _| work.get(id).is_some_and(|work| work.barrier_waits));
    }

    /// An application with a cap has asked for its cores already. One without gets twice as many until they do.
    pub fn serve(
        &mut self,
        id: &str,
        page: &Page,
        work: &Work,
        request: &mut ExecutorRequest,
        now: Timestamp,
    ) -> Explanation {
        let granted = page.cores_granted;
        let hint = if page.is_uncapped() {
            let least = 2 * work.settings.as_ref().map_or(1, |settings| settings.size.cores_per_task);
            let (target, since) = self.0.entry(id.into()).or_insert((granted.max(least), None));
            *since = (granted >= *target).then(|| since.unwrap_or(now));
            if since.take_if(|since| elapsed(*since, now) >= RECOUNT).is_some() {
                *target = granted.saturating_mul(2);
            }
            request.cores = target.saturating_sub(granted);
            round_up(request);
            "they are doubled until it starts, and spark.cores.max gets them in one step"
        } else if request.is_met() {
            "if it does not start within half a minute, raise spark.cores.max or give the stage fewer partitions"
        } else {
            "it is short of its spark.cores.max"
        };
        Reason::BarrierWaiting.because(format!(
            "a barrier stage needs slots for all its tasks at once, and has {granted} cores: {hint}"
        ))
    }
}

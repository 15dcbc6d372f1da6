//! Keeps Java's optimising compiler from code that is busy only while a JVM starts.

use super::SparkPod;

/// Ten times Java's own thresholds.
const OPTIONS: &str = "-XX:Tier4InvocationThreshold=50000 -XX:Tier4MinInvocationThreshold=6000 \
                       -XX:Tier4CompileThreshold=150000 -XX:Tier4BackEdgeThreshold=400000";

impl SparkPod {
    /// A worker's executors inherit it.
    pub(crate) fn optimise_late(&mut self) {
        self.plan.add_java_options(OPTIONS);
    }
}

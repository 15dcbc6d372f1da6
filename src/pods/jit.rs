//! Keeps Java's optimising compiler from code that is busy only while a JVM starts.

use super::SparkPod;

/// Ten times Java's own thresholds. Later options win, so the image's and the user's do.
const OPTIONS: &str = "export JAVA_TOOL_OPTIONS=\"-XX:Tier4InvocationThreshold=50000 \
                       -XX:Tier4MinInvocationThreshold=6000 -XX:Tier4CompileThreshold=150000 \
                       -XX:Tier4BackEdgeThreshold=400000 $JAVA_TOOL_OPTIONS\"; ";

impl SparkPod {
    /// A worker's executors inherit it.
    pub(crate) fn optimise_late(&mut self) {
        self.prelude += OPTIONS;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn options_that_were_there_come_last() {
        let (script, theirs) = (format!("{OPTIONS}printenv JAVA_TOOL_OPTIONS"), "-Da='$b  c'");
        let output = Command::new("/bin/sh").args(["-c", &script]).env("JAVA_TOOL_OPTIONS", theirs).output();
        let after = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(after.ends_with(&format!(" -XX:Tier4BackEdgeThreshold=400000 {theirs}\n")), "{after}");
    }
}

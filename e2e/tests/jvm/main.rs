//! The agent and its verbs against real JVMs of Java 17 and 25, with no Kubernetes. `make e2e-jvm` runs these.

mod faults;
mod figures;
mod pod;
mod probe;
mod profiles;

/// Fails with the whole text, since a second run is slow.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

//! The output of a run that has ended. It comes from the archive, or from the driver's pod if only that has it all.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use tidepool_api::names;
use tidepool_launcher::plan::ERROR_MARK;
use tidepool_wire::secrets::hide_in_log;
use tidepool_wire::{Id, runs};

use super::print_drivers_line;
use crate::application::driver_output;
use crate::archive::ArchivedRun;

/// Enough of a pod's log for what its script prints before Spark starts, and for Spark's first line.
const START_BYTES: i64 = 64 << 10;

/// What a driver's pod still has of its output.
#[derive(Clone, Copy, Debug, PartialEq)]
enum PodLog {
    Whole,
    /// The kubelet has rotated its start away.
    EndOnly,
    /// The archive has no first line to compare it with, and so it is the only copy.
    OnlyCopy,
}

/// `archived` is the archive's first line, whose secrets are hidden.
fn compare(start_of_log: &str, archived: Option<&str>) -> PodLog {
    let Some(archived) = archived else { return PodLog::OnlyCopy };
    let is_archived = |line: &str| hide_in_log(line.trim_end_matches(ERROR_MARK)) == archived;
    if start_of_log.lines().any(is_archived) { PodLog::Whole } else { PodLog::EndOnly }
}

/// `None` if the archive has all of the driver's output, or the pod's log cannot be read.
async fn pod_log(kept: &mut ArchivedRun, pods: &Api<Pod>) -> Result<Option<PodLog>> {
    if !kept.found.lacks_drivers_end(Timestamp::now()) && !kept.found.head().is_cut {
        return Ok(None);
    }
    let container = Some(names::CONTAINER.into());
    let params = LogParams { container, limit_bytes: Some(START_BYTES), ..Default::default() };
    // An Application's run is named after its driver's pod.
    let Ok(stream) = pods.log_stream(kept.found.head().id.as_str(), &params).await else { return Ok(None) };
    let mut start = Vec::new();
    if futures::io::copy(stream, &mut start).await.is_err() || start.is_empty() {
        return Ok(None);
    }
    Ok(Some(compare(&String::from_utf8_lossy(&start), kept.drivers_first_line().await?.as_deref())))
}

pub async fn print(mut kept: ArchivedRun, executor: Option<&Id>, tail: Option<u64>) -> Result<()> {
    let pods = Api::default_namespaced(kept.client.clone());
    let pod = kept.found.head().id.clone();
    let log = if executor.is_none() { pod_log(&mut kept, &pods).await? } else { None };
    let reads_pod = matches!(log, Some(PodLog::Whole | PodLog::OnlyCopy));
    let is_wanted = |stream: &Id| match executor {
        Some(id) => stream.as_str().starts_with(&format!("{id}.")),
        None => !(reads_pod && *stream == runs::driver()),
    };
    if reads_pod {
        driver_output(&pods, pod.as_str(), false, tail, print_drivers_line).await;
    }
    kept.print(is_wanted, tail).await?;

    let warnings = if reads_pod || executor.is_some() {
        kept.found.warnings_beside_the_drivers(Timestamp::now())
    } else {
        kept.found.warnings(Timestamp::now())
    };
    for warning in warnings {
        eprintln!("{warning}");
    }
    match log {
        Some(PodLog::Whole) => {
            eprintln!(
                "[tidepool: the archive's copy of the driver's output is incomplete, so this is the log of {pod}]"
            )
        }
        Some(PodLog::OnlyCopy) => eprintln!(
            "[tidepool: the archive has none of the driver's output, so this is the log of {pod}, which lacks its \
             start if the kubelet has rotated it]"
        ),
        Some(PodLog::EndOnly) => {
            eprintln!("[tidepool: `kubectl logs {pod}` has the end of the driver's output]")
        }
        None => {}
    }
    let has_output = reads_pod || kept.found.outputs.iter().any(|(_, stream)| is_wanted(stream));
    ensure!(has_output, "the archive has {}, but no such output of it", kept.found.name());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_log_is_whole_only_if_it_has_the_archives_first_line() {
        let first = Some("Picked up A_OPTIONS: key=<hidden>");
        for (log, archived, expected) in [
            ("User 7 has no name\nPicked up A_OPTIONS: key=1\ntask 1\n", first, PodLog::Whole),
            ("task 900\ntask 901\n", first, PodLog::EndOnly),
            ("task 900\n", None, PodLog::OnlyCopy),
        ] {
            assert_eq!(compare(log, archived), expected, "{log}");
        }
    }
}

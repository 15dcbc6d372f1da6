//! The marks by which Argo CD, Flux, Helm and kubectl know their own objects, and what follows from them.
//!
//! Such a tool applies an Application again when it finds it missing, and the job then runs again. So `ttl` does not
//! delete an Application that one of them tracks.

use kube::ResourceExt;
use tidepool_api::application::{Application, ApplicationStatus};
use tidepool_api::reason::Reason;
use tidepool_api::{labels, names};
use tidepool_client::pods::controller_uid;

use super::run::Run;
use crate::runtime::conditions::Conditions;

/// The condition that holds while `spec.ttl` has no effect.
const TTL_IGNORED: &str = "TtlIgnored";

const TRACKING_LABELS: &[&str] = &[
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
    labels::INSTANCE,
];

/// The label or annotation which shows that this Application would be applied again if it were deleted.
pub fn tracking_mark(object: &Application) -> Option<&'static str> {
    let annotations = object.annotations();
    // A hook is meant to run at each sync or upgrade, and is not missed in between.
    let is_hook = annotations.contains_key(names::ARGO_CD_HOOK) || annotations.contains_key(names::HELM_HOOK);
    // What a controller made has at most a copy of that controller's marks.
    if is_hook || controller_uid(&object.metadata).is_some() {
        return None;
    }
    if annotations.contains_key(names::ARGO_CD_TRACKING_ID) {
        return Some(names::ARGO_CD_TRACKING_ID);
    }
    TRACKING_LABELS.iter().copied().find(|key| object.labels().contains_key(*key))
}

/// Makes the next status of an Application without a schedule say whether its `ttl` is ignored.
pub fn explain_ttl(run: &Run, mut next: ApplicationStatus) -> ApplicationStatus {
    next.conditions.retain(|condition| condition.type_ != TTL_IGNORED);
    if run.object.spec.ttl.is_some()
        && let Some(mark) = tracking_mark(run.object)
    {
        let message = format!(
            "spec.ttl has no effect: {mark} shows that a tool such as Argo CD, Flux or Helm tracks this Application, \
             and would apply and run it again if it were deleted. Remove it from that tool's source instead, or \
             take {mark} off it if no tool tracks it"
        );
        let conditions = Conditions { previous: &run.status.conditions, generation: None, now: run.now };
        next.conditions.push(conditions.make(TTL_IGNORED, true, Reason::Tracked.name(), message));
    }
    next
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};
    use tidepool_testkit::typed;

    use super::*;
    use crate::runtime::cache::prune;

    /// An Application with a `ttl` that has ended, as the cache keeps it.
    fn ended(metadata: &Value) -> Application {
        prune(typed(json!({
            "metadata": metadata,
            "spec": {"cluster": "etl", "main": "a.py", "ttl": "1h"},
            "status": {"phase": "Succeeded", "endTime": Timestamp::UNIX_EPOCH},
        })))
    }

    #[test]
    fn ttl_deletes_only_what_no_tool_would_apply_again() {
        let argo_cd = "argocd.argoproj.io/tracking-id";
        let controller =
            json!([{"apiVersion": "v1", "kind": "Flow", "name": "f", "uid": "u", "controller": true}]);
        for (metadata, is_kept) in [
            (json!({}), false),
            (json!({"labels": {"team": "a", "app.kubernetes.io/name": "etl"}}), false),
            (json!({"annotations": {argo_cd: "jobs:tidepool.dev/Application:data/a"}}), true),
            (json!({"labels": {"app.kubernetes.io/instance": "jobs"}}), true),
            (json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "jobs"}}), true),
            (json!({"labels": {"helm.toolkit.fluxcd.io/name": "jobs"}}), true),
            (json!({"annotations": {argo_cd: "jobs", "argocd.argoproj.io/hook": "PostSync"}}), false),
            (
                json!({"labels": {labels::INSTANCE: "jobs"}, "annotations": {"helm.sh/hook": "post-install"}}),
                false,
            ),
            (json!({"labels": {labels::INSTANCE: "jobs"}, "ownerReferences": controller}), false),
        ] {
            let object = ended(&metadata);
            let status = object.status.as_ref().unwrap();
            let run = Run { object: &object, status, now: Timestamp::UNIX_EPOCH };
            assert_eq!(run.expiry().is_none(), is_kept, "{metadata}");
            assert_eq!(
                explain_ttl(&run, status.clone()).conditions.len(),
                usize::from(is_kept),
                "{metadata}"
            );
        }
    }

    #[test]
    fn the_condition_is_written_once_and_goes_with_the_ttl() {
        let mut object = ended(&json!({"labels": {labels::INSTANCE: "jobs"}}));
        let explain = |object: &Application, status: &ApplicationStatus, second| {
            let now = Timestamp::from_second(second).unwrap();
            explain_ttl(&Run { object, status, now }, status.clone())
        };
        let first = explain(&object, &ApplicationStatus::default(), 1);
        assert!(first.conditions[0].message.contains(labels::INSTANCE));
        assert_eq!(explain(&object, &first, 2), first);
        object.spec.ttl = None;
        assert_eq!(explain(&object, &first, 3).conditions, []);
    }
}

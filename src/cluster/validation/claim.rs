//! Asks the API server whether it would give the master a recovery claim that the spec does not ask for.
//!
//! A dry run of the claim shows the default storage class, quotas and policies, and needs no right to read them.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::PostParams;

use super::dry_run::{self, Verdict};
use crate::cluster::desired::{BuildContext, Desired};
use crate::cluster::master::{self, DEFAULT_CLAIM, Offer};
use crate::cluster::round::Round;
use crate::runtime::kubernetes::{Kubernetes, creating};

/// What the namespace says to the claim itself.
pub async fn ask(round: &Round<'_>, desired: &Desired) -> Offer {
    let cluster = &desired.cluster;
    if !cluster.master.wants_default_claim {
        return Offer::NotAsked;
    }
    // A quota would count the claim a second time. A namesake's is about to be collected, and to make room.
    let cached = round.context.cache.dependents(round.writer.key);
    if cached.children.get(DEFAULT_CLAIM.kind, &DEFAULT_CLAIM.name(&cluster.name)).is_some() {
        return Offer::Granted;
    }
    let kubernetes = &round.context.ports.kubernetes;
    let mut claim = DEFAULT_CLAIM.named(&cluster.namespace, &cluster.name, master::default_claim());
    claim.metadata.owner_references = Some(vec![BuildContext::of_spec(cluster, &desired.config).owner()]);
    let api = kubernetes.typed::<PersistentVolumeClaim>(&cluster.namespace);
    match kubernetes.call(api.create(&PostParams { dry_run: true, ..creating() }, &claim)).await {
        Ok(admitted) => match admitted.spec.and_then(|spec| spec.storage_class_name) {
            Some(class) if !class.is_empty() => Offer::Granted,
            _ => Offer::NoDefaultClass,
        },
        Err(error) => match dry_run::verdict(&error, false) {
            Ok(Verdict::Full(message) | Verdict::Refused(message)) => Offer::Refused(message),
            _ => desired.claim_offer.unanswered(error.to_string()),
        },
    }
}

/// Takes an `offer` back if a policy refuses a master that mounts the claim. The master of `adapted` has just
/// been accepted without one.
pub async fn confirm(kubernetes: &Kubernetes, adapted: &Desired, offer: Offer) -> Offer {
    if offer != Offer::Granted {
        return offer;
    }
    let context = BuildContext {
        adaptation: adapted.adaptation.unwrap_or_default(),
        default_claim: Some(master::ClaimRecord::FIRST_TRY),
        ..BuildContext::of_spec(&adapted.cluster, &adapted.config)
    };
    match dry_run::ask(kubernetes, &context, dry_run::Subject::Master).await {
        Ok(Verdict::Refused(message)) => Offer::Refused(message),
        _ => offer,
    }
}

//! The labels that users ask to have on their pods.

use std::collections::BTreeMap;

use tidepool_common::text::starts_with_any;

use super::field::Invalid;
use super::names;

pub type Labels = BTreeMap<String, String>;

const MOST: usize = 16;
/// Kubernetes and the operator select by these.
const TAKEN: &[&str] = &[
    names::PREFIX,
    names::MANAGED_BY,
    "controller-revision-hash",
    "statefulset.kubernetes.io/",
    "apps.kubernetes.io/",
];

/// Argo CD tracked by this label until version 3, and Helm's charts set it.
pub const INSTANCE: &str = "app.kubernetes.io/instance";
/// The labels of these domains and their subdomains belong to deployment tools.
const TOOL_DOMAINS: &[&str] =
    &["argocd.argoproj.io", "toolkit.fluxcd.io", "helm.sh", "applyset.kubernetes.io", "kapp.k14s.io"];

/// Those that an Application passes on to a run: all but ours, and those by which a tool would adopt or prune the run.
pub fn inherited(labels: &Labels) -> Labels {
    let is_marked = |key: &str| {
        let Some((domain, _)) = key.split_once('/') else { return false };
        let is_within = |tool: &&str| {
            domain.strip_suffix(tool).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        key.starts_with(names::PREFIX)
            || key == INSTANCE
            || key == names::MANAGED_BY
            || TOOL_DOMAINS.iter().any(is_within)
    };
    labels.clone().into_iter().filter(|(key, _)| !is_marked(key)).collect()
}

pub fn is_value(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let has_plain_ends = text.is_empty() || (text.starts_with(is_plain) && text.ends_with(is_plain));
    has_plain_ends && text.len() <= 63 && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}

pub fn is_key(text: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && is_value(word);
    let is_domain = |domain: &str| {
        domain.len() <= 253
            && domain.split('.').all(is_word)
            && !domain.contains(|c| matches!(c, 'A'..='Z' | '_'))
    };
    text.split_once('/').map_or(is_word(text), |(domain, name)| is_domain(domain) && is_word(name))
}

pub fn check(written: &Labels) -> Result<Labels, Invalid> {
    for (key, value) in written {
        let problem = if written.len() > MOST {
            &format!("is one of more than {MOST}: remove some")
        } else if starts_with_any(key, TAKEN) {
            "may not be set, because pods are selected by it"
        } else if !is_key(key) || !is_value(value) {
            "a label's name and value are each up to 63 letters, digits, '-', '_' and '.', with a letter or a digit \
             at both ends"
        } else {
            continue;
        };
        return Err(Invalid::new(format!("spec.podLabels[{key}]"), problem));
    }
    Ok(written.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_kubernetes_would_refuse_or_selects_by_is_refused_by_name() {
        let refusal = |key: &str, value: &str| {
            check(&[(key.into(), value.into())].into()).err().map(|invalid| invalid.field)
        };
        assert_eq!([refusal("example.com/cost-centre", "A_1"), refusal("team", "")], [None, None]);
        for (key, value) in
            [("team", "=1"), ("a b", "c"), ("A.com/b", "c"), ("", "c"), (names::ROLE, "master")]
        {
            assert_eq!(refusal(key, value), Some(format!("spec.podLabels[{key}]")));
        }
    }
}

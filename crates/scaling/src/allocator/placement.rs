//! Which nodes a pod may use: selectors, required node affinity, taints and cordons.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tidepool_api::quantity::Resources;

use super::requirements::parse;

/// Taints that say that a node's pods are about to be evicted.
const DRAINING_TAINTS: [&str; 3] =
    ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];

/// With `NoExecute`, these say that a node has failed. Kubernetes holds that back when most nodes seem to.
const LOST_TAINTS: [&str; 2] = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];

/// What keeps pods off a node that is `unschedulable`.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// What the allocator keeps of a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Without `pods`, any number of them fit.
    pub allocatable: Resources,
    pub labels: BTreeMap<String, String>,
    /// Only those that keep pods away.
    pub taints: Vec<Taint>,
    /// Cordoned, or about to be removed by a node autoscaler. No worker is granted here, whatever it tolerates.
    pub draining: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Node {
    pub fn is_lost(&self) -> bool {
        self.taints
            .iter()
            .any(|taint| taint.effect == "NoExecute" && LOST_TAINTS.contains(&taint.key.as_str()))
    }
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let spec = node.spec.unwrap_or_default();
        let taints: Vec<_> = (spec.taints.into_iter().flatten())
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .map(|t| Taint { key: t.key, value: t.value.unwrap_or_default(), effect: t.effect })
            .collect();
        Self {
            allocatable: parse(node.status.as_ref().and_then(|status| status.allocatable.as_ref())),
            labels: node.metadata.labels.unwrap_or_default(),
            draining: spec.unschedulable == Some(true)
                || taints.iter().any(|taint| DRAINING_TAINTS.contains(&taint.key.as_str())),
            taints,
        }
    }
}

/// Since when a draining node has been so. Only its managed fields always say: by when the field was last written.
pub fn cordoned_since(node: &core::Node) -> Option<Timestamp> {
    let is_cordoned = node.spec.as_ref()?.unschedulable == Some(true);
    let field = if is_cordoned { "/f:spec/f:unschedulable" } else { "/f:spec/f:taints" };
    let writers = node.metadata.managed_fields.iter().flatten();
    let writers =
        writers.filter(|entry| entry.fields_v1.as_ref().is_some_and(|all| all.0.pointer(field).is_some()));
    writers.filter_map(|entry| Some(entry.time.as_ref()?.0)).max()
}

/// Whether the scheduler may put such a pod on a draining node.
pub fn tolerates_cordon(spec: &core::PodSpec) -> bool {
    let is_cordon = |key: &str| key.is_empty() || key == CORDON_TAINT || DRAINING_TAINTS.contains(&key);
    spec.tolerations.iter().flatten().any(|toleration| {
        toleration.key.as_deref().is_none_or(is_cordon)
            && matches!(toleration.effect.as_deref(), None | Some("" | "NoSchedule"))
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Placement {
    selector: BTreeMap<String, String>,
    /// A node must meet every requirement of some term.
    affinity: Option<Vec<Vec<Requirement>>>,
    tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    /// `None` is the node's name, the only field that a term can match.
    label: Option<String>,
    operator: String,
    values: Vec<String>,
}

/// `None` matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Toleration {
    key: Option<String>,
    value: Option<String>,
    effect: Option<String>,
}

impl Placement {
    pub fn of(spec: &core::PodSpec) -> Self {
        let required = (spec.affinity.as_ref())
            .and_then(|affinity| affinity.node_affinity.as_ref())
            .and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
        Self {
            selector: spec.node_selector.clone().unwrap_or_default(),
            affinity: required.map(|r| r.node_selector_terms.iter().map(Requirement::all_of).collect()),
            tolerations: spec.tolerations.iter().flatten().map(Toleration::of).collect(),
        }
    }

    pub fn allows(&self, name: &str, node: &Node) -> bool {
        let meets = |term: &Vec<Requirement>| !term.is_empty() && term.iter().all(|r| r.holds(name, node));
        !node.draining
            && self.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(meets))
            && node.taints.iter().all(|taint| self.tolerations.iter().any(|t| t.covers(taint)))
    }
}

impl Requirement {
    fn all_of(term: &core::NodeSelectorTerm) -> Vec<Self> {
        let labels = term.match_expressions.iter().flatten().map(|r| (Some(r.key.clone()), r));
        let fields = term.match_fields.iter().flatten().map(|r| (None, r));
        (labels.chain(fields))
            .map(|(label, r)| Self {
                label,
                operator: r.operator.clone(),
                values: r.values.clone().unwrap_or_default(),
            })
            .collect()
    }

    fn holds(&self, name: &str, node: &Node) -> bool {
        let value = self.label.as_ref().map_or(Some(name), |key| node.labels.get(key).map(String::as_str));
        let listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let compared = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => compared().is_some_and(|order| order.is_gt()),
            "Lt" => compared().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

impl Toleration {
    fn of(toleration: &core::Toleration) -> Self {
        let any_value = toleration.operator.as_deref() == Some("Exists");
        Self {
            key: toleration.key.clone().filter(|key| !key.is_empty()),
            value: (!any_value).then(|| toleration.value.clone().unwrap_or_default()),
            effect: toleration.effect.clone().filter(|effect| !effect.is_empty()),
        }
    }

    fn covers(&self, taint: &Taint) -> bool {
        [(&self.key, &taint.key), (&self.value, &taint.value), (&self.effect, &taint.effect)]
            .into_iter()
            .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == actual))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn allows(mut pod: Value, node_spec: Value) -> bool {
        pod["containers"] = json!([]);
        let node = json!({"metadata": {"labels": {"zone": "a", "generation": "5"}}, "spec": node_spec});
        let node = Node::from(from_value::<core::Node>(node).unwrap());
        Placement::of(&from_value(pod).unwrap()).allows("n1", &node)
    }

    #[test]
    fn selectors_and_required_affinity_choose_nodes() {
        let term = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let named =
            |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        for (terms, allowed) in [
            (vec![term("zone", "In", &["a", "b"])], true),
            (vec![term("zone", "NotIn", &["a"])], false),
            (vec![term("rack", "NotIn", &["a"])], true),
            (vec![term("rack", "Exists", &[])], false),
            (vec![term("rack", "DoesNotExist", &[])], true),
            (vec![term("generation", "Gt", &["4"])], true),
            (vec![term("generation", "Lt", &["5"])], false),
            (vec![term("zone", "Gt", &["4"])], false),
            (vec![named("n2")], false),
            (vec![named("n2"), named("n1")], true),
            (vec![json!({})], false),
        ] {
            let required =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            assert_eq!(
                allows(json!({"affinity": {"nodeAffinity": required}}), json!({})),
                allowed,
                "{terms:?}"
            );
        }
        assert!(allows(json!({"nodeSelector": {"zone": "a"}}), json!({})));
        assert!(!allows(json!({"nodeSelector": {"zone": "a", "rack": "1"}}), json!({})));
    }

    #[test]
    fn a_taint_keeps_away_what_does_not_tolerate_it() {
        let tainted = |effect| json!({"taints": [{"key": "spot", "value": "yes", "effect": effect}]});
        for (toleration, allowed) in [
            (json!({"key": "spot", "value": "yes"}), true),
            (json!({"key": "spot", "value": "no"}), false),
            (json!({"key": "spot"}), false),
            (json!({"key": "spot", "operator": "Exists"}), true),
            (json!({"key": "spot", "operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"operator": "Exists"}), true),
        ] {
            assert_eq!(
                allows(json!({"tolerations": [toleration]}), tainted("NoSchedule")),
                allowed,
                "{toleration}"
            );
        }
        assert!(!allows(json!({}), tainted("NoExecute")));
        assert!(allows(json!({}), tainted("PreferNoSchedule")));
    }

    #[test]
    fn a_draining_node_takes_no_worker_whatever_it_tolerates() {
        let tolerant = json!({"tolerations": [{"operator": "Exists"}]});
        assert!(!allows(tolerant.clone(), json!({"unschedulable": true})));
        assert!(!allows(
            tolerant,
            json!({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]})
        ));
    }
}

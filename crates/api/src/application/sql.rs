//! What is checked of a SQL job before it starts. The guard's `SqlJob` runs it.

use std::collections::BTreeSet;

use super::ApplicationSpec;
use crate::field::Invalid;

pub(super) fn check(spec: &ApplicationSpec) -> Result<(), Invalid> {
    if !spec.main_class.is_empty() {
        return Err(Invalid::new("spec.mainClass", "is for a jar, and spec.main is SQL: remove it"));
    }
    let is_name = |name: &&str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    let mut names = BTreeSet::new();
    for (at, argument) in spec.arguments.iter().enumerate() {
        let problem = match argument.split_once('=').map(|(name, _)| name).filter(is_name) {
            Some(name) if names.insert(name) => continue,
            Some(name) => format!("gives the parameter {name} a second value: remove one"),
            None => "must be NAME=VALUE for a SQL job, with a name of letters, digits and '_'. The SQL then says :NAME".into(),
        };
        return Err(Invalid::new(format!("spec.arguments[{at}]"), problem));
    }
    Ok(())
}

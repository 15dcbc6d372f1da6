//! Parses single fields of a resource, with errors that name the field and the fix.

use std::time::Duration;

use super::cluster::SecretRef;
use super::quantity::Quantity;
use super::units;

const MIB: i64 = 1 << 20;

/// A field that the operator cannot act on, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }
}

pub(crate) fn is_object_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    name.split('.').all(is_label)
}

pub(crate) fn secret(field: &str, written: &SecretRef) -> Result<SecretRef, Invalid> {
    if !is_object_name(&written.name) {
        let problem =
            format!("{:?} cannot name a Secret: use lower-case letters, digits, '-' and '.'", written.name);
        return Err(Invalid::new(format!("{field}.name"), problem));
    }
    if !written.key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        let problem =
            format!("{:?} cannot be a key in a Secret: use letters, digits, '-', '_' and '.'", written.key);
        return Err(Invalid::new(format!("{field}.key"), problem));
    }
    Ok(written.clone())
}

pub fn duration(field: &str, text: &str) -> Result<Duration, Invalid> {
    units::duration(text).ok().filter(|parsed| !parsed.is_zero()).ok_or_else(|| {
        Invalid::new(
            field,
            format!("{text:?} is not a positive duration in ms, s, m, h or d, such as 30s, 1h30m or 7d"),
        )
    })
}

pub(crate) fn bytes(field: &str, text: &str) -> Result<i64, Invalid> {
    text.parse().map(Quantity::units).map_err(|error| Invalid::new(field, error.to_string()))
}

/// Spark counts memory in whole MiB, in a signed 32-bit number.
pub fn mebibytes(field: &str, text: &str, least: u32) -> Result<u32, Invalid> {
    let amount = u32::try_from(bytes(field, text)? / MIB).ok();
    amount.filter(|amount| (least..=1 << 30).contains(amount)).ok_or_else(|| {
        Invalid::new(
            field,
            format!("{text:?} must be between {least}Mi and 1Pi (for Spark's 512m write 512Mi)"),
        )
    })
}

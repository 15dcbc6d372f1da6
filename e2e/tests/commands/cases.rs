//! The table of command lines, and Spark's own answers to them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidepool_common::yaml;
use tidepool_e2e::paths;

const ANSWERS: &str = "e2e/tests/commands/answers.yaml";

/// What a job's driver and an executor see, one fact a line.
pub type Facts = BTreeSet<String>;

/// The head of `cases.yaml` explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    #[serde(default)]
    pub env: String,
    pub line: String,
    #[serde(default)]
    pub main: bool,
    pub differs: Option<String>,
    #[serde(default)]
    pub more: Facts,
    #[serde(default)]
    pub less: Facts,
}

#[derive(Deserialize, Serialize)]
pub struct Answer {
    /// The case as it was when Spark ran it.
    pub command: String,
    pub seen: Facts,
}

impl Case {
    /// For a shell. `program` has the options that name the cluster.
    pub fn command(&self, program: &str) -> String {
        format!("{} {program} {}", self.env, self.line).trim().into()
    }

    pub fn answer<'a>(&self, answers: &'a BTreeMap<String, Answer>) -> Option<&'a Answer> {
        answers.get(&self.name).filter(|answer| answer.command == self.command("spark-submit"))
    }
}

/// All of them, or those whose names are in `$CASES`.
pub fn all() -> Result<Vec<Case>> {
    let mut cases: Vec<Case> = read("e2e/tests/commands/cases.yaml")?;
    if let Ok(names) = std::env::var("CASES") {
        cases.retain(|case| names.split(' ').any(|name| name == case.name));
    }
    Ok(cases)
}

pub fn answers() -> Result<BTreeMap<String, Answer>> {
    read(ANSWERS)
}

pub fn write_answers(answers: &BTreeMap<String, Answer>) -> Result<()> {
    let head =
        "# What Spark's own Kubernetes mode makes of cases.yaml. `make commands-answers` writes this file.\n";
    Ok(std::fs::write(paths::repo(ANSWERS), head.to_owned() + &yaml::to_string(answers)?)?)
}

fn read<T: DeserializeOwned>(file: &str) -> Result<T> {
    let document = yaml::documents(&std::fs::read_to_string(paths::repo(file))?)?.pop();
    Ok(serde_json::from_value(document.with_context(|| format!("{file} is empty"))?)?)
}

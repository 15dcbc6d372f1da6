//! `tidepool simulate` and `tidepool completions`, as a user runs them.

use std::process::Command;

use serde_json::Value;

const EXAMPLE: &str = "examples/traces/jobs.csv";

/// What it printed, or else what it complained of.
fn tidepool(args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidepool"));
    let output = command.args(args).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
fn the_manuals_table_and_plot_are_what_the_example_gives() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("plot.svg");
    let table = tidepool(&["simulate", EXAMPLE, "--max", "80", "--plot", plot.to_str().unwrap()]).unwrap();
    assert!(table.contains("demand") && include_str!("../docs/simulate.md").contains(&table), "{table}");
    let current = std::fs::read_to_string(plot).unwrap() == include_str!("../docs/simulate.svg");
    assert!(current, "run the command at the top of docs/simulate.md");
}

#[test]
fn json_lists_the_six_policies_under_a_manifests_settings_unless_a_flag_overrides_them() {
    let run = |flags: &[&str]| {
        let args =
            ["simulate", "examples/traces/short.csv", "--cluster", "examples/cluster.yaml", "-o", "json"];
        serde_json::from_str::<Vec<Value>>(&tidepool(&[&args, flags].concat()).unwrap()).unwrap()
    };
    let rows = run(&[]);
    let policies: Vec<_> = rows.iter().map(|row| &row["policy"]).collect();
    assert_eq!(policies, ["fixed", "apache", "hpa", "step", "kuberay", "demand"]);
    for field in ["cost", "meanDelaySeconds", "p95DelaySeconds", "workerStarts", "tasksLost"] {
        assert!(rows.iter().all(|row| row[field].is_number()), "{field}");
    }
    assert_eq!([&rows[0]["workerStarts"], &run(&["--max", "7"])[0]["workerStarts"]], [3, 7]);
}

#[test]
fn a_bad_flag_is_refused_with_its_cure() {
    for (flag, hint) in [
        ("--startup=soon", "write it like 30s"),
        ("--startup=1.5s", "whole seconds"),
        ("--window=-1s", "from 0s to 24h"),
        ("--worker-cores=0", "0 is not in 1.."),
        ("--min=201", "min (201) is above max (200)"),
        ("--plot=plot.png", "ends in .svg"),
        ("--cluster=examples/job.yaml", "it has 0 Clusters"),
    ] {
        let message = tidepool(&["simulate", EXAMPLE, flag]).unwrap_err();
        assert!(message.contains(hint), "{flag}: {message}");
    }
}

#[test]
fn bash_completes_the_flags_of_a_verb() {
    let script = tidepool(&["completions", "bash"]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let complete = r#"source "$0"; COMP_WORDS=(tidepool status --wa); COMP_CWORD=2
        _tidepool tidepool --wa status; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", complete]).arg(file.path()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--watch\n");
}

#[test]
fn several_values_give_the_choices_that_no_other_beats() {
    let flags = ["--window", "10s,30s,5m", "--min-free-workers", "0,2", "--startup", "60s"];
    let text = tidepool(&[&["simulate", EXAMPLE], &flags[..]].concat()).unwrap();
    assert!(include_str!("../docs/simulate.md").contains(&text), "docs/simulate.md lacks:\n{text}");
    let figures = |flags: &[&str]| {
        let text = tidepool(&[&["simulate", EXAMPLE, "-o=json"], flags].concat()).unwrap();
        let rows: Vec<Value> = serde_json::from_str(&text).unwrap();
        let rows = rows.iter().filter(|row| row["beaten"] == false || row["policy"] == "demand");
        Vec::from_iter(
            rows.map(|row| ["cost", "meanDelaySeconds"].map(|it| (row[it].as_f64().unwrap() * 1e4).round())),
        )
    };
    let each = ["10s", "30s", "5m"].map(|window| {
        ["0", "2"]
            .map(|free| figures(&["--window", window, "--min-free-workers", free, "--startup", "60s"])[0])
    });
    let mut best = each.concat();
    best.retain(|it| {
        !each.as_flattened().iter().any(|other| other != it && other[0] <= it[0] && other[1] <= it[1])
    });
    best.sort_by(|a, b| a[0].total_cmp(&b[0]));
    assert_eq!(figures(&flags), best);
}

//! Prints runs beside those of Spark's own mode.

use tidepool_e2e::figures::median;
use tidepool_e2e::timed::{Marks, STEPS};

pub fn print_heading() {
    let heading = STEPS.map(|step| format!("{step:>9}")).concat();
    println!("{:20}{heading}{:>16}{:>9}{:>9}", "seconds until", "range", "ratio", "target");
}

pub fn median_answer(runs: &[Marks]) -> f64 {
    median(runs.iter().map(|[.., answer]| *answer).collect())
}

pub fn print_row(way: &str, runs: &[Marks], native_seconds: f64, target: Option<f64>) {
    let steps =
        [0, 1, 2].map(|step| format!("{:9.1}", median(runs.iter().map(|marks| marks[step]).collect())));
    let answers = || runs.iter().map(|[.., answer]| *answer);
    let range = format!("{:.1} to {:.1}", answers().fold(f64::MAX, f64::min), answers().fold(0.0, f64::max));
    let ratio = median_answer(runs) / native_seconds;
    let target = target.map(|target| target.to_string()).unwrap_or_default();
    println!("{way:20}{}{range:>16}{ratio:9.3}{target:>9}", steps.concat());
}

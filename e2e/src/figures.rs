//! What benchmarks print.

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0
}

/// Prints a figure beside its peer's, and returns whether their ratio is at `most` this.
pub fn compare(what: &str, [ours, peer]: [f64; 2], beside: &str, most: f64) -> bool {
    println!("{what}: {ours:.4} beside {peer:.4} {beside}, {:.3} times (target: {most})", ours / peer);
    ours / peer <= most
}

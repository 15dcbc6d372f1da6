//! A call of a tiny method before, while and after it is timed, beside the same in a JVM that is left alone.

#[expect(dead_code)]
#[path = "../tests/jvm/pod.rs"]
mod pod;

use anyhow::{Result, ensure};
use tidepool_e2e::figures::{compare, median};

use self::pod::{ATTACH, Java, Pod, Program};

const ROUNDS: usize = 21;
const MOST_NANOSECONDS: f64 = 100.0;
/// What two JVMs that are both left alone may differ by.
const NOISE: f64 = 1.05;

/// The median nanoseconds of a call in each, taken in turn.
async fn costs(subjects: &mut [Program; 2], calls: u64) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (subject, times) in subjects.iter_mut().zip(&mut times) {
            times.push(subject.ask(&format!("cost {calls}")).await?.parse()?);
        }
    }
    Ok(times.map(median))
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut met = true;
    for java in [Java::V17, Java::V25] {
        let ((pod, _agent), (other, _its_agent)) = (Pod::with_probe().await?, Pod::start().await?);
        let mut subjects = [pod.java(java, &[ATTACH]).await?, other.java(java, &[ATTACH]).await?];
        let before = costs(&mut subjects, 100_000_000).await?;
        let time = ["/mnt/tidepool", "profile", "--method=demo.Disk.mix", "-d10m", "--agent=127.0.0.1:9406"];
        let command = pod.spawn(&time).await?;
        pod.until_timing(&subjects[0], true).await?;
        let [timed, plain] = costs(&mut subjects, 3_000_000).await?;
        pod.run(&["kill", &command.pid]).await?;
        pod.until_timing(&subjects[0], false).await?;
        println!(
            "{java:?}: ns a call before {before:.2?}; timing adds {:.1} (target: {MOST_NANOSECONDS})",
            timed - plain
        );
        met &= timed - plain <= MOST_NANOSECONDS;
        met &= compare("ns a call afterwards", costs(&mut subjects, 100_000_000).await?, "left alone", NOISE);
    }
    ensure!(met, "a target was missed");
    Ok(())
}

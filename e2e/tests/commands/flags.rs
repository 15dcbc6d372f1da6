//! Every flag that Spark's own parser has.

use anyhow::{Result, ensure};

use crate::ours::Rig;
use crate::submitter::POD;

const READ_PARSER: &str = "javap -p -constants -cp /opt/spark/jars/spark-launcher_* org.apache.spark.launcher.SparkSubmitOptionParser";

/// A value that the flag takes. After a switch, the last is the program.
fn value(flag: &str) -> &'static str {
    match flag {
        "--conf" => "spark.a=b",
        "--deploy-mode" => "cluster",
        "--master" => "tidepool://a/b",
        _ if flag.ends_with("-memory") => "1g",
        _ if flag.ends_with("-cores") || flag == "--num-executors" => "1",
        _ => "job.properties",
    }
}

pub async fn each_is_taken_or_refused_with_advice(rig: &Rig<'_>) -> Result<()> {
    let class = rig.namespace.exec(POD, &["sh", "-c", READ_PARSER]).await?;
    let flags = Vec::from_iter(class.split('"').filter(|word| word.starts_with("--")));
    ensure!(flags.contains(&"--py-files"), "the parser has no flags:\n{class}");
    let mut refused = Vec::new();
    for flag in &flags {
        let ended = rig.shell(&format!("{} --dry-run {flag} {} show.py", rig.submit(), value(flag))).await?;
        let said = String::from_utf8(ended.stderr)?;
        if !ended.status.success() {
            ensure!(
                said.contains(flag) && said.contains("instead"),
                "{flag} is refused without advice: {said}"
            );
            refused.push(flag);
        }
    }
    rig.namespace.note(&format!("of Spark's {} flags, these are refused: {refused:?}", flags.len()));
    Ok(())
}

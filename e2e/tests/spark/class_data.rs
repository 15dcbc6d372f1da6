//! Class-data archives on the oldest Java and the newest, under Pod Security at `restricted`.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::{Chart, Namespace, SPARK_3, SPARK_4, kubectl, timed};

const CLUSTER: &str = "quickstart";
/// Says which archives the JVMs of the driver's pod, and then of the worker's, have mapped, and whether the worker has SQL's jar.
/// It fails if an executor can write to its worker's archive. Its sum goes through the worker's shuffle service.
const JOB: &str = r#"
from pyspark import SparkContext
def mapped(_):
    import subprocess
    sql = "grep -aos 'spark-[s]ql_' /proc/$(pgrep -of 'deploy.worker.[W]orker')/cmdline"
    return subprocess.getoutput(f"grep -hos 'classes/[a-z]*$' /proc/*/maps | sort -u; {sql}").split()
def changed(_):
    import subprocess
    return subprocess.getoutput("for f in /var/lib/spark/classes/job /proc/*/root/var/lib/spark/classes/job; do test -w $f && echo $f; done").split()
sc = SparkContext()
assert sc.range(1, numSlices=1).flatMap(changed).collect() == []
print(f'SEEN {sc.range(100).repartition(2).sum()} {mapped(0)} {sc.range(1, numSlices=1).flatMap(mapped).collect()}\n', end='')
"#;

async fn job_sees(namespace: &Namespace, name: &str, expected: &str) -> Result<()> {
    namespace.submit_script(name, CLUSTER, JOB, json!({})).await?;
    let (_, log) = namespace.ended_application(name).await?;
    ensure!(log.contains(&format!("SEEN 4950 {expected}\n")), "{log}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn every_jvm_starts_from_an_archive_and_a_damaged_one_only_costs_time() -> Result<()> {
    Chart::install(json!({})).await?;
    for image in [SPARK_3, SPARK_4] {
        Namespace::scope("classes", async |namespace| {
            let restricted = "pod-security.kubernetes.io/enforce=restricted";
            kubectl(&["label", "namespace", &namespace.name, restricted]).await?;
            let mut cluster = timed::cluster(1)?;
            cluster["spec"]["image"] = json!(image);
            cluster["spec"]["speedUps"] = json!({"lateJit": image == SPARK_4});
            namespace.apply(cluster).await?;
            namespace.class_data(CLUSTER, "job").await?;
            job_sees(namespace, "whole", "['classes/job'] ['classes/job', 'classes/worker']").await?;
            let (_, log) = namespace.ended_application("whole").await?;
            ensure!(log.contains("-XX:Tier4") == (image == SPARK_4), "lateJit was not heeded: {log}");

            let sink = "-Dspark.metrics.conf.worker.sink.jmx.class=org.apache.spark.metrics.sink.JmxSink";
            let plain = namespace.cluster(CLUSTER).await?["spec"]["workerGroups"][0].take();
            let mut group = plain.clone();
            group["podTemplate"]["spec"]["containers"][0]["env"] = json!([{"name": "SPARK_WORKER_OPTS", "value": sink}]);
            namespace.edit_cluster(CLUSTER, json!({"workerGroups": [group]})).await?;
            namespace.reset(CLUSTER, 0).await?;
            job_sees(namespace, "plug-in", "['classes/job'] ['classes/job', 'classes/worker', 'spark-sql_']").await?;

            let master = format!("{CLUSTER}-master-0");
            let damage = "cd /var/lib/spark/classes && ls -l && chmod u+w job worker && truncate --size 9M worker && \
                          dd if=/dev/urandom of=job bs=1M seek=20 count=1 conv=notrunc && cat /sys/fs/cgroup/memory.peak \
                          /sys/fs/cgroup/memory/memory.max_usage_in_bytes; test -w job";
            namespace.note(&namespace.exec(&master, &["sh", "-c", damage]).await?);
            namespace.edit_cluster(CLUSTER, json!({"workerGroups": [plain]})).await?;
            namespace.reset(CLUSTER, 0).await?;
            job_sees(namespace, "damaged", "[] []").await
        })
        .await?;
    }
    Ok(())
}

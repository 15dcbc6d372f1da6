//! What Python packages and a warehouse cost a job. `$WAREHOUSE_PARTS` picks among `packages` and `queries`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::command::run;
use tidepool_e2e::figures::{compare, median};
use tidepool_e2e::index::Index;
use tidepool_e2e::tpch::{self, Data};
use tidepool_e2e::{Chart, Namespace, native, paths, timed, wait};
use tidepool_testkit::merged;

const PACKAGE_ROUNDS: usize = 7;
const QUERY_ROUNDS: usize = 3;
const UDF: &str = "
from pyspark.sql.functions import pandas_udf
assert spark.range(100).select(pandas_udf(lambda n: n * n, 'long')('id')).groupBy().sum().first()[0] == 328350";
/// Spark's own mode has no catalog, so its job names the same files itself.
const VIEWS: &str = "
import os
for name in set(os.listdir('/warehouse')) - {'.tidepool'}:
    spark.read.parquet(f'/warehouse/{name}').createTempView(name)";

#[tokio::main]
async fn main() -> Result<()> {
    let parts = std::env::var("WAREHOUSE_PARTS").unwrap_or("packages queries".into());
    Chart::install(json!({})).await?;
    let mut met = true;
    if parts.contains("packages") {
        met &= Namespace::scope("packages", packages).await?;
    }
    if parts.contains("queries") {
        met &= Namespace::scope("queries", queries).await?;
    }
    ensure!(met, "a target was missed");
    Ok(())
}

fn cluster(name: &str, spec: Value) -> Result<Value> {
    Ok(merged(timed::cluster(1)?, json!({"metadata": {"name": name}, "spec": spec})))
}

async fn packages(namespace: &Namespace) -> Result<bool> {
    let _index = Index::start().await?;
    let image = paths::cache().join("images/with-pandas.tar");
    run("ctr", &["--namespace", "k8s.io", "images", "import", &image.to_string_lossy()]).await?;
    let required =
        json!({"python": {"requirements": ["pandas", "pyarrow"]}, "podTemplate": Index::pod_template()});
    let sides = [("required", required), ("built-in", json!({"image": "localhost/spark:pandas"}))];
    for (name, spec) in &sides {
        namespace.apply(cluster(name, spec.clone())?).await?;
    }
    for (name, _) in &sides {
        namespace.class_data(name, "job").await?;
    }
    for (name, _) in &sides {
        println!("the first job of {name}: {:.1} s", namespace.time_job(name, UDF, json!({})).await?[2]);
    }
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..PACKAGE_ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            for (name, _) in &sides {
                namespace.reset(name, 0).await?;
            }
            let marks = namespace.time_job(sides[side].0, UDF, json!({})).await?;
            namespace.note(&format!("{}: {marks:.1?}", sides[side].0));
            times[side].push(marks[2]);
        }
    }
    Ok(compare(
        "a pandas UDF's seconds from zero workers",
        times.map(median),
        "with the packages in the image",
        1.15,
    ))
}

async fn queries(namespace: &Namespace) -> Result<bool> {
    namespace.provide_default_storage().await?;
    namespace.allow_sparks_own_mode(&["default"]).await?;
    let data = Data::generate(namespace, "1").await?;
    let mut cluster = cluster("lake", json!({"warehouse": {"metastore": {"idleTimeout": "10s"}}}))?;
    cluster["spec"]["podTemplate"] = json!({"spec": {"containers": [{"name": "spark"}]}});
    data.mount_in(&mut cluster["spec"]["podTemplate"]);
    let group = &mut cluster["spec"]["workerGroups"][0];
    (group["cores"], group["memory"]) = (json!(2), json!("4Gi"));
    namespace.apply(cluster).await?;
    namespace.class_data("lake", "job").await?;
    let ours = json!({"sparkConf": {"spark.executor.memory": "4g"}});
    namespace.time_job("lake", tpch::LOAD, ours.clone()).await?;

    let work = format!(
        "assert sum(bool(spark.sql(query).collect()) for query in {:?}.split(';')[:-1]) >= 21",
        tpch::QUERIES
    );
    let theirs = [("executor.cores", "2"), ("executor.memory", "4g")];
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..QUERY_ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            namespace.reset("lake", 0).await?;
            let others = "tidepool.dev/role=metastore";
            wait::until("the metastore to sleep", 120, async || Ok(namespace.pods(others).await?.is_empty()))
                .await?;
            let marks = match side {
                0 => namespace.time_job("lake", &work, ours.clone()).await?,
                _ => {
                    native::time_job_with(
                        namespace,
                        &format!("{VIEWS}\n{work}"),
                        &theirs,
                        Some(("lake-warehouse", "/warehouse")),
                    )
                    .await?
                }
            };
            namespace.note(&format!("{}: {marks:.1?}", ["ours", "Spark's own mode"][side]));
            times[side].push(marks[2]);
        }
    }
    Ok(compare("the 22 queries' seconds at scale 1", times.map(median), "in Spark's own mode", 1.0))
}

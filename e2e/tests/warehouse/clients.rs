//! The examples of a notebook, of dbt and of JDBC, each with its real program.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::{Namespace, SPARK_4, example, paths};

use crate::CLUSTER;

/// The notebook example's pod, with the tools from the cache. It borrows the Python of Spark's image.
async fn start_pod(namespace: &Namespace) -> Result<()> {
    let mut pod = example::load("notebook/notebook.yaml")?.remove(0);
    pod["spec"]["volumes"] = json!([
        {"name": "tools", "hostPath": {"path": paths::cache().join("data-tools")}},
        {"name": "nothing", "emptyDir": {}},
    ]);
    let container = &mut pod["spec"]["containers"][0];
    container["image"] = json!(SPARK_4);
    container["command"] = json!(["sleep", "infinity"]);
    container["envFrom"][0]["secretRef"]["name"] = json!(format!("{CLUSTER}-client"));
    container["env"] = json!([{"name": "HOME", "value": "/tmp"}, {"name": "PYTHONPATH", "value": "/tools"}]);
    container["volumeMounts"] =
        json!([{"name": "tools", "mountPath": "/tools"}, {"name": "nothing", "mountPath": "/opt"}]);
    namespace.apply(pod).await?;
    namespace.ready_pod("notebook").await?;
    namespace.kubectl(&["cp", "examples/warehouse", "notebook:/tmp/examples"]).await.map(drop)
}

/// Each reads the table `orders`, which has so many rows.
pub async fn use_the_tables(namespace: &Namespace, orders: u64) -> Result<()> {
    start_pod(namespace).await?;
    let run = async |command: &str| {
        namespace.exec("notebook", &["sh", "-c", &format!("cd /tmp/examples && {command}")]).await
    };
    let notebook =
        run("python3 /tools/bin/jupyter-execute --inplace orders.ipynb && cat orders.ipynb").await?;
    ensure!(notebook.contains(&format!("There are {orders} orders.")), "{notebook}");
    let dbt = run("cd dbt && python3 /tools/bin/dbt build --no-use-colors").await?;
    ensure!(dbt.contains("PASS=3 WARN=0 ERROR=0"), "{dbt}");

    namespace.apply(example::load("warehouse/jdbc.yaml")?.remove(0)).await?;
    let (has_succeeded, log) = namespace.finished_pod("beeline", 180).await?;
    ensure!(has_succeeded && log.contains(&format!("orders\n{orders}\n")), "{log}");
    namespace.note("a notebook, dbt and beeline have used the tables");
    namespace.kubectl(&["delete", "pods", "notebook", "beeline"]).await.map(drop)
}

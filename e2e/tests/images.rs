//! The stand-ins for the official images, each on its own Java.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::command::run;
use tidepool_e2e::{Chart, Driver, Namespace, SPARK_3, SPARK_4, example, paths};

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn each_image_runs_a_job_under_an_unknown_user_and_can_be_profiled() -> Result<()> {
    let archive = paths::cache().join("images/spark-4.0.1.tar");
    run("ctr", &["--namespace", "k8s.io", "images", "import", &archive.to_string_lossy()]).await?;
    Chart::install(json!({})).await?;
    for (image, java) in [(SPARK_3, "11."), ("apache/spark:4.0.1", "17."), (SPARK_4, "21.")] {
        Namespace::scope("image", async |namespace| {
            let mut cluster = example::small_cluster("cluster.yaml")?;
            let spec = &mut cluster["spec"];
            (spec["image"], spec["sparkConf"]) = (json!(image), json!({"spark.ui.reverseProxy": "true"}));
            let user = json!({"runAsUser": 1000710000, "runAsGroup": 0});
            spec["master"]["podTemplate"]["spec"]["securityContext"] = user.clone();
            // On the container alone, which the agent has to follow.
            spec["workerGroups"][0]["podTemplate"]["spec"]["containers"][0]["securityContext"] = user;
            namespace.apply(cluster).await?;
            let driver = Driver::start(namespace, "driver", "quickstart", image).await?;
            namespace.cluster_is("quickstart", "Ready").await?;
            let app = driver.connect(json!({})).await?;
            driver.hold("job", 1).await?;
            driver.started("job", 1).await?;
            for role in ["master", "worker", "executor"] {
                let versions = namespace.watched_jvms(role).await?;
                ensure!(
                    !versions.is_empty() && versions.iter().all(|it| it.starts_with(java)),
                    "{role}: {versions:?}"
                );
            }
            let profile = format!("profile --app {app} --duration 3s --format folded --output -");
            let stacks = namespace.tidepool(&format!("{profile} --wall")).await?;
            ensure!(stacks.contains("org.apache.spark.api.python"), "{stacks}");
            // An executor that waits gives few samples or none, so only a refusal counts.
            if let Err(error) = namespace.tidepool(&profile).await {
                ensure!(error.to_string().contains("no Java code ran"), "{error}");
            }
            driver.finish("job").await?;
            namespace.note(&format!("{image} ran the job"));
            Ok(())
        })
        .await?;
    }
    Ok(())
}

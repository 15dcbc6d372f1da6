//! Each of `examples/recipes`, as it is written.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidepool_e2e::command::run;
use tidepool_e2e::s3::S3;
use tidepool_e2e::{Chart, Namespace, example, paths, wait};

const BUILD: &str = r#"cd "$0" && tar -C "$1" -czf packages.tar.gz . &&
    echo 'public class Tax { public static long of(long net) { return net / 5; } }' >Tax.java &&
    javac --release 11 Tax.java && jar -cf tax.jar Tax.class"#;

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn each_recipe_gives_its_answer() -> Result<()> {
    let s3 = S3::start()?;
    Chart::install(json!({})).await?;
    Namespace::scope("recipes", async |namespace| {
        namespace.provide_volume().await?;
        let (volume, packages) = (namespace.volume()?, paths::cache().join("boto3"));
        run("sh", &["-c", BUILD, &volume.to_string_lossy(), &packages.to_string_lossy()]).await?;
        let spec = json!({"volumeName": namespace.name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
        namespace.kubectl(&["create", "secret", "generic", "db", "--from-literal=password=ZQZQZQZ"]).await?;
        let mut cluster = example::small_cluster("recipes/cluster.yaml")?;
        (cluster["spec"]["workerGroups"][0]["min"], cluster["spec"]["workerGroups"][0]["max"]) = (json!(1), json!(1));
        namespace.apply(example::list([claim, s3.secret(S3::KEY), cluster])).await?;
        wait::value("a bucket", 60, async || s3.request("PUT", "reports").await.map(Some)).await?;
        for (name, answer) in [
            ("volume", "Read 100 rows"),
            ("module", "Gross 360"),
            ("s3", "Read [b'aaa', b'bbb']"),
            ("jar", "Tax 20"),
            ("secret", "The executor has 7 characters"),
        ] {
            namespace.apply(example::list(example::load(&format!("recipes/{name}.yaml"))?)).await?;
            let (_, log) = namespace.ended_application(name).await?;
            ensure!(log.contains(answer), "{name} did not say {answer:?}:\n{log}");
            namespace.note(answer);
        }
        let log = namespace.ended_application("secret").await?.1;
        let id = log.split_whitespace().find(|word| word.starts_with("app-2")).context("it has no ID")?;
        let executor = namespace.tidepool(&format!("logs --app {}", id.trim_end_matches("/0"))).await?;
        let shown = executor + &log + &namespace.kubectl(&["get", "tpa,pods", "-o=yaml"]).await?;
        ensure!(shown.contains("[0 stderr]") && !shown.contains("ZQZQ"), "the secret shows:\n{shown}");
        Ok(())
    })
    .await
}

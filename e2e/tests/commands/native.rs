//! Asks Spark itself: its own `spark-submit`, in Kubernetes cluster mode.

use anyhow::{Result, ensure};
use tidepool_e2e::{Namespace, SPARK_4};

use crate::cases::{self, Answer, Case, Facts};
use crate::submitter::{self, FAILED, IN_POD, POD, Submitter};

/// `make commands-answers` runs this, for the cases that have no answer yet.
#[tokio::test]
#[ignore = "needs the sandbox"]
async fn record_sparks_answers() -> Result<()> {
    Namespace::scope("native", async |namespace| {
        let submitter = Submitter::start(namespace).await?;
        namespace.allow_sparks_own_mode(&["default", "job"]).await?;
        let mut answers = cases::answers()?;
        for case in cases::all()? {
            if case.answer(&answers).is_none() {
                let seen = run(namespace, &submitter, &case).await?;
                namespace.note(&format!("{}: {seen:?}", case.name));
                ensure!(
                    !seen.contains(FAILED) || case.name != "python",
                    "Spark's own mode does not work here"
                );
                answers.insert(case.name.clone(), Answer { command: case.command("spark-submit"), seen });
                cases::write_answers(&answers)?;
            }
        }
        Ok(())
    })
    .await
}

async fn run(namespace: &Namespace, submitter: &Submitter, case: &Case) -> Result<Facts> {
    let script = submitter.script(IN_POD, &case.command(&program(namespace, submitter, &case.name)));
    if let Err(error) = namespace.exec(POD, &["bash", "-c", &script]).await {
        eprintln!(
            "{}",
            error.to_string().lines().filter(|line| line.contains("Exception")).collect::<String>()
        );
        return Ok([FAILED.into()].into());
    }
    let facts = submitter::facts(namespace, &case.name).await?;
    namespace.kubectl(&["delete", "pod", &case.name, "--grace-period=1", "--wait=false"]).await?;
    Ok(facts)
}

/// Spark uploads the submitter's files to a folder that every pod has.
fn program(namespace: &Namespace, submitter: &Submitter, driver: &str) -> String {
    let mut settings = vec![
        "executor.instances=1".into(),
        format!("executorEnv.JAVA_TOOL_OPTIONS='{}'", tidepool_e2e::driver::QUICK_JVM),
        format!("kubernetes.namespace={}", namespace.name),
        format!("kubernetes.container.image={SPARK_4}"),
        format!("kubernetes.driver.pod.name={driver}"),
        "kubernetes.file.upload.path=file:///opt/app/uploads".into(),
        "kubernetes.submission.waitAppCompletion=false".into(),
    ];
    settings
        .extend(submitter.variables().map(|(name, value)| format!("kubernetes.driverEnv.{name}='{value}'")));
    for role in ["driver", "executor"] {
        settings.push(format!("kubernetes.{role}.request.cores=100m"));
        settings.push(format!("kubernetes.{role}.volumes.hostPath.app.mount.path=/opt/app"));
        settings.push(format!("kubernetes.{role}.volumes.hostPath.app.options.path='{}'", submitter.here));
    }
    let options: String = settings.iter().map(|setting| format!(" --conf spark.{setting}")).collect();
    format!(
        "/opt/spark/bin/spark-submit --master k8s://https://kubernetes.default.svc --deploy-mode cluster{options}"
    )
}

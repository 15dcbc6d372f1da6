//! A server's day: woken, used, left, and woken again.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidepool_e2e::command::run;
use tidepool_e2e::wait;

use crate::connections::Network;
use crate::{CLUSTER, GATEWAY, Notebook, SERVER, pages, with_notebook};

impl Notebook<'_> {
    /// Leaves a session `spark` with these options, whose workers have come and gone.
    async fn a_view_outlives_its_workers(&self, options: &str) -> Result<()> {
        self.run(&format!("spark = session({options:?})")).await?;
        self.expect("total(spark)", json!(4950)).await?;
        self.namespace.note("the first query has its answer");
        self.run("spark.range(10).createTempView('kept')").await?;
        wait::until("the workers to go", 120, async || {
            self.run("spark.conf.get('spark.sql.shuffle.partitions')").await?;
            Ok(self.namespace.workers(CLUSTER).await?.is_empty())
        })
        .await?;
        self.expect("total(spark, 'kept')", json!(45)).await
    }

    async fn a_new_session_wakes_it_again(&self, options: &str) -> Result<()> {
        self.sleeps().await?;
        self.expect(&format!("total(session({options:?}))"), json!(4950)).await?;
        self.refuses("total(spark, 'kept')", "create a new Spark session").await
    }
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_a_call_wakes_the_server_whose_pages_can_be_read_and_which_sleeps() -> Result<()> {
    // Spark gives a lone core to the older job every time.
    let two =
        json!({"spark.dynamicAllocation.maxExecutors": 2, "spark.dynamicAllocation.initialExecutors": 2});
    with_notebook(
        "gateway",
        json!({
            // The gateway is to hide what a worker that is told so does not.
            "sparkConf": {"spark.redaction.regex": "(?i)secret"},
            "connect": {"sparkConf": tidepool_testkit::merged(pages::secret_settings(), two)},
        }),
        async |notebook| {
            let (namespace, status) =
                (notebook.namespace, notebook.namespace.cluster(CLUSTER).await?["status"].take());
            ensure!(
                status["connectUrl"] == format!("sc://shared-connect.{}.svc:15002", namespace.name),
                "{status}"
            );
            ensure!(status["uiUrl"] == format!("http://shared-ui.{}.svc", namespace.name), "{status}");
            notebook.expect("channel = grpc.insecure_channel(TARGET)\nprobe(channel)", json!("0801")).await?;
            notebook.stays_asleep().await?;

            notebook.run("spark = session()").await?;
            notebook.start_long_query(2000).await?;
            notebook.expect("[total(session()), job.done()]", json!([4950, false])).await?;
            namespace.note("a short query has passed a long one");
            pages::are_read_and_change_nothing(notebook).await?;
            notebook.expect("job.done()", json!(false)).await?;

            let network = Network::read(namespace).await?;
            let calls = network.admitted_calls(namespace).await?;
            for call in [("driver", "gateway", 15002), ("gateway", "connect", 15002)] {
                ensure!(calls.contains(&call), "{call:?} is not among {calls:?}");
            }
            // The first two are brief, and their callers close them.
            for (from, to, port, is_admitted) in [
                (GATEWAY, "shared-master-0", 8080, true),
                ("operator", GATEWAY, 9407, true),
                ("notebook", SERVER, 15002, false),
                ("notebook", GATEWAY, 9407, false),
            ] {
                ensure!(network.admits_by_name(from, to, port)? == is_admitted, "{from} at {to}:{port}");
            }
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": SERVER}});
            let path = format!("/api/v1/namespaces/{}/pods/{SERVER}/eviction?dryRun=All", namespace.name);
            let evicted = tidepool_e2e::command::kubectl_with_input(
                &["create", "--raw", &path, "-f", "-"],
                &eviction.to_string(),
            )
            .await;
            ensure!(
                evicted.err().context("the server can be evicted")?.to_string().contains("disruption budget")
            );

            notebook.run("spark.interruptAll()").await?;
            wait::until("the server to sleep, though it is probed", 180, async || {
                notebook.run("probe(channel)").await?;
                Ok(notebook.uid(SERVER).await?.is_none())
            })
            .await?;
            namespace.settled_workers(CLUSTER, 0).await?;
            notebook.stays_asleep().await
        },
    )
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_view_outlives_its_workers_and_a_new_session_wakes_the_next_server() -> Result<()> {
    with_notebook("plain", json!({}), async |notebook| {
        notebook.a_view_outlives_its_workers("").await?;
        notebook.a_new_session_wakes_it_again("").await?;

        // A server that is asked to make way does not wait for its sessions to end, but it waits for a stream.
        notebook.namespace.edit_cluster(CLUSTER, json!({"connect": {"idleTimeout": "1h"}})).await?;
        notebook.sleeps().await?;
        // With no data it runs no job, and no call is in flight for it.
        notebook.run("spark = session()").await?;
        notebook
            .run("query = spark.readStream.text('/opt/spark/work-dir').writeStream.format('noop').start()")
            .await?;
        let server = notebook.uid(SERVER).await?;
        notebook.namespace.edit_cluster(CLUSTER, json!({"connect": {"memory": "900Mi"}})).await?;
        wait::throughout("a stream keeps its server", 75, async || Ok(notebook.uid(SERVER).await? == server))
            .await?;
        notebook.run("query.stop()").await?;
        notebook.sleeps().await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn the_same_goes_with_a_token_over_tls_and_nothing_wakes_without() -> Result<()> {
    let secrets =
        json!({"tokenSecretRef": {"name": "token", "key": "the.token"}, "tlsSecretRef": {"name": "tls"}});
    with_notebook("token", json!({"connect": secrets}), async |notebook| {
        let namespace = notebook.namespace;
        ensure!(notebook.is("BadSecret").await?.contains("tokenSecretRef"));
        let folder = tempfile::tempdir()?;
        let [key, certificate] = ["key", "crt"].map(|name| folder.path().join(name).display().to_string());
        let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=DNS:shared-connect -keyout";
        run("openssl", &[Vec::from_iter(request.split(' ')), vec![&key, "-out", &certificate]].concat()).await?;
        namespace.kubectl(&["create", "secret", "tls", "tls", "--key", &key, "--cert", &certificate]).await?;
        namespace.kubectl(&["create", "secret", "generic", "token", "--from-literal=the.token=s3cret\r\n"]).await?;
        notebook.is("Asleep").await?;
        let root = json!(std::fs::read_to_string(certificate)?);
        notebook.run(&format!("import pathlib; pathlib.Path('/tmp/root').write_text({root})")).await?;
        notebook.run("os.environ['GRPC_DEFAULT_SSL_ROOTS_FILE_PATH'] = '/tmp/root'").await?;
        for options in [";use_ssl=true", ";token=wrong"] {
            notebook.refuses(&format!("total(session({options:?}))"), "the token is wrong or missing").await?;
        }
        notebook.stays_asleep().await?;

        notebook.a_view_outlives_its_workers(";token=s3cret").await?;
        notebook.refuses("total(session(';user_id=a', 'sc://shared-connect-server:15002'))", "UNAUTHENTICATED").await?;
        notebook.a_new_session_wakes_it_again(";token=s3cret").await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_finished_querys_shuffle_keeps_no_worker() -> Result<()> {
    let long_hold = json!({"autoscaler": {"shuffleHold": "30m"}});
    with_notebook("files", long_hold, async |notebook| notebook.a_view_outlives_its_workers("").await).await
}

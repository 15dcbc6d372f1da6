//! Which sessions and queries the gateway ends, and which it leaves alone.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::wait;

use crate::{GATEWAY, IDLE_SECONDS, Notebook, SERVER, with_notebook};

const DOOMED_TASKS: u64 = 2000;

impl Notebook<'_> {
    /// Waits for it in the gateway's log, since asking the session itself would keep it.
    async fn ends_session(&self, variable: &str) -> Result<()> {
        let id: String = self.eval(&format!("{variable}.session_id")).await?;
        wait::until("an idle session to be ended", 4 * IDLE_SECONDS, async || {
            let log = self.namespace.kubectl(&["logs", GATEWAY]).await?;
            Ok(log.contains(&format!("ending the idle session {id:?}")))
        })
        .await
    }
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_stream_keeps_its_session_and_its_server_while_idle_sessions_end() -> Result<()> {
    // Without its metrics the operator cannot see the stream, so only the gateway can keep the server.
    let spec = json!({"connect": {"sparkConf": {"spark.sql.streaming.metricsEnabled": false}}});
    with_notebook("streams", spec, async |notebook| {
        // With no data it runs no job, and no call is in flight for it.
        notebook.run("spark = session()").await?;
        notebook
            .run("query = spark.readStream.text('/opt/spark/work-dir').writeStream.format('noop').start()")
            .await?;
        let server = notebook.uid(SERVER).await?;
        notebook.run("idle = session()\nidle.version").await?;
        notebook.ends_session("idle").await?;
        // Spark looks for idle sessions every 30 seconds.
        wait::throughout("a stream keeps its server", 40, async || Ok(notebook.uid(SERVER).await? == server))
            .await?;
        notebook.expect("query.isActive", json!(true)).await?;
        notebook.refuses("total(idle)", "SESSION_CLOSED").await?;
        notebook.run("query.stop()").await?;
        notebook.sleeps().await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_killed_clients_query_stops_within_three_minutes_and_a_paused_client_keeps_its_results()
-> Result<()> {
    with_notebook("killed", json!({"connect": {"idleTimeout": "1h"}}), async |notebook| {
        // Each of these results is 8 MB, which is more than the buffers on its way hold.
        notebook.run("spark = session()").await?;
        notebook.run("wide = spark.range(0, 8000, 1, 4).selectExpr('id', 'repeat(\"x\", 1000)')").await?;
        notebook.run("results = [wide.toLocalIterator() for _ in range(4)]").await?;
        notebook.expect("[next(rows).id for rows in results]", json!([0, 0, 0, 0])).await?;
        notebook.expect("total(spark)", json!(4950)).await?;

        notebook.run(&format!("doomed = start_doomed_client({DOOMED_TASKS})")).await?;
        notebook.until_a_task_has_run(DOOMED_TASKS).await?;
        notebook.run("doomed.kill()").await?;
        let killed = Instant::now();
        wait::until("its query to stop", 180, async || {
            Ok(notebook.active_stage(DOOMED_TASKS).await?.is_none())
        })
        .await?;
        let took = killed.elapsed();
        notebook.namespace.note(&format!("the killed client's query stopped after {took:.0?}"));
        ensure!(took < Duration::from_secs(180), "it took {took:?}");

        notebook.expect("[sum(1 for _ in rows) for rows in results]", json!([7999, 7999, 7999, 7999])).await
    })
    .await
}

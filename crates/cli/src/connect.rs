//! `tidepool connect`

use anyhow::{Result, bail};
use kube::ResourceExt;
use tidepool_wire::ports::CONNECT_PORT;

use crate::forward::{Args, Forward, how_to_enable};

pub async fn run(mut args: Args) -> Result<()> {
    let (client, cluster) = args.namespaces.cluster(&args.name).await?;
    let name = &cluster.name_any();
    let Some(connect) = cluster.spec.connect.as_ref().filter(|connect| connect.enabled) else {
        bail!(
            "{name} does not serve Spark Connect. {}",
            how_to_enable(client.default_namespace(), name, "connect")
        );
    };
    let forward = Forward::open(client, name, CONNECT_PORT, args.port).await?;
    let port = forward.address()?.port();
    if connect.tls_secret_ref.is_some() {
        println!("sc://localhost:{port}/;use_ssl=true");
        eprintln!("It speaks TLS, so its certificate must name localhost too.");
    } else {
        println!("sc://localhost:{port}");
    }
    eprintln!(
        "That is Spark Connect on {name}, until you press Ctrl-C. Give it to your program as SPARK_REMOTE."
    );
    forward.run().await
}

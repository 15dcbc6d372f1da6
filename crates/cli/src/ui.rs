//! `tidepool ui`

use anyhow::{Result, bail};
use kube::ResourceExt;
use tidepool_wire::ports::GATEWAY_UI_PORT;

use crate::forward::{Args, Forward, how_to_enable};

pub async fn run(mut args: Args) -> Result<()> {
    let (client, cluster) = args.namespaces.cluster(&args.name).await?;
    let name = &cluster.name_any();
    if !cluster.spec.has_ui() {
        bail!("{name} has no UI. {}", how_to_enable(client.default_namespace(), name, "ui"));
    }
    let forward = Forward::open(client, name, GATEWAY_UI_PORT, args.port).await?;
    println!("http://{}/", forward.address()?);
    eprintln!("That is the UI of {name}, until you press Ctrl-C.");
    forward.run().await
}

//! The allocator in the shapes of Mesos' allocator benchmarks: batched beside one pass per trigger, and then
//! single large passes. Fails if a figure is over its target.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus::Registry;
use serde_json::{from_value, json};
use tidepool_api::ObjectKey;
use tidepool_operator::queue::{Allocator, Trigger};
use tidepool_scaling::allocator::{
    BoundPod, GroupName, GroupRequest, Held, Hold, Ledger, Node, PodRequirements, Request,
};

const RUNS: usize = 7;
const MIB: i64 = 1 << 20;
const ZONES: usize = 4;

/// A node of 24 CPUs and 4,096 MiB, of which another pod has 16 and 2,014.
fn add_node(ledger: &mut Ledger, index: usize) -> bool {
    let name = format!("node-{index}");
    let amounts = |cpu, memory| [("cpu".to_owned(), cpu), ("memory".to_owned(), memory * MIB)];
    let mut node = Node { allocatable: amounts(24_000, 4096).into(), ..Node::default() };
    node.allocatable.insert("pods".to_owned(), 110);
    node.labels.insert("zone".to_owned(), (index % ZONES).to_string());
    let pod = BoundPod { node: name.clone(), requests: amounts(16_000, 2014).into(), worker_of: None };
    ledger.set_pod("other", &name, Some(pod));
    ledger.set_node(&name, Some(node))
}

/// Exactly one worker fits what a node has left. The varied ones differ in size, and each keeps to a zone.
fn shape(variant: Option<usize>) -> Arc<PodRequirements> {
    let size = variant.unwrap_or(0);
    let requests =
        json!({"cpu": format!("{}m", 8000 - 150 * size), "memory": format!("{}Mi", 1100 + 45 * size)});
    let spec = json!({
        "containers": [{"name": "spark", "resources": {"requests": requests}}],
        "nodeSelector": variant.map(|variant| json!({"zone": (variant % ZONES).to_string()})),
    });
    Arc::new(PodRequirements::of(&from_value(spec).unwrap()))
}

fn key(index: usize) -> ObjectKey {
    ObjectKey::new(format!("team-{}", index % 100), format!("cluster-{index}"))
}

fn request(queue: String, shape: &Arc<PodRequirements>, wanted: u32) -> Request {
    let group = GroupRequest {
        name: GroupName::Workers("default".into()),
        shape: shape.clone(),
        wanted,
        headroom: 0,
        workers: vec![],
    };
    Request { queue, groups: vec![group] }
}

fn median(mut run: impl FnMut() -> Duration) -> Duration {
    let mut times: Vec<_> = (0..RUNS).map(|_| run()).collect();
    times.sort();
    times[RUNS / 2]
}

#[derive(Clone, Copy)]
enum Burst {
    Nodes,
    /// Each of the clusters asks for this many workers.
    Clusters(u32),
}

const BURST_NODES: usize = 1000;
const BURST_CLUSTERS: usize = 6000;

/// Goes through the real loop, with a task for each cluster as in the operator. Without batching, each
/// trigger's pass is awaited before the next trigger.
async fn send(allocator: &Allocator, burst: Burst, batched: bool) {
    match burst {
        Burst::Nodes => {
            for index in 0..BURST_NODES {
                allocator.update(Trigger::Node, |ledger| add_node(ledger, index));
                if !batched {
                    allocator.settled().await;
                }
            }
        }
        Burst::Clusters(wanted) => {
            let (shape, mut asks) = (shape(None), tokio::task::JoinSet::new());
            for index in 0..BURST_CLUSTERS {
                let (allocator, request) = (allocator.clone(), request("default".into(), &shape, wanted));
                asks.spawn(async move {
                    allocator.allocate(&key(index), request, Vec::new(), &Arc::default()).await
                });
                if !batched {
                    asks.join_next().await;
                }
            }
            asks.join_all().await;
        }
    }
    allocator.settled().await;
}

/// The time and the passes that the last burst takes to settle.
fn settle(bursts: &[Burst], batched: bool) -> (Duration, u64) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let (allocator, passes) = Allocator::detached(0, &Registry::new());
        tokio::spawn(passes);
        let (last, earlier) = bursts.split_last().unwrap();
        for burst in earlier {
            send(&allocator, *burst, true).await;
        }
        let (before, start) = (allocator.settled().await, Instant::now());
        send(&allocator, *last, batched).await;
        let took = start.elapsed();
        allocator.update(Trigger::Cluster, |ledger| {
            assert_eq!(slots(ledger, BURST_CLUSTERS), BURST_NODES);
            false
        });
        (took, allocator.settled().await - before)
    })
}

fn slots(ledger: &Ledger, clusters: usize) -> usize {
    (0..clusters).map(|index| ledger.grant(&key(index)).unwrap().groups[0].slots as usize).sum()
}

#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Flat,
    /// 20 shapes, and 5 x 5 x 5 queues with weights, guarantees and limits.
    Varied,
    /// The same, but a fifth of the clusters hold every node with idle workers.
    GivingBack,
}

/// Together the clusters want twice what fits.
fn ledger(nodes: usize, clusters: usize, setting: Setting) -> Ledger {
    let mut ledger = Ledger::new(0);
    for index in 0..nodes {
        add_node(&mut ledger, index);
    }
    let varied = setting != Setting::Flat;
    let mut leaves = vec![None::<String>];
    for level in (0..3).filter(|_| varied) {
        let children = leaves.iter().flat_map(|parent| (0..5).map(move |child| (parent, child)));
        let created = children.map(|(parent, child)| {
            let name = format!("{}{child}", parent.as_deref().unwrap_or("q"));
            let even = 8 * nodes / 5usize.pow(level + 1);
            let bounds = json!({"parent": parent, "weight": 1 + child % 3, "guarantee": {"cpu": even / 4}, "limit": {"cpu": even * 3}});
            ledger.set_queue(&name, Some(from_value(bounds).unwrap()));
            Some(name)
        });
        leaves = created.collect();
    }
    let shapes: Vec<_> = if varied { (0..20).map(Some).map(shape).collect() } else { vec![shape(None)] };
    let holders = if setting == Setting::GivingBack { clusters / 5 } else { 0 };
    for index in 0..clusters {
        let queue = leaves[index % leaves.len()].clone().unwrap_or("default".into());
        let mut request =
            request(queue, &shapes[index % shapes.len()], (2 * nodes).div_ceil(clusters) as u32);
        if index < holders {
            let group = &mut request.groups[0];
            for node in (index..nodes).step_by(holders) {
                let (pod, node) = (format!("worker-{node}"), format!("node-{node}"));
                let requests = group.shape.requests().clone().into_iter().collect();
                let bound = BoundPod { node: node.clone(), requests, worker_of: None };
                ledger.set_pod(&key(index).namespace, &pod, Some(bound));
                group.workers.push(Held { pod, node: Some(node), hold: Hold::Idle, requests: None });
            }
            group.wanted = group.workers.len() as u32;
        }
        ledger.request(&key(index), request, Vec::new());
    }
    ledger
}

fn one_pass(nodes: usize, clusters: usize, setting: Setting) -> (Duration, usize) {
    let (fresh, mut given_back) = (ledger(nodes, clusters, setting), 0);
    let took = median(|| {
        let mut ledger = fresh.clone();
        let start = Instant::now();
        ledger.pass();
        let took = start.elapsed();
        assert_eq!(slots(&ledger, clusters), nodes);
        given_back = (0..clusters).map(|i| ledger.grant(&key(i)).unwrap().groups[0].give_back.len()).sum();
        took
    });
    (took, given_back)
}

fn main() -> ExitCode {
    let mut met = true;
    let mut verdict = |took: Duration, target: Option<u64>| {
        let Some(target) = target else { return String::new() };
        let within = took <= Duration::from_millis(target);
        met &= within;
        format!("target {target} ms: {}", if within { "met" } else { "MISSED" })
    };

    println!("{BURST_CLUSTERS} clusters and {BURST_NODES} nodes, until settled (batched: median of {RUNS})");
    for (name, bursts, target) in [
        ("nodes, then clusters", &[Burst::Nodes, Burst::Clusters(1)][..], Some(50)),
        ("clusters, then nodes", &[Burst::Clusters(1), Burst::Nodes], None),
        ("all clusters ask again", &[Burst::Nodes, Burst::Clusters(1), Burst::Clusters(2)], None),
    ] {
        let (batched, passes) = (median(|| settle(bursts, true).0), settle(bursts, true).1);
        let (single, single_passes) = settle(bursts, false);
        let ratio = single.as_secs_f64() / batched.as_secs_f64();
        println!(
            "  {name:24}{batched:>9.1?} in {passes} passes; unbatched{single:>8.1?} in {single_passes}; {ratio:>4.0}x  {}",
            verdict(batched, target)
        );
    }

    for (nodes, clusters, target) in [(10_000, 3000, 25), (50_000, 6000, 200)] {
        println!("One pass, {nodes} grants over {nodes} nodes and {clusters} clusters (median of {RUNS})");
        for (name, setting, target) in [
            ("one shape, one queue", Setting::Flat, Some(target)),
            ("20 shapes, 3 levels", Setting::Varied, Some(target)),
            ("the same, on full nodes", Setting::GivingBack, None),
        ] {
            let (took, given_back) = one_pass(nodes, clusters, setting);
            println!("  {name:24}{took:>9.1?}, {given_back} given back  {}", verdict(took, target));
        }
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

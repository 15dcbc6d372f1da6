//! Get and put beside DPDK and UCX, all on ordinary pages. `make bench-mempool` builds `peers.c` and runs this.
//!
//! The cases take turns, so that a noisy moment hits them alike, and each figure is the median of its rounds.

use std::{
    env,
    hint::black_box,
    process::{Command, ExitCode},
    sync::mpsc,
    thread,
    time::Instant,
};

use rustix::thread::{CpuSet, sched_setaffinity};
use tidepool_mempool::{Anonymous, Pool};

const BLOCK: usize = 2048;
const BULK: usize = 32;
const OBJECTS: usize = 10_000_000;
const ROUNDS: usize = 41;

#[inline(never)]
fn single(pool: &Pool) {
    for _ in 0..OBJECTS {
        black_box(&pool.get().unwrap());
    }
}

/// As with a pool for sends and one for receives.
#[inline(never)]
fn alternating(pools: [&Pool; 2]) {
    for _ in 0..OBJECTS / 2 {
        black_box(&pools[0].get().unwrap());
        black_box(&pools[1].get().unwrap());
    }
}

#[inline(never)]
fn bulk(pool: &Pool) {
    let mut batch = pool.batch();
    for _ in 0..8 * OBJECTS / BULK {
        batch.get_bulk(BULK).unwrap();
        black_box(batch.as_ptr());
        batch.put_bulk();
    }
}

/// One thread gets, and another drops one by one. They pass 256 at a time, so that the channel costs little.
fn handed_over<T: Send>(get: impl Fn() -> T + Sync) -> f64 {
    const PARCEL: usize = 256;
    let objects = OBJECTS / 40;
    let (sender, receiver) = mpsc::sync_channel::<Vec<T>>(16);
    let get = &get;
    let producer = move || {
        (0..objects / PARCEL).for_each(|_| sender.send((0..PARCEL).map(|_| get()).collect()).unwrap())
    };
    timed(objects, vec![Box::new(producer), Box::new(move || receiver.into_iter().for_each(drop))])
}

/// Runs each loop on a core of its own, as DPDK does, and returns nanoseconds for each object.
fn timed(objects: usize, loops: Vec<Box<dyn FnOnce() + Send + '_>>) -> f64 {
    let start = Instant::now();
    thread::scope(|threads| {
        for (core, run) in loops.into_iter().enumerate() {
            threads.spawn(move || {
                let mut cores = CpuSet::new();
                cores.set(core);
                sched_setaffinity(None, &cores).expect("the benchmark needs cores 0 and 1");
                run();
            });
        }
    });
    start.elapsed().as_nanos() as f64 / objects as f64
}

fn peer(case: &str, objects: usize) -> f64 {
    let program = env::var_os("TIDEPOOL_PEERS").expect("run `make bench-mempool`");
    let output = Command::new(program).args([case, &objects.to_string()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap()
}

fn main() -> ExitCode {
    let [pool, other] = &[(); 2].map(|()| Pool::builder(BLOCK).max_blocks(8191).build(Anonymous).unwrap());
    let cases: [(&str, &dyn Fn() -> f64); _] = [
        ("get and put, Tidepool", &|| timed(OBJECTS, vec![Box::new(|| single(pool))])),
        ("get and put, DPDK with its cache", &|| peer("dpdk", OBJECTS)),
        ("get and put, UCX (not thread-safe)", &|| peer("ucx", OBJECTS)),
        ("32 at a time, Tidepool", &|| timed(8 * OBJECTS, vec![Box::new(|| bulk(pool))])),
        ("32 at a time, DPDK", &|| peer("dpdk-bulk", 8 * OBJECTS)),
        ("two threads, Tidepool", &|| {
            timed(2 * OBJECTS, vec![Box::new(|| single(pool)), Box::new(|| single(pool))])
        }),
        ("two threads, DPDK", &|| peer("dpdk-two", OBJECTS)),
        ("two pools in turn, Tidepool", &|| timed(OBJECTS, vec![Box::new(|| alternating([pool, other]))])),
        ("dropped on another thread, Tidepool", &|| handed_over(|| pool.get().unwrap())),
        ("dropped on another thread, malloc", &|| handed_over(Box::<[u8; BLOCK]>::new_uninit)),
    ];
    let rounds: Vec<_> = (0..ROUNDS).map(|_| cases.map(|(_, run)| run())).collect();
    let [ours, dpdk, _, our_bulk, dpdk_bulk, our_two, dpdk_two, _, _, _] = std::array::from_fn(|case| {
        let mut times: Vec<f64> = rounds.iter().map(|round| round[case]).collect();
        times.sort_by(f64::total_cmp);
        let (best, median, worst) = (times[0], times[ROUNDS / 2], times[ROUNDS - 1]);
        println!("{:40}{median:7.2} ns an object ({best:.2} to {worst:.2})", cases[case].0);
        median
    });

    // How far two threads scale depends on what the host's cores share, so these are not targets.
    println!("\nTidepool's two threads give {:.2} times its one", ours / our_two);
    println!("DPDK's two threads give {:.2} times its one", dpdk / dpdk_two);
    let targets = [
        ("get and put against DPDK, at most 1", ours / dpdk, 0.0..=1.0),
        ("bulk against DPDK, at most 1.5", our_bulk / dpdk_bulk, 0.0..=1.5),
        ("two threads against DPDK, at most 1", our_two / dpdk_two, 0.0..=1.0),
    ];
    let met = targets.map(|(target, ratio, wanted)| {
        println!("{target:40}{ratio:7.2} {}", if wanted.contains(&ratio) { "met" } else { "MISSED" });
        wanted.contains(&ratio)
    });
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

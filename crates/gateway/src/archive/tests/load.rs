//! The archive shares a small process with Connect and the UI, so what it holds and computes is bounded.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures::future::join_all;
use hyper::{Request, StatusCode};
use tokio::time::timeout;
use tower::ServiceExt;

use super::{id, open};
use crate::archive::server::router;

#[tokio::test]
async fn a_store_that_hangs_turns_writes_away_instead_of_queueing_them() {
    let root = tempfile::tempdir().unwrap();
    let archive = Arc::new(open(root.path(), |_| {}).await);
    let router = router(archive.clone(), None);
    let write = |number: usize| {
        let request = Request::post(format!("/key/runs/app-1/{number}.stdout?offset=0"));
        // An agent hangs up after this long.
        timeout(Duration::from_secs(8), router.clone().oneshot(request.body(Body::from("a\n")).unwrap()))
    };

    // A write that the store does not answer keeps its lane, as these do.
    let hanging = join_all(archive.lanes.iter().map(|lane| lane.lock())).await;
    tokio::time::pause();
    let mut refused = 0;
    for _ in 0..5 {
        let replies = join_all((0..100).map(write)).await.into_iter().flatten().flatten();
        refused += replies.filter(|reply| reply.status() == StatusCode::SERVICE_UNAVAILABLE).count();
    }
    assert!(refused >= 400, "only {refused} of 500 writes were turned away");

    tokio::time::resume();
    drop(hanging);
    while !write(100).await.unwrap().unwrap().status().is_success() {}
    assert_eq!(archive.range(&id("app-1"), &id("100.stdout")).await.unwrap(), 0..2);
}

#[tokio::test]
async fn a_profile_is_parsed_once_until_it_grows() {
    let root = tempfile::tempdir().unwrap();
    let archive = open(root.path(), |_| {}).await;
    let run = id("app-1");
    let stream = id("0.profile");
    archive.append(&run, &stream, 0, "f 0 main\nt 1 7\n".into()).await.unwrap();
    let found = archive.find(&run).await.unwrap().unwrap();
    let folded = async || archive.profile(&found).await.unwrap().flame("").folded();
    assert_eq!(folded().await, "executor;main 7\n");

    // Only a second parse could see this change, which no write makes.
    std::fs::write(root.path().join("v1/data/app-1/0.profile/0000000000"), "f 0 main\nt 1 8\n").unwrap();
    assert_eq!(folded().await, "executor;main 7\n");
    archive.append(&run, &stream, 15, "t 1 1\n".into()).await.unwrap();
    assert_eq!(folded().await, "executor;main 9\n");
}

//! What can be listed and watched, as the JSON that the API server sends.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use hyper::body::Bytes;
use tokio::time::Instant;

/// The allocator's own watch of the pods that take room. Every other feed is named by its plural.
pub const ROOM: &str = "room";

#[derive(Default)]
struct Feed {
    objects: BTreeMap<String, String>,
    /// Each event since the last compaction, with its version.
    events: Vec<(u64, Bytes)>,
    stalled_until: u64,
    open: Vec<Watch>,
}

struct Watch {
    /// The version up to which it has been told.
    told: u64,
    ends: Instant,
    body: UnboundedSender<Bytes>,
}

#[derive(Default)]
pub struct Watches {
    feeds: BTreeMap<String, Feed>,
    version: u64,
    compacted: u64,
}

impl Watches {
    /// A new resource version, which also serves as a UID.
    pub fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    fn feed(&mut self, name: &str) -> &mut Feed {
        self.feeds.entry(name.into()).or_default()
    }

    /// The object is of the latest version.
    pub fn put(&mut self, feed: &str, name: &str, object: String) {
        self.tell(feed, "MODIFIED", &object);
        self.feed(feed).objects.insert(name.into(), object);
    }

    pub fn remove(&mut self, feed: &str, name: &str, object: &str) {
        if self.feed(feed).objects.remove(name).is_some() {
            self.tell(feed, "DELETED", object);
        }
    }

    fn tell(&mut self, feed: &str, kind: &str, object: &str) {
        let event = (self.version, format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n").into());
        self.feed(feed).events.push(event);
    }

    pub fn get(&mut self, feed: &str, name: &str) -> Option<String> {
        self.feed(feed).objects.get(name).cloned()
    }

    pub fn list(&mut self, feed: &str) -> String {
        let items = self.feed(feed).objects.values().map(String::as_str).collect::<Vec<_>>().join(",");
        format!(r#"{{"metadata":{{"resourceVersion":"{}"}},"items":[{items}]}}"#, self.version)
    }

    pub fn open(&mut self, feed: &str, told: u64, lasts: Duration) -> UnboundedReceiver<Bytes> {
        let (body, events) = unbounded();
        self.feed(feed).open.push(Watch { told, ends: Instant::now() + lasts, body });
        events
    }

    pub fn stalled_until(&mut self, feed: &str) -> &mut u64 {
        &mut self.feed(feed).stalled_until
    }

    pub fn end_stalls(&mut self) {
        self.feeds.values_mut().for_each(|feed| feed.stalled_until = 0);
    }

    /// Every watch loses what it had not been told, and has to start again from a list.
    pub fn compact(&mut self) {
        self.next_version();
        self.compacted = self.version;
        self.feeds.values_mut().for_each(|feed| feed.events.clear());
    }

    /// Brings each watch that is not stalled up to date, and ends those whose time is up.
    pub fn deliver(&mut self, now: u64) {
        const EXPIRED: &str = "{\"type\":\"ERROR\",\"object\":{\"status\":\"Failure\",\"code\":410}}\n";
        let instant = Instant::now();
        for Feed { events, open, .. } in self.feeds.values_mut().filter(|feed| feed.stalled_until <= now) {
            open.retain_mut(|watch| {
                let is_expired = watch.told < self.compacted;
                let news = &events[events.partition_point(|(version, _)| *version <= watch.told)..];
                let send = |event: Bytes| drop(watch.body.unbounded_send(event));
                match is_expired {
                    true => send(EXPIRED.into()),
                    false => news.iter().for_each(|(_, event)| send(event.clone())),
                }
                watch.told = self.version;
                !is_expired && instant < watch.ends
            });
        }
    }
}

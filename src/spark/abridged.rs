//! Drops the finished applications from the master's `/json/` while it arrives.
//!
//! A master lists its last 200, which are nine tenths of its reply, and which nothing here needs. A busy operator has
//! hundreds of replies under way at once, so keeping each until its end would set the size of the heap.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// Spark indents its JSON, and no string has a raw line break, so only its own top-level keys can match these.
static FINISHED_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new("\n  \"completedapps\" : "));
static NEXT_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new("\n  \"activedrivers\" : "));

#[derive(Default)]
pub struct Abridged {
    kept: Vec<u8>,
    place: Place,
}

/// Where the reply has got to, relative to the finished applications.
#[derive(Default)]
enum Place {
    #[default]
    Before,
    /// With the last bytes that were dropped, in which the next key may begin.
    Within(Vec<u8>),
    After,
}

impl Abridged {
    pub fn push(&mut self, piece: &[u8]) {
        match &mut self.place {
            Place::Before => match find(&FINISHED_KEY, &self.kept, piece) {
                Some(end) => {
                    self.kept.extend_from_slice(&piece[..end]);
                    self.kept.truncate(self.kept.len() - FINISHED_KEY.needle().len());
                    self.place = Place::Within(Vec::new());
                    self.push(&piece[end..]);
                }
                None => self.kept.extend_from_slice(piece),
            },
            Place::Within(dropped) => match find(&NEXT_KEY, dropped, piece) {
                Some(end) => {
                    self.kept.extend_from_slice(NEXT_KEY.needle());
                    self.kept.extend_from_slice(&piece[end..]);
                    self.place = Place::After;
                }
                None => {
                    let length = NEXT_KEY.needle().len();
                    *dropped = [last(dropped, length), last(piece, length)].concat();
                }
            },
            Place::After => self.kept.extend_from_slice(piece),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.kept
    }
}

/// Where in `piece` the first `key` ends. It may begin in the bytes that came `before`.
fn find(key: &Finder, before: &[u8], piece: &[u8]) -> Option<usize> {
    let length = key.needle().len();
    let before = last(before, length - 1);
    let seam = [before, &piece[..piece.len().min(length)]].concat();
    let in_seam = key.find(&seam).map(|start| start + length - before.len());
    in_seam.or_else(|| key.find(piece).map(|start| start + length))
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(count)..]
}

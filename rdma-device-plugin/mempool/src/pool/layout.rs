//! From what the user asked for to sizes that fit the backing.

use super::cache::MAX_CACHED;
use crate::{Error, Result};

const USUAL_CHUNK: usize = 16 << 20;
/// By default a thread's cache holds about this much memory.
const CACHED_BYTES: usize = 4 << 20;
const LARGEST_BLOCK: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub block_size: usize,
    pub alignment: usize,
    pub chunk_size: Option<usize>,
    pub max_blocks: usize,
    pub thread_cache: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub block_size: usize,
    pub alignment: usize,
    /// From one block's start to the next.
    pub stride: usize,
    pub chunk_size: usize,
    pub max_blocks: usize,
    pub thread_cache: usize,
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(Error::Invalid(format!($($message)*)));
        }
    };
}

impl Layout {
    pub fn new(wanted: Wanted, page: usize, unit: Option<usize>) -> Result<Self> {
        let Wanted { block_size, alignment, max_blocks, .. } = wanted;
        require!(
            (1..=LARGEST_BLOCK).contains(&block_size),
            "a block cannot have {block_size} bytes; choose from 1 byte to 1 GiB"
        );
        require!(
            alignment.is_power_of_two() && alignment <= page,
            "blocks cannot be aligned to {alignment}; choose a power of two up to the page size, {page}"
        );
        require!(max_blocks > 0, "a pool of 0 blocks can hand out nothing; raise or remove the limit");
        let stride = block_size.next_multiple_of(alignment);
        let chunk_size = wanted.chunk_size.unwrap_or_else(|| usual_chunk(stride, max_blocks, page, unit));
        require!(
            chunk_size.is_multiple_of(page),
            "a chunk of {chunk_size} bytes is no multiple of the page size, {page}; use {}",
            (chunk_size / page).max(1) * page
        );
        require!(
            chunk_size >= stride,
            "a chunk of {chunk_size} bytes holds no block of {stride}; use at least {}",
            stride.next_multiple_of(page)
        );
        let unit = unit.unwrap_or(usize::MAX);
        require!(
            chunk_size <= unit,
            "a chunk of {chunk_size} bytes does not fit in a unit of {unit}; use smaller blocks or chunks, \
             or have the device plugin offer larger units"
        );
        let thread_cache = wanted.thread_cache.unwrap_or((CACHED_BYTES / stride).clamp(2, MAX_CACHED));
        require!(
            thread_cache <= MAX_CACHED,
            "a thread cannot cache {thread_cache} blocks; choose {MAX_CACHED} at most"
        );
        Ok(Self { block_size, alignment, stride, chunk_size, max_blocks, thread_cache })
    }

    pub fn blocks_per_chunk(&self) -> usize {
        self.chunk_size / self.stride
    }
}

/// Up to 16 MiB, no more than the limit can use, and a divisor of the unit, so that none of it is stranded.
fn usual_chunk(stride: usize, max_blocks: usize, page: usize, unit: Option<usize>) -> usize {
    let fewest = stride.div_ceil(page);
    let most = stride.saturating_mul(max_blocks).min(USUAL_CHUNK).div_ceil(page);
    let divides_unit = |pages: &usize| unit.is_none_or(|unit| unit.is_multiple_of(pages * page));
    (fewest..=most).rev().find(divides_unit).unwrap_or(fewest) * page
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const PLAIN: Wanted = Wanted {
        block_size: 4096,
        alignment: 64,
        chunk_size: None,
        max_blocks: usize::MAX,
        thread_cache: None,
    };

    #[test]
    fn default_chunk_suits_the_page_the_unit_and_the_limit() {
        for (wanted, page, unit, chunk) in [
            (PLAIN, 2, Some(64), 16),
            (PLAIN, 2, Some(24), 12),
            (PLAIN, 2, Some(2), 2),
            (PLAIN, 1024, Some(2048), 1024),
            (Wanted { max_blocks: 16, ..PLAIN }, 2, None, 2),
            (Wanted { block_size: 33 * MIB, ..PLAIN }, 2, Some(64), 34),
        ] {
            let layout = Layout::new(wanted, page * MIB, unit.map(|unit| unit * MIB)).unwrap();
            assert_eq!(layout.chunk_size, chunk * MIB, "{wanted:?} on {page} MiB pages in {unit:?}");
        }
    }

    #[test]
    fn impossible_settings_name_their_cure() {
        for (wanted, hint) in [
            (Wanted { block_size: 0, ..PLAIN }, "choose from 1 byte"),
            (Wanted { block_size: usize::MAX, ..PLAIN }, "choose from 1 byte"),
            (Wanted { alignment: 48, ..PLAIN }, "power of two"),
            (Wanted { alignment: 4 * MIB, ..PLAIN }, "up to the page size"),
            (Wanted { max_blocks: 0, ..PLAIN }, "raise or remove"),
            (
                Wanted { chunk_size: Some(3 * MIB), ..PLAIN },
                "no multiple of the page size, 2097152; use 2097152",
            ),
            (Wanted { chunk_size: Some(0), ..PLAIN }, "use at least 2097152"),
            (Wanted { block_size: 65 * MIB, ..PLAIN }, "larger units"),
            (Wanted { thread_cache: Some(257), ..PLAIN }, "256 at most"),
        ] {
            let message = Layout::new(wanted, 2 * MIB, Some(64 * MIB)).unwrap_err().to_string();
            assert!(message.contains(hint), "{message}");
        }
    }
}

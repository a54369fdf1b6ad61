//! The changes to a prefix cache, for a driver that publishes them.

use std::ops::Range;

use super::KvCache;
use super::pool::Owner;
use crate::{CacheEvent, KvSpec, Request};

#[derive(Debug, Default)]
pub struct Log {
    /// The group whose blocks are logged, if any is.
    group: Option<u32>,
    events: Vec<CacheEvent>,
}

impl Log {
    #[inline]
    pub fn stored(&mut self, owner: Owner, blocks: Range<u32>) {
        self.add(true, owner, blocks);
    }

    #[inline]
    pub fn evicted(&mut self, owner: Option<Owner>, blocks: Range<u32>) {
        owner.into_iter().for_each(|owner| self.add(false, owner, blocks.clone()));
    }

    #[inline]
    fn add(&mut self, is_stored: bool, owner: Owner, blocks: Range<u32>) {
        if self.group == Some(owner.group) {
            let origin = Request::origin_in(owner.origin);
            self.events.push(CacheEvent { is_stored, origin, blocks });
        }
    }
}

impl KvCache {
    pub fn start_log(&mut self) {
        let full = self.config.groups.iter().position(|&spec| spec == KvSpec::Full);
        self.pool.log.group = Some(full.unwrap_or(0) as u32);
    }

    /// The changes since the last call.
    pub fn events(&mut self) -> impl Iterator<Item = CacheEvent> {
        self.pool.log.events.drain(..)
    }
}

//! What a fleet's servers would tell their clients about themselves.

use servesim_base::Result;
use servesim_engine::{Detail, FrontEnd, SchedulerConfig};

use super::Fleet;
use crate::{DeploymentSummary, ImageSize, LoadOptions, Version};

/// What a server knows of itself. Under disaggregation, that is of the pool that requests arrive at.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServerFacts {
    /// Its model, layout and settings.
    pub deployment: DeploymentSummary,
    /// The version of its engine.
    pub version: Version,
    /// The settings of each scheduler.
    pub scheduler: SchedulerConfig,
    /// What its API server takes.
    pub front_end: FrontEnd,
    /// The tokens in each scheduler's KV cache.
    pub kv_cache_tokens: u64,
    /// The longest prompt plus output.
    pub max_model_len: u32,
    /// The longest prompt.
    pub longest_prompt: u32,
    /// Whether it is one pool of a fixed size.
    pub is_plain: bool,
    /// Whether its DP ranks step together.
    pub has_dp_attention: bool,
    /// The width of the model, if it has one.
    pub hidden: Option<u32>,
    /// The tokens of an image, if it takes images and their size is known.
    pub image_tokens: Option<u32>,
}

impl Fleet {
    /// Of `load`, only the size of images counts.
    #[doc(hidden)]
    pub fn server_facts(&self, load: &LoadOptions) -> Result<ServerFacts> {
        let entry = &self.pools[0].deployment;
        let given = load.suited_to(entry.model(), false)?.image_tokens;
        let image_tokens = given.or_else(|| ImageSize::tokens(None, entry.model()).ok());
        // A server refuses a request that would never fit, where a simulation stops at it.
        let room = self.pools.iter().filter_map(|pool| room_in(&pool.deployment.scheduler)).min();
        let max_model_len = self.max_model_len().min(room.unwrap_or(u32::MAX));
        let longest_prompt = self.cluster(Detail::Ends).longest_prompt();
        Ok(ServerFacts {
            deployment: entry.summary(),
            version: entry.version,
            scheduler: entry.scheduler.clone(),
            front_end: entry.front_end(),
            kv_cache_tokens: entry.kv_cache_tokens(),
            max_model_len,
            longest_prompt: longest_prompt.min(room.map_or(u32::MAX, |it| it - 1)),
            is_plain: self.pools.len() == 1 && !self.is_autoscaled(),
            has_dp_attention: entry.ranks() > 1,
            hidden: entry.model().map(|it| it.hidden),
            image_tokens: image_tokens.filter(|_| entry.scheduler.encoder.is_some()),
        })
    }
}

/// The longest request, if a KV cache of a chosen size holds less than `max_model_len`.
fn room_in(config: &SchedulerConfig) -> Option<u32> {
    let longest = config.longest_that_fits();
    // Drafts and their KV slots lie beyond a request's tokens.
    (longest < config.max_model_len).then(|| longest.saturating_sub(2 * config.drafts()).max(2))
}

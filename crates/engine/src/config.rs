//! The settings of one scheduler.

use servesim_base::{Draws, Nanos, Purpose};

use crate::KvSpec;

/// The fraction of the golden ratio, in 64 bits.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// What a scheduler may do. The names are those of vLLM's flags.
#[derive(Debug, Clone, PartialEq)]
pub struct SchedulerConfig {
    /// The most requests running at once.
    pub max_num_seqs: u32,
    /// The token budget of one step.
    pub max_num_batched_tokens: u32,
    /// The cap on prompt plus output.
    pub max_model_len: u32,
    /// The cap on one request's tokens in one step.
    pub long_prefill_token_threshold: Option<u32>,
    /// Whether a prompt may be split over steps to fit the budget.
    pub chunked_prefill: bool,
    /// Whether the next step is planned while the current one runs.
    pub async_scheduling: bool,
    /// Pipeline stages, and so steps that may be in flight. With more than one, `async_scheduling`
    /// must be off: a request's next step needs a token that the last stage has yet to sample.
    pub pipeline_stages: u32,
    /// What the engine's rules change in the code that all engines share.
    pub behaviour: Behaviour,
    /// Speculative decoding, if any.
    pub speculation: Option<Speculation>,
    /// Slots for LoRA adapters. Without them, a request's adapter only keeps its prefixes apart.
    pub lora: Option<Lora>,
    /// The image encoder. Without one, an image's tokens are like any others.
    pub encoder: Option<Encoder>,
    /// Whether a request ends with its prompt, whatever output it asks for. It rules out
    /// `speculation`.
    pub pooling: bool,
    /// Whether steps that need no decision are only counted. Turning it off changes no result.
    pub fast_path: bool,
    /// The KV cache.
    pub kv: KvConfig,
}

/// How many LoRA adapters one scheduler's worker keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lora {
    /// On the GPU, and so among the running requests. At least 1.
    pub max_loras: u32,
    /// In host memory, those on the GPU included.
    pub max_cpu_loras: u32,
}

/// The limits on encoding images, in the prompt tokens that they become. Only vLLM's rules wait
/// for them, and turn away a request that could never meet them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoder {
    /// The most that one step encodes.
    pub budget: u32,
    /// What the encoder cache holds.
    pub cache_tokens: u32,
    /// Whether a chunk may end inside an image. `--disable-chunked-mm-input` turns it off.
    pub chunked: bool,
}

/// Where engines and versions differ in their queues and KV cache. Each is off in vLLM 0.20.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Behaviour {
    /// A request joins the queue at its back, even after a preemption.
    pub queues_at_back: bool,
    /// The prefix cache is a radix tree, which tokens enter only once they are computed.
    pub radix_cache: bool,
    /// Free blocks without a key are reused before any block is evicted.
    pub unkeyed_first: bool,
    /// A window keeps only the blocks that a hit needs at the end of the prompt, or at the point
    /// where the prompt parts from a cached one.
    pub window_checkpoints: bool,
    /// A window moves on only once a step is done, and not as soon as it is planned.
    pub slides_late: bool,
    /// A block's key covers the token after it, if a drafter's KV depends on that.
    pub keys_cover_drafter: bool,
    /// Accepted drafts enter the prefix cache at once, even without async scheduling.
    pub caches_accepted_drafts: bool,
    /// A prompt stays so many tokens short of `max_model_len`, and the drafts of a head on top.
    pub prompt_margin: u32,
    /// Requests without an adapter take up an adapter slot too.
    pub base_takes_slot: bool,
    /// An image is encoded when a chunk reaches it, whatever the encoder's budget and cache.
    pub encodes_on_demand: bool,
}

impl Behaviour {
    /// With all of them off.
    pub const NONE: Self = Self {
        queues_at_back: false,
        radix_cache: false,
        unkeyed_first: false,
        window_checkpoints: false,
        slides_late: false,
        keys_cover_drafter: false,
        caches_accepted_drafts: false,
        prompt_margin: 0,
        base_takes_slot: false,
        encodes_on_demand: false,
    };
}

/// The shape of a KV cache.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KvConfig {
    /// Tokens per block.
    pub block_size: u32,
    /// Blocks that requests can use, so without vLLM's null block.
    pub blocks: u32,
    /// Groups of layers. Each has its own block table, and all draw on one pool. An encoder-only
    /// model has none, and so no limit on memory and no prefix cache.
    pub groups: Vec<KvSpec>,
    /// Whether full blocks can be reused by later requests.
    pub prefix_caching: bool,
}

/// Where one scheduler keeps KV besides its GPUs. It needs prefix caching.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Offload {
    /// Host memory, which is copied to the GPUs.
    pub host: Tier,
    /// A further tier, which is read into host memory.
    pub disk: Option<Tier>,
}

/// One such place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tier {
    /// The blocks that it holds.
    pub blocks: u64,
    /// How long reading one occupies its link.
    pub per_block: Nanos,
}

/// Speculative decoding, as far as scheduling sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct Speculation {
    /// Draft tokens per step.
    pub drafts: u32,
    /// Whether the drafter keeps KV of its own, as EAGLE does. It then needs slots ahead of the
    /// request, and the last block of a prefix hit is recomputed for its hidden states.
    pub drafter_has_kv: bool,
    /// How many drafts turn out right.
    pub acceptance: Acceptance,
}

/// How many of a step's drafts are accepted.
#[derive(Debug, Clone, PartialEq)]
pub enum Acceptance {
    /// Request `id` takes entry `id + j`, cyclically, at its `j`-th verification.
    Pattern(Vec<u32>),
    /// See [`Acceptance::drawn`]. The rates come in fours, which are compared at once. Last is the
    /// share by which the easiest request's tokens per step exceed the mean.
    Drawn(Vec<[f64; 4]>, Draws, f64),
}

impl Acceptance {
    /// Rate `i` is the chance that at least `i + 1` drafts are accepted, which is what vLLM logs as
    /// the per-position acceptance rate. They never rise.
    ///
    /// Some requests are easier to draft than others: each has a rate `r` of its own, from
    /// `r * r` to as far above `r`.
    pub fn drawn(rates: &[f64], seed: u64) -> Self {
        let padded = |four: &[f64]| std::array::from_fn(|it| four.get(it).copied().unwrap_or(0.0));
        Self::Drawn(
            rates.chunks(4).map(padded).collect(),
            Draws::for_any(seed, Purpose::Acceptance),
            rates.iter().map(|it| it * (1.0 - it)).sum::<f64>() / (1.0 + rates.iter().sum::<f64>()),
        )
    }

    /// How much easier than most a request is to draft for, from -1 to 1.
    #[inline]
    pub(crate) fn ease(&self, request: u64) -> f64 {
        let Self::Drawn(_, _, reach) = self else { return 0.0 };
        // Multiples of the golden ratio spread any run of requests evenly.
        let even = (request.wrapping_mul(GOLDEN) as i64 >> 32) as f64 / 2f64.powi(31);
        // The rates are shares of steps, and easy requests take fewer. So there are more of them, in
        // proportion to their tokens per step: this inverts that distribution.
        (reach + 2.0 * even) / (1.0 + (1.0 + reach * (reach + 2.0 * even)).sqrt())
    }

    /// Drafts accepted at the `verification`-th of a request of that `ease`, if that many were offered.
    #[inline(always)]
    pub(crate) fn accepted(&self, request: u64, ease: f64, verification: u32) -> u32 {
        match self {
            Self::Pattern(pattern) => {
                pattern[(request.wrapping_add(verification.into()) % pattern.len() as u64) as usize]
            }
            Self::Drawn(rates, draws, _) => {
                let subject = request.rotate_left(32) ^ u64::from(verification);
                let luck = draws.of(subject).unit();
                let is_passed = |&&rate: &&f64| luck < rate + ease * rate * (1.0 - rate);
                let passed = |four: &[f64; 4]| four.iter().filter(is_passed).count();
                match &rates[..] {
                    [only] => passed(only) as u32,
                    all => all.iter().map(passed).sum::<usize>() as u32,
                }
            }
        }
    }
}

impl KvConfig {
    /// The groups that take new blocks as a sequence grows.
    pub(crate) fn paged_groups(&self) -> impl Iterator<Item = KvSpec> {
        let grows = |spec: &KvSpec| self.prefix_caching || !matches!(spec, KvSpec::State { .. });
        self.groups.iter().copied().filter(grows)
    }

    /// Whether running requests release blocks as they go.
    pub(crate) fn slides(&self) -> bool {
        self.paged_groups().any(|spec| spec.most_behind().is_some())
    }

    /// The blocks that a running request holds whatever its length.
    pub(crate) fn fixed_blocks(&self) -> u32 {
        let of_group = |spec: &KvSpec| match spec {
            KvSpec::State { drafts } => drafts + u32::from(!self.prefix_caching),
            _ => 0,
        };
        self.groups.iter().map(of_group).sum()
    }
}

impl SchedulerConfig {
    /// The longest prompt that the server takes.
    pub(crate) fn longest_prompt(&self) -> u32 {
        let margin = self.behaviour.prompt_margin;
        let reserves = margin > 0 && self.speculation.as_ref().is_some_and(|it| it.drafter_has_kv);
        let margin = margin + if reserves { 1 + self.drafts() } else { 0 };
        let step = if self.needs_whole_prompts() { self.max_num_batched_tokens } else { u32::MAX };
        self.max_model_len.saturating_sub(margin).min(step)
    }

    /// Whether no prompt can be split, as its tokens attend both ways or are all pooled.
    #[inline]
    pub(crate) fn needs_whole_prompts(&self) -> bool {
        self.pooling && !self.chunked_prefill
    }

    /// The most tokens that are computed for a request. The last one that it samples never is.
    #[inline]
    pub(crate) fn most_computed(&self) -> u32 {
        self.max_model_len - u32::from(!self.pooling)
    }

    /// Draft tokens per step.
    #[inline]
    pub fn drafts(&self) -> u32 {
        self.speculation.as_ref().map_or(0, |speculation| speculation.drafts)
    }

    /// KV slots that a running request holds beyond its scheduled tokens.
    pub(crate) fn lookahead(&self) -> u32 {
        self.speculation.as_ref().filter(|it| it.drafter_has_kv).map_or(0, |it| it.drafts)
    }

    /// Tokens after a block that its cache key covers too.
    pub fn key_lookahead(&self) -> u32 {
        u32::from(self.behaviour.keys_cover_drafter && self.lookahead() > 0)
    }

    /// The spec of the attention layers that do not read every token, if there are any.
    pub fn local_attention(&self) -> Option<KvSpec> {
        self.kv
            .groups
            .iter()
            .copied()
            .find(|spec| !matches!(spec, KvSpec::Full | KvSpec::State { .. }))
    }

    /// Steps that may be in flight at once.
    pub(crate) fn depth(&self) -> u32 {
        self.pipeline_stages.max(1 + u32::from(self.async_scheduling))
    }

    /// The longest request that the KV cache has room for, up to `max_model_len`.
    pub fn longest_that_fits(&self) -> u32 {
        let fits = |tokens| {
            tokens <= self.max_model_len && self.peak_blocks(tokens) <= self.kv.blocks.into()
        };
        // A binary search, from the highest bit of the length down.
        let bits = (0..u32::BITS - self.max_model_len.leading_zeros()).rev().map(|bit| 1 << bit);
        bits.fold(0, |length, bit| if fits(length + bit) { length + bit } else { length })
    }

    /// The most blocks that a request of `tokens` tokens holds at once, over all groups.
    pub fn peak_blocks(&self, tokens: u32) -> u64 {
        let steps = if self.behaviour.slides_late { self.depth() } else { 1 };
        let ahead = self.max_num_batched_tokens.saturating_mul(steps).min(self.max_model_len);
        let blocks = |tokens: u32| tokens.min(self.max_model_len).div_ceil(self.kv.block_size);
        let of_group = |spec: KvSpec| match spec.most_behind() {
            None => blocks(tokens),
            // One more, as a window need not start on a block boundary.
            Some(behind) => blocks(tokens).min(blocks(behind + ahead) + 1),
        };
        self.kv.paged_groups().map(of_group).chain([self.kv.fixed_blocks()]).map(u64::from).sum()
    }
}

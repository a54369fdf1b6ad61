//! TensorRT-LLM's versions, and what `trtllm-serve` does when a flag is left out.

use std::ops::RangeInclusive;

use servesim_base::{Bytes, Error, Result, Warning, WarningKind};
use servesim_engine::{Rules, SchedulerConfig, TrtllmRules};
use servesim_model::{Gpu, Memory, MemorySettings, Shard};

use super::{Defaults, Version};
use crate::SpeculativeMethod;

/// From 1.0, the PyTorch backend is the default.
pub(super) const VERSIONS: RangeInclusive<Version> = Version(1, 0, 0)..=Version(1, 2, 1);

pub(crate) const BLOCK_SIZE: u32 = 32;
/// The run that measures memory at start-up holds a few long prompts, not a full batch.
const SEQUENCES_AT_START_UP: u32 = 128;

pub(super) fn defaults(speculation: Option<SpeculativeMethod>) -> Defaults {
    Defaults {
        rules: Rules::Trtllm(TrtllmRules { guaranteed_no_evict: true }),
        max_num_batched_tokens: 8192,
        max_num_seqs: 2048,
        block_size: BLOCK_SIZE,
        chunked_prefill: false,
        prefix_caching: true,
        // The CPU finds n-grams in a step's output, so the next cannot be planned before.
        async_scheduling: speculation != Some(SpeculativeMethod::Ngram),
        gpu_memory_utilization: 0.9,
        subtract_graphs: true,
        keep_margin: false,
        sorts_logits: false,
        largest_graph: 512,
        largest_decode_graph: [0; 2],
    }
}

/// Divides a GPU's memory. The share is of what the model leaves free, not of all there is.
pub(crate) fn memory(shard: &Shard, gpu: &Gpu, settings: MemorySettings) -> Result<Memory> {
    let share = settings.gpu_memory_utilization;
    if !(share > 0.0 && share <= 1.0) {
        return Err(Error::new(format!("{share} is not a share of the free memory"))
            .at("--free-gpu-memory-fraction")
            .fix("use a value above 0 and at most 1, such as 0.9"));
    }
    let max_num_seqs = settings.max_num_seqs.min(SEQUENCES_AT_START_UP);
    let whole = MemorySettings { gpu_memory_utilization: 1.0, max_num_seqs, ..settings };
    let memory = Memory::plan(shard, gpu, whole)?;
    let [kv, model_kv] = [memory.kv, memory.model_kv].map(|it| Bytes((it.0 as f64 * share) as u64));
    Ok(Memory { budget: memory.budget - memory.kv + kv, kv, model_kv, ..memory })
}

/// A warning if the real server would turn away the `longest` prompt, which is chunked instead.
pub(crate) fn unchunkable(config: &SchedulerConfig, longest: u32) -> Option<Warning> {
    let budget = config.max_num_batched_tokens;
    let unchunked = matches!(config.rules, Rules::Trtllm(_)) && !config.chunked_prefill;
    (unchunked && longest.min(config.max_model_len - 1) > budget).then(|| {
        let message = format!(
            "TensorRT-LLM turns away prompts over its budget of {budget} tokens, and this run \
             chunks them; use --enable-chunked-prefill, or raise --max-num-tokens"
        );
        Warning::new(WarningKind::EngineLimit, message)
    })
}

//! The scheduler's settings and the size of its KV cache, which depend on each other.

use servesim_base::limits::{MAX_BLOCK_SIZE, MAX_BLOCKS, MAX_SEQS, MAX_STEP_TOKENS, within};
use servesim_base::{Bytes, Error, Result, Warning, WarningKind};
use servesim_cost::Graphs;
use servesim_engine::{Encoder, KvConfig, KvSpec, MAX_TOKENS, SchedulerConfig, Speculation};
use servesim_model::{AttentionType, Gpu, KvLayout, Memory, MemorySettings, Model, Shard, Task};

use super::hardware::{Hardware, kv_spec};
use super::placement;
use crate::profile::Applied;
use crate::serving_engine::Defaults;
use crate::{DeploymentOptions, Engine, SchedulerOptions};

pub(super) fn resolve(
    options: &DeploymentOptions,
    defaults: Defaults,
    parts: Option<(Shard, Gpu)>,
    speculation: Option<Speculation>,
    profile: Option<&Applied<'_>>,
    warnings: &mut Vec<Warning>,
) -> Result<(SchedulerConfig, Option<Hardware>)> {
    let (flags, name) = (&options.scheduler, options.engine.unwrap_or_default());
    let (engine, mut ignored) = (name.get(), Vec::new());
    for other in Engine::all().filter(|&other| other != name) {
        ignored.extend(other.get().check_given_to_another(options)?);
    }
    let context = parts.as_ref().map_or(MAX_STEP_TOKENS, |(shard, _)| shard.model.max_context);
    let model = parts.as_ref().map(|(shard, _)| &shard.model);
    let pooling = options.is_pooling(model);
    let defaults = if pooling { for_pooling(options, model, defaults)? } else { defaults };
    let mut config = without_memory(flags, defaults, context, speculation)?;
    (config.pooling, config.lora) = (pooling, placement::lora(options)?);
    config.encoder = model.and_then(|model| encoder(flags, model, &config));
    config.pipeline_stages = options.pp.unwrap_or(1);
    // A request's next step needs the token that the last stage has yet to sample.
    config.async_scheduling &= config.pipeline_stages == 1;
    if flags.async_scheduling == Some(true) && !config.async_scheduling {
        ignored.insert(0, "--async-scheduling is ignored: it is not simulated within a pipeline");
    }
    warnings.extend(ignored.into_iter().map(|it| Warning::new(WarningKind::SkippedInput, it)));
    config.kv.groups =
        vec![kv_spec(options.sliding_window.map_or(AttentionType::Full, AttentionType::Window))];
    if config.max_model_len > context && !options.scales_rope() {
        let message = format!(
            "--max-model-len is over the model's {context} tokens; the real engine needs RoPE \
             scaling to start"
        );
        warnings.push(Warning::new(WarningKind::EngineLimit, message));
    }

    let (mut hardware, mut blocks) = (None, 0);
    let unchunked_at_full_length = !config.chunked_prefill
        && defaults.budget_holds_any_prompt
        && flags.max_model_len.is_none();
    if let Some((shard, gpu)) = parts {
        within("--kv-cache-memory-bytes", options.kv_cache_memory_bytes, 1 << 20..=1 << 50)?;
        let gpu_memory_utilization =
            options.gpu_memory_utilization.unwrap_or(defaults.gpu_memory_utilization);
        let settings = MemorySettings {
            gpu_memory_utilization,
            max_num_batched_tokens: config.max_num_batched_tokens,
            max_num_seqs: config.max_num_seqs,
            keep_margin: defaults.keep_margin,
            sorts_logits: defaults.sorts_logits,
            subtract_graphs: defaults.subtract_graphs,
            kv: options.kv_cache_memory_bytes.map(Bytes),
        };
        let fix = "set --max-model-len: unchunked, a step must hold the longest prompt";
        let advise = |error: Error| if unchunked_at_full_length { error.fix(fix) } else { error };
        let mut memory = engine.memory(&shard, &gpu, settings).map_err(advise)?;
        if flags.block_size.is_none()
            && let Some(size) = engine.block_size(&shard, memory)?
        {
            config.kv.block_size = size;
        }
        config.kv.block_size = config.kv.block_size.saturating_mul(shard.placement.dcp);
        let correction =
            profile.filter(|_| settings.kv.is_none()).map_or(0, |it| it.kv_correction(memory));
        blocks = lay_out_cache(&mut config, &shard, memory, correction)?;
        if config.kv.groups.is_empty() {
            memory.kv = Bytes(0);
        }
        hardware = Some(Hardware { shard, gpu, gpu_memory_utilization, memory });
    }
    let chosen =
        within("--num-gpu-blocks-override", flags.num_gpu_blocks_override, 2..=MAX_BLOCKS)?;
    // One is vLLM's null block, which is never handed out.
    config.kv.blocks = chosen.unwrap_or(blocks).saturating_sub(1);
    warnings.extend(engine.size_up(&mut config, options));
    if chosen.is_none() {
        let may_shorten = defaults.shortens_max_model_len
            || flags.max_model_len.is_none() && config.chunked_prefill;
        fit_longest_request(&mut config, may_shorten, warnings)?;
    } else if hardware.is_some() && chosen > Some(blocks) {
        let message = format!("--num-gpu-blocks-override is over the {blocks} blocks that fit");
        warnings.push(Warning::new(WarningKind::EngineLimit, message));
    }
    Ok((config, hardware))
}

/// What a pooling server cannot do is off, and refused if it is asked for.
fn for_pooling(
    options: &DeploymentOptions,
    model: Option<&Model>,
    defaults: Defaults,
) -> Result<Defaults> {
    let (flags, is_causal) = (&options.scheduler, model.is_none_or(|it| it.task != Task::Encode));
    let both_ways = "its tokens attend both ways, so each prompt is computed whole";
    let (flag, cause) = if options.speculation.method().is_some() {
        ("--speculative-method", "a pooling server has no output to draft")
    } else if !is_causal && flags.enable_chunked_prefill == Some(true) {
        ("--enable-chunked-prefill", both_ways)
    } else if !is_causal && flags.enable_prefix_caching == Some(true) {
        ("--enable-prefix-caching", both_ways)
    } else {
        return Ok(Defaults {
            chunked_prefill: defaults.chunked_prefill && is_causal,
            prefix_caching: defaults.prefix_caching && is_causal,
            async_scheduling: defaults.async_scheduling && defaults.async_when_pooling,
            budget_holds_any_prompt: defaults.budget_holds_any_prompt || !is_causal,
            ..defaults
        });
    };
    Err(Error::new(cause).at(flag).fix("leave it out"))
}

/// As in vLLM, the encoder's budget and its cache each hold a step's tokens, or the largest image.
fn encoder(flags: &SchedulerOptions, model: &Model, config: &SchedulerConfig) -> Option<Encoder> {
    let tiling = model.extras.vision?.tiling;
    let largest = tiling.map_or(config.max_model_len, |it| it.most_tokens());
    let budget = config.max_num_batched_tokens.max(largest);
    let chunked = flags.disable_chunked_mm_input != Some(true) && model.extras.unchunked_media == 0;
    Some(Encoder { budget, cache_tokens: budget, chunked })
}

/// Sets the cache's groups and block size, and returns how many blocks fit in `memory` and the
/// bytes of `correction`.
fn lay_out_cache(
    config: &mut SchedulerConfig,
    shard: &Shard,
    memory: Memory,
    correction: i64,
) -> Result<u32> {
    if shard.model.task == Task::Encode {
        config.kv.groups.clear();
        return Ok(0);
    }
    let layout = KvLayout::new(shard, memory.model_kv, config.kv.block_size)?;
    let state = KvSpec::State { drafts: config.drafts() };
    config.kv.groups = layout.groups.iter().map(|it| it.reach.map_or(state, kv_spec)).collect();
    config.kv.block_size = layout.block_size;
    let blocks = layout.blocks.saturating_add_signed(correction / layout.block_bytes.0 as i64);
    Ok(blocks.min(MAX_BLOCKS.into()) as u32)
}

/// The settings, but for the groups and the size of the KV cache.
fn without_memory(
    flags: &SchedulerOptions,
    defaults: Defaults,
    model_context: u32,
    speculation: Option<Speculation>,
) -> Result<SchedulerConfig> {
    let max_model_len = within("--max-model-len", flags.max_model_len, 2..=MAX_TOKENS)?
        .unwrap_or(model_context.min(MAX_STEP_TOKENS));
    let chunked_prefill = flags.enable_chunked_prefill.unwrap_or(defaults.chunked_prefill);
    let seqs = within("--max-num-seqs", flags.max_num_seqs, 1..=MAX_SEQS)?;
    let budget =
        within("--max-num-batched-tokens", flags.max_num_batched_tokens, 1..=MAX_STEP_TOKENS)?;
    let any_budget = chunked_prefill || !defaults.budget_holds_any_prompt;
    let least_budget = if any_budget { 1 } else { max_model_len };
    let budget = budget.unwrap_or_else(|| {
        let usable = seqs.unwrap_or(defaults.max_num_seqs).saturating_mul(max_model_len);
        defaults.max_num_batched_tokens.max(least_budget).min(usable).min(MAX_STEP_TOKENS)
    });
    let most_seqs = if defaults.budget_counts_decodes { budget } else { MAX_SEQS };
    let seqs = seqs.unwrap_or(defaults.max_num_seqs.min(most_seqs));
    let too_small = |than: String, fix: &str| {
        Err(Error::new(format!("a budget of {budget} tokens is below {than}"))
            .at("--max-num-batched-tokens")
            .fix(format!("raise it, or {fix}")))
    };
    if most_seqs < seqs {
        return too_small(format!("--max-num-seqs {seqs}"), "lower --max-num-seqs");
    }
    if budget < least_budget {
        let than = format!("--max-model-len {max_model_len}, and prompts may not be chunked");
        return too_small(than, "use --enable-chunked-prefill");
    }
    Ok(SchedulerConfig {
        max_num_seqs: seqs,
        max_num_batched_tokens: budget,
        max_model_len,
        long_prefill_token_threshold: flags.long_prefill_token_threshold.filter(|&cap| cap > 0),
        chunked_prefill,
        async_scheduling: flags.async_scheduling.unwrap_or(defaults.async_scheduling),
        pipeline_stages: 1,
        fast_path: true,
        behaviour: defaults.rules.behaviour(),
        speculation,
        lora: None,
        encoder: None,
        pooling: false,
        kv: KvConfig {
            block_size: within("--block-size", flags.block_size, 1..=MAX_BLOCK_SIZE)?
                .unwrap_or(defaults.block_size),
            blocks: 0,
            groups: Vec::new(),
            prefix_caching: flags.enable_prefix_caching.unwrap_or(defaults.prefix_caching),
        },
    })
}

/// The engine starts only if its longest request fits. A length that the user left open is
/// lowered until it does, unless the budget, and so the memory, depends on it.
fn fit_longest_request(
    config: &mut SchedulerConfig,
    may_shorten: bool,
    warnings: &mut Vec<Warning>,
) -> Result<()> {
    let (asked, longest) = (config.max_model_len, config.longest_that_fits());
    if longest == asked {
        return Ok(());
    }
    let cause = format!("the KV cache has room for a request of {longest} tokens, not {asked}");
    if !may_shorten || longest < 2 {
        let fix = "lower --max-model-len, or make room with a larger --tp or --kv-cache-dtype fp8";
        return Err(Error::new(cause).fix(fix));
    }
    let message = format!("{cause}; this run uses --max-model-len {longest}, as a real one must");
    warnings.push(Warning::new(WarningKind::EngineLimit, message));
    config.max_model_len = longest;
    Ok(())
}

/// The CUDA graphs that the engine captures.
pub(super) fn graphs(
    is_eager: bool,
    asked: Option<u32>,
    defaults: Defaults,
    config: &SchedulerConfig,
) -> Graphs {
    let per_request = 1 + config.drafts();
    let usual = (2 * config.max_num_seqs * per_request).min(defaults.largest_graph);
    let largest = asked.filter(|_| defaults.graph_size_counts_prompts).unwrap_or(usual);
    let largest = largest.min(config.max_num_batched_tokens);
    let [requests, tokens] = defaults.largest_decode_graph;
    let decodes = (requests.min(config.max_num_seqs) * per_request).min(tokens);
    match is_eager {
        true => Graphs { max_tokens: 0, max_decode_tokens: 0 },
        false => {
            Graphs { max_tokens: largest, max_decode_tokens: asked.unwrap_or(largest.max(decodes)) }
        }
    }
}

//! From a server's settings to our options.

use std::path::Path;

use servesim_base::{Bytes, Error, Result};
use servesim_files::excerpt;
use servesim_model::Model;

use super::flags::{
    ATTENTION_DP, ATTENTION_DP_SIZE, DRAFT_WIDTH, Form, HOST_BYTES_PER_GPU, HOST_GB_PER_GPU,
    KV_TOKENS, MTP_DRAFTS, OFFLOADS, VERIFIED_TOKENS,
};
use super::settings::{self, Setting};
use super::shell::Launch;
use super::{Values, block_size, gpus_per_rank};
use crate::{DeploymentOptions, Engine, Options, SpeculativeMethod};

/// What a server's command says.
pub struct Reading {
    pub options: DeploymentOptions,
    /// The names of the settings that change nothing here. Values are left out: some are secrets.
    pub ignored: Vec<String>,
}

/// Reads `line`. If it names no program, its flags are those of `engine`.
pub fn read(line: &str, engine: Engine) -> Result<Reading> {
    let launch = Launch::find(line)?;
    let engine = launch.engine.unwrap_or(engine);
    let (mut values, mut ignored) = (Values::new(), Vec::new());
    for setting in settings::list(engine, &launch.environment, &launch.arguments)? {
        match setting.flag.zip(translate(&setting)) {
            Some((flag, value)) => drop(values.insert(flag.option, value)),
            None if ignored.contains(&setting.name) => {}
            None => ignored.push(setting.name),
        }
    }
    // SGLang's size counts only with its switch, and without a size it has a ratio that we lack.
    if values.contains_key(OFFLOADS) != values.get(HOST_GB_PER_GPU).is_some_and(|it| it != "0") {
        let half = if values.contains_key(OFFLOADS) {
            "enable-hierarchical-cache"
        } else {
            "hicache-size"
        };
        values.remove(HOST_GB_PER_GPU);
        ignored.push(format!("--{half}"));
    }
    let names_drafter = values.contains_key("speculative_model");
    let mut options = into_options(values, engine)?;
    if names_drafter && options.speculation.speculative_model.is_none() {
        ignored.push("the drafter's checkpoint".to_owned());
    }
    options.engine_version = launch.version;
    Ok(Reading { options, ignored })
}

/// A setting's value in our words, if we have any.
fn translate(Setting { value, flag, .. }: &Setting) -> Option<String> {
    let lower = value.to_lowercase();
    match flag.as_ref()?.form {
        Form::Value => Some(value.clone()),
        Form::On | Form::Negatable => Some(lower),
        Form::Off => Some(lower.parse().map_or(lower, |off: bool| (!off).to_string())),
        Form::Choice(pairs) => {
            let matches = |theirs: &str| match theirs.strip_prefix('*') {
                Some(end) => lower.ends_with(end),
                None => theirs.eq_ignore_ascii_case(value),
            };
            pairs.iter().find(|pair| matches(pair.0)).map(|pair| pair.1.to_owned())
        }
    }
}

fn into_options(mut values: Values, engine: Engine) -> Result<DeploymentOptions> {
    // vLLM's words for the longest that fits, which is our default.
    values.retain(|&option, value| option != "max_model_len" || !matches!(&**value, "auto" | "-1"));
    if values.get("max_num_batched_tokens").is_some_and(|it| it == "-1") {
        values.remove("max_num_batched_tokens");
        values.insert("enable_chunked_prefill", false.to_string());
    }
    // With DeepEP, SGLang spreads the experts over all of its GPUs.
    if engine == Engine::Sglang
        && values.get("all2all_backend").is_some_and(|it| it == "all-to-all")
    {
        values.extend(values.get("tp").cloned().map(|gpus| ("ep", gpus)));
    }
    values.remove(DRAFT_WIDTH);
    let host_bytes = host_bytes_per_gpu(&mut values)?;
    let attention_dp = values.remove(ATTENTION_DP).is_some_and(|it| it == "true");
    let [attention_ranks, kv_tokens, verified, mtp_drafts] =
        [ATTENTION_DP_SIZE, KV_TOKENS, VERIFIED_TOKENS, MTP_DRAFTS].map(|name| {
            let count = |text: String| {
                let fault = Error::new(format!("`{}` is not a count", excerpt(&text))).at(name);
                text.parse::<u32>().map_err(|_| fault.fix("write a whole number"))
            };
            values.remove(name).map(count).transpose()
        });

    let flags = values.iter().map(|(option, value)| format!("--{option}={value}"));
    let mut options = Options::from_flags(flags)?.deployment;
    options.engine = Some(engine);
    options.model = options.model.map(built_in_for_missing_folder);
    let attention_ranks = match engine {
        Engine::Vllm => None,
        Engine::Sglang if attention_dp => options.dp.take(),
        Engine::Sglang => {
            options.replicas = options.dp.take();
            attention_ranks?
        }
        Engine::Trtllm => options.tp.filter(|_| attention_dp),
    };
    if let Some(ranks) = attention_ranks {
        divide_attention(&mut options, ranks)?;
    }
    if let Some(tokens) = kv_tokens? {
        options.scheduler.num_gpu_blocks_override = tokens.checked_div(block_size(&options));
    }
    if let Some(bytes) = host_bytes {
        options.offload.kv_offloading_size = Some(bytes.gib() * gpus_per_rank(&options));
    }
    let drafts = &mut options.speculation.num_speculative_tokens;
    *drafts = mtp_drafts?.or(*drafts).or(verified?.map(|tokens| tokens.saturating_sub(1)));
    infer_method(&mut options);
    Ok(options)
}

/// Takes out the host memory that SGLang or TensorRT-LLM is given for each GPU's KV.
fn host_bytes_per_gpu(values: &mut Values) -> Result<Option<Bytes>> {
    let is_on = values.remove(OFFLOADS).is_none_or(|it| it == "true");
    let sizes = [(HOST_GB_PER_GPU, 1_000_000_000), (HOST_BYTES_PER_GPU, 1)];
    let given = sizes.into_iter().find_map(|(name, unit)| Some((values.remove(name)?, unit)));
    let Some((text, unit)) = given.filter(|_| is_on) else { return Ok(None) };
    let fault = Error::new(format!("`{}` is not a size of host cache", excerpt(&text)));
    Ok(Some(Bytes(unit) * text.parse().map_err(|_| fault.fix("write a whole number"))?))
}

/// These engines count all GPUs of a stage as TP, where ours are `tp` x `dp`.
fn divide_attention(options: &mut DeploymentOptions, ranks: u32) -> Result<()> {
    let gpus = options.tp.unwrap_or(1);
    if ranks == 0 || !gpus.is_multiple_of(ranks) {
        return Err(Error::new(format!(
            "{ranks} attention ranks do not divide a TP size of {gpus}"
        ))
        .fix("make the TP size a multiple of the DP size"));
    }
    (options.tp, options.dp) = (Some(gpus / ranks), Some(ranks));
    // SGLang shares these among the ranks, too.
    if options.engine == Some(Engine::Sglang) {
        let limits = &mut options.scheduler;
        for limit in [&mut limits.max_num_seqs, &mut limits.max_num_batched_tokens] {
            *limit = limit.map(|all| (all / ranks).max(1));
        }
    }
    Ok(())
}

/// vLLM tells the method from the drafter's name, and SGLang's EAGLE without a drafter is MTP.
fn infer_method(options: &mut DeploymentOptions) {
    use SpeculativeMethod::{DraftModel, Eagle, Mtp};
    let speculation = &mut options.speculation;
    let drafter = speculation.speculative_model.as_ref().map(|name| name.to_lowercase());
    let method = match (speculation.speculative_method, drafter) {
        (None, Some(name)) => Some(if name.contains("eagle") { Eagle } else { DraftModel }),
        (Some(Eagle), None) if options.engine == Some(Engine::Sglang) => Some(Mtp),
        (method, _) => method,
    };
    speculation.speculative_method = method;
    // Other drafters take their shape from the model.
    speculation.speculative_model.take_if(|_| method != Some(DraftModel));
}

/// The server's `/models/Qwen3-32B` is seldom on this machine, but its name says what it holds.
fn built_in_for_missing_folder(model: String) -> String {
    let path = Path::new(&model);
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.filter(|name| path.is_absolute() && !path.exists() && Model::is_built_in(name));
    name.map_or(model.clone(), str::to_owned)
}

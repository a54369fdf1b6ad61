//! What a server tells of its model and its settings.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use servesim_base::{Error, Result, Warning, WarningKind};
use servesim_files::excerpt;
use servesim_sim::{DeploymentOptions, Engine, Options};
use servesim_workload::label_in;

use super::ProbeOptions;
use super::client::{Client, Failure};
use crate::inputs::server::{Server, known_model, release};

const OWNERS: [(&str, Engine); 3] =
    [("vllm", Engine::Vllm), ("sglang", Engine::Sglang), ("tensorrt_llm", Engine::Trtllm)];
const IN_FLIGHT: [&str; 4] = [
    "vllm:num_requests_running",
    "vllm:num_requests_waiting",
    "sglang:num_running_reqs",
    "sglang:num_queue_reqs",
];
/// A larger block is one that the engine chose to fit a model's states, and no setting.
const LARGEST_SET_BLOCK: u32 = 256;

pub struct Discovered {
    /// What requests call the model.
    pub name: String,
    /// Its deployment, without what steps are taken to cost.
    pub options: Options,
    pub kv_cache_tokens: Option<u64>,
    /// The model, if only the server names it and it is not on this machine.
    unknown_model: Option<String>,
}

impl Discovered {
    pub fn ask(client: &Client, flags: &ProbeOptions, warnings: &mut Vec<Warning>) -> Result<Self> {
        let card = model_card(client, flags.served_model_name.as_deref())?;
        let name = card["id"].as_str().unwrap_or_default().to_owned();
        let mut given = flags.deployment.with_serve_args_applied(warnings)?;
        given.cost = Default::default();
        let engine = OWNERS.into_iter().find(|it| card["owned_by"] == it.0).map(|it| it.1);

        let mut doubts = Vec::new();
        let mut told = DeploymentOptions::default();
        let info =
            || ["/server_info", "/get_server_info"].into_iter().find_map(|it| client.json(it));
        let info = (engine == Some(Engine::Sglang)).then(info).flatten().unwrap_or_default();
        if let Value::Object(all) = &info {
            told = Server::of_sglang(all).options(None, &given, &mut doubts)?.deployment;
            told.serve_args = None;
        }
        let version = || release(client.json("/version")?["version"].as_str()?);
        // Another program's version says nothing of the engine behind it.
        (told.engine, told.engine_version) =
            (engine, engine.and_then(|_| told.engine_version.take().or_else(version)));
        told.scheduler.max_model_len =
            card["max_model_len"].as_u64().and_then(|it| it.try_into().ok());
        let metrics = client.get("/metrics").unwrap_or_default();
        let kv_cache_tokens = read_cache_config(&metrics, &given, &mut told)
            .or(info["max_total_num_tokens"].as_u64());

        if let (Some(ranks), None, true) = (told.dp, given.dp, info.is_null()) {
            doubts.push(format!(
                "the server has {ranks} engines, which are taken for DP ranks; see --dp and --replicas"
            ));
        }

        let root = card["root"].as_str().unwrap_or(&name);
        let known = known_model(root).or_else(|| known_model(&name));
        let unknown_model = (known.is_none() && given.model.is_none()).then(|| excerpt(root));
        told.model = known.or(Some(root.to_owned()));
        let mut options = Options::from(told).overridden_by(&given.into());
        // Paths in a table count from its own folder.
        for source in
            [&mut options.deployment.model, &mut options.deployment.gpu].into_iter().flatten()
        {
            let file = Path::new(source)
                .canonicalize()
                .ok()
                .filter(|it| it.is_file() || it.join("config.json").exists());
            *source = file.map_or(source.clone(), |it| it.to_string_lossy().into_owned());
        }

        let in_flight: f64 =
            IN_FLIGHT.iter().flat_map(|name| samples(&metrics, name)).map(|it| it.1).sum();
        let deployment = &options.deployment;
        doubts.extend([
            (in_flight > 0.0).then(|| format!("the server has {in_flight} other requests, which will slow these down; probe it when it is idle")),
            deployment.engine.is_none().then(|| "the server does not say which engine it is, so vLLM is assumed; see --engine".to_owned()),
            deployment.gpu.is_none().then(|| "no server tells its GPU; give --gpu and --tp, here or to calibrate".to_owned()),
        ].into_iter().flatten());
        warnings.extend(doubts.into_iter().map(|it| Warning::new(WarningKind::Ambiguous, it)));
        Ok(Self { name, options, kv_cache_tokens, unknown_model })
    }

    /// Refuses a model that would have to be downloaded on the server's word alone.
    pub fn check_is_known(&self) -> Result<()> {
        let Some(model) = &self.unknown_model else { return Ok(()) };
        Err(Error::new(format!(
            "the server's model `{model}` is not built in, nor on this machine"
        ))
        .fix("give --model, with a Hugging Face id or a config.json"))
    }
}

fn model_card(client: &Client, wanted: Option<&str>) -> Result<Value> {
    let listed = match (client.get("/v1/models"), wanted) {
        (Err(Failure::Unsupported(_)), Some(name)) => return Ok(serde_json::json!({"id": name})),
        (listed, _) => listed.map_err(Failure::into_error)?,
    };
    let listed: Value = serde_json::from_str(&listed).unwrap_or_default();
    let cards = Vec::from_iter(
        listed["data"].as_array().into_iter().flatten().filter(|it| it["id"].is_string()),
    );
    let is_it = |it: &&&Value| wanted.map_or(it["parent"].is_null(), |name| it["id"] == name);
    cards.iter().find(is_it).map(|&it| it.clone()).ok_or_else(|| match wanted {
        Some(name) if !cards.is_empty() => {
            let names = cards.iter().map(|it| excerpt(it["id"].as_str().unwrap_or_default()));
            Error::unknown("model", &excerpt(name), names).at("--served-model-name")
        }
        _ => Error::new("it lists no model")
            .at("/v1/models")
            .fix("give the address of an OpenAI-compatible server"),
    })
}

/// The labels and the value of each sample of a metric.
fn samples<'a>(metrics: &'a str, name: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    metrics.lines().filter_map(move |line| {
        let (labels, rest) = line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once('}')?;
        Some((labels, rest.split_whitespace().next()?.parse().ok()?))
    })
}

/// Takes in the settings that vLLM publishes, and returns the size of a rank's KV cache.
fn read_cache_config(
    metrics: &str,
    given: &DeploymentOptions,
    told: &mut DeploymentOptions,
) -> Option<u64> {
    let all = Vec::from_iter(samples(metrics, "vllm:cache_config_info").map(|it| it.0));
    let label = |name| label_in(all.first()?, name);
    let whole = |name| label(name)?.parse::<u32>().ok().filter(|&it| it > 0);
    let block_size = whole("block_size")?;
    told.scheduler.block_size = Some(block_size).filter(|&it| it <= LARGEST_SET_BLOCK);
    told.scheduler.enable_prefix_caching = label("enable_prefix_caching").map(|it| it == "True");
    told.gpu_memory_utilization = label("gpu_memory_utilization").and_then(|it| it.parse().ok());
    told.gpu_memory_utilization.take_if(|it| !(0.01..=1.0).contains(it));
    let dtype = |it: &str| ["fp8", "nvfp4"].into_iter().find(|name| it.starts_with(name));
    told.kv_cache_dtype = label("cache_dtype").and_then(dtype).map(str::to_owned);
    let engines =
        BTreeSet::from_iter(all.iter().filter_map(|it| label_in(it, "engine"))).len() as u32;
    told.dp = Some(engines).filter(|&it| it > 1 && given.replicas.is_none());
    // Releases that do not state the tokens add up the blocks of all ranks.
    let by_blocks =
        || Some(u64::from(whole("num_gpu_blocks")? / engines.max(1)) * u64::from(block_size));
    whole("kv_cache_size_tokens").map(u64::from).or_else(by_blocks)
}

//! The flags of `serve`, checked, and completed from `--serve-args`.

use std::path::PathBuf;
use std::time::Duration;

use servesim_base::limits::within;
use servesim_base::{Error, Nanos, Result, Warning, WarningKind};
use servesim_files::{check_outputs, excerpt};
use servesim_model::Model;
use servesim_sim::{DeploymentOptions, Fleet, Options, ServerFacts, seconds};
use servesim_workload::{Lengths, MAX_ADAPTERS};

use crate::ServeOptions;
use crate::frontend::{self, Frontend};
use crate::kv_events::KvEventsConfig;
use crate::tokenizer::Tokenizer;

const USUAL_PORT: u16 = 8000;
const MOST_PORTS: u32 = 1024;
/// Each has some hundred series of metrics.
const MOST_ENGINES: u32 = 4096;

pub struct Settings {
    /// What stands behind each port.
    pub fleet: Fleet,
    pub facts: ServerFacts,
    pub frontend: &'static dyn Frontend,
    pub servers: usize,
    pub host: String,
    pub port: u16,
    /// Those that are listed. Answers and metrics have the first.
    pub names: Vec<String>,
    /// The checkpoint's own name, which is taken too unless others were given.
    pub root: String,
    pub takes_root: bool,
    pub adapters: Vec<String>,
    pub api_keys: Vec<String>,
    pub tokenizer: Tokenizer,
    pub output_len: Option<Lengths>,
    pub seed: u64,
    pub time_scale: f64,
    pub ready_at: Nanos,
    pub shutdown_timeout: Duration,
    pub max_body: usize,
    pub max_connections: u32,
    pub kv_events: Option<KvEventsConfig>,
    pub record: Option<PathBuf>,
    pub warnings: Vec<Warning>,
}

impl Settings {
    pub fn new(flags: &ServeOptions) -> Result<Self> {
        let mut options = Options::from(flags.deployment.clone());
        let load = &mut options.load;
        (load.seed, load.image_size, load.image_tokens) =
            (flags.seed, flags.image_size, flags.image_tokens);
        if let Some(path) = &flags.scenario {
            options = Options::read(path)?.overridden_by(&options);
        }
        let inputs = [flags.scenario.as_slice(), &options.files_read()].concat();
        check_outputs(flags.record.as_slice(), &inputs)?;
        let (servers, ready_at) = split_off(&mut options.deployment, flags.port_per_replica)?;
        let fleet = Fleet::new(&options)?;
        let facts = fleet.server_facts(&options.load)?;
        check_fleet(&facts, flags.port_per_replica)?;

        let deployment = &options.deployment;
        let given = |own: &[String], names: &[&str]| match own {
            [] => deployment.serve_args_values(names),
            own => Ok(own.to_vec()),
        };
        let one = |own: &Option<String>, names| given(own.as_slice(), names).map(|mut it| it.pop());
        let model = deployment.with_serve_args_applied(&mut Vec::new())?.model;
        let names = given(&flags.served_model_name, &["served-model-name"])?;
        let name = model.clone().unwrap_or_else(|| "model".to_owned());
        let port = one(&flags.port.map(|it| it.to_string()), &["port"])?;
        let api_keys = given(&flags.api_key, &["api-key", "VLLM_API_KEY"])?;
        if api_keys.iter().any(|key| key.trim().is_empty()) {
            return Err(Error::new("a key is empty")
                .at("--api-key")
                .fix("give one, or leave the flag out"));
        }

        let mut warnings = fleet.warnings();
        let theirs = || one(&None, &["tokenizer", "tokenizer-path"]).ok().flatten().or(model);
        let tokenizer = match &flags.tokenizer {
            Some(source) => Tokenizer::open(source)?,
            None => Tokenizer::of_model(theirs().as_deref(), &mut warnings),
        };
        let frontend = frontend::of(facts.deployment.engine);
        let kv_events = one(&flags.kv_events_config, &["kv-events-config"])?;
        let kv_events = kv_events.map(|json| KvEventsConfig::parse(&json, frontend, &facts));
        let adapters = given(&flags.lora_modules, &["lora-modules", "lora-paths"])?;
        within("--time-scale", Some(flags.time_scale), 0.001..=1000.0)?;
        within("--shutdown-timeout", Some(flags.shutdown_timeout), 0.0..=86_400.0)?;
        within("--max-body-mb", Some(flags.max_body_mb), 1..=1024)?;
        within("--max-connections", Some(flags.max_connections), 1..=1_000_000)?;
        Ok(Self {
            servers,
            host: flags.host.clone(),
            port: first_port(port.as_deref(), servers)?,
            root: Model::hub_name(&name),
            takes_root: names.is_empty(),
            names: if names.is_empty() { vec![name] } else { names },
            adapters: adapter_names(&adapters, &facts, &mut warnings)?,
            api_keys,
            tokenizer,
            output_len: flags.output_len,
            seed: options.load.seed.unwrap_or(0).into(),
            time_scale: flags.time_scale,
            ready_at,
            shutdown_timeout: Duration::from_secs_f64(flags.shutdown_timeout),
            max_body: flags.max_body_mb as usize * 1_000_000,
            max_connections: flags.max_connections,
            kv_events: kv_events.transpose().map_err(|it| it.at("--kv-events-config"))?.flatten(),
            record: flags.record.clone(),
            warnings,
            fleet,
            facts,
            frontend,
        })
    }

    /// The schedulers behind a port, as it starts.
    pub fn engines(&self) -> u32 {
        self.facts.deployment.replicas * self.facts.deployment.dp
    }

    /// One line for the log.
    pub fn describe(&self) -> String {
        let it = &self.facts.deployment;
        let gpus = it.gpus as usize * self.servers;
        let on = it.gpu.as_ref().map(|gpu| format!(" on {gpus} x {gpu}")).unwrap_or_default();
        format!(
            "serving `{}` as {} {} would{on}, with a context of {} tokens; text is counted by {}",
            self.names[0], it.engine, it.engine_version, self.facts.max_model_len, self.tokenizer
        )
    }
}

/// Takes out of `deployment` what happens around a fleet: the number of ports, and the time at
/// which they are ready.
fn split_off(deployment: &mut DeploymentOptions, port_per_replica: bool) -> Result<(usize, Nanos)> {
    let scaling = &mut deployment.scaling;
    let is_fixed = scaling.autoscale.is_none();
    let delay = seconds("--startup-delay", scaling.startup_delay.take_if(|_| is_fixed), 0.0)?;
    let replicas = deployment.replicas.take_if(|_| port_per_replica);
    let servers = within("--replicas", replicas, 1..=MOST_PORTS)?.unwrap_or(1);
    Ok((servers as usize, delay.unwrap_or_default()))
}

fn check_fleet(facts: &ServerFacts, port_per_replica: bool) -> Result<()> {
    if port_per_replica && !facts.is_plain {
        return Err(Error::new("autoscaled or disaggregated replicas share one port")
            .at("--port-per-replica")
            .fix("leave it out, or leave out --autoscale and the --prefill- and --decode- flags"));
    }
    let most = MOST_ENGINES / facts.deployment.dp;
    within("--replicas", Some(facts.deployment.replicas), 1..=most).map(drop)
}

fn first_port(text: Option<&str>, servers: usize) -> Result<u16> {
    let last = u16::MAX - (servers - 1) as u16;
    let port = text.map_or(Some(USUAL_PORT), |it| it.parse().ok()).filter(|&port| port <= last);
    port.ok_or_else(|| {
        let cause =
            format!("`{}` is no port for this many servers", excerpt(text.unwrap_or_default()));
        Error::new(cause).at("--port").fix(format!("use a number up to {last}"))
    })
}

/// Each module is `NAME`, `NAME=PATH` or a JSON object with a `name`.
fn adapter_names(
    modules: &[String],
    facts: &ServerFacts,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<String>> {
    match (facts.scheduler.lora, modules.len()) {
        (None, 1..) => {
            let error = Error::new("the server takes no adapters").at("--lora-modules");
            return Err(error.fix("add --enable-lora and --max-loras"));
        }
        (Some(_), 0) => warnings.push(Warning::new(
            WarningKind::SkippedInput,
            "no request can have an adapter; name them with --lora-modules",
        )),
        (_, count) => _ = within("--lora-modules", Some(count), 0..=MAX_ADAPTERS as usize)?,
    }
    let name = |module: &String| {
        let json = serde_json::from_str::<serde_json::Value>(module).unwrap_or_default();
        let named = json["name"].as_str().or(json["lora_name"].as_str());
        named.or(module.split('=').next()).unwrap_or_default().to_owned()
    };
    Ok(modules.iter().map(name).collect())
}

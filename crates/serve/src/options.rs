//! The flags of `serve`.

use std::path::PathBuf;

use clap::Args;
use servesim_sim::{DeploymentOptions, ImageSize};
use servesim_workload::Lengths;

/// What the user wrote. Not `Debug`, since it holds keys.
#[derive(Clone, Args)]
#[command(next_help_heading = "Server")]
pub struct ServeOptions {
    /// A TOML, YAML or JSON file whose deployment is served; flags win
    #[arg(help_heading = None)]
    pub(crate) scenario: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,
    /// The port, or 0 for any free one [default: 8000]
    #[arg(long)]
    pub(crate) port: Option<u16>,
    /// Gives each of the --replicas a port of its own, from --port on, for a real router
    #[arg(long)]
    pub(crate) port_per_replica: bool,
    /// The names that clients call the model [default: as in --model]
    #[arg(long, num_args = 1.., value_name = "NAME")]
    pub(crate) served_model_name: Vec<String>,
    /// Refuses requests that have none of these keys
    #[arg(long, num_args = 1.., value_name = "KEY")]
    pub(crate) api_key: Vec<String>,
    /// A tokenizer.json, its folder, or an id in the Hugging Face cache [default: the model's]
    #[arg(long, value_name = "SOURCE")]
    pub(crate) tokenizer: Option<String>,
    /// Simulated seconds for each real one
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR")]
    pub(crate) time_scale: f64,
    /// Where outputs end without ignore_eos, such as 100..400 [default: at max_tokens, or else 256]
    #[arg(long, value_name = "TOKENS")]
    pub(crate) output_len: Option<Lengths>,
    /// The size that every image is taken to have [default: 1024x1024]
    #[arg(long, value_name = "WxH")]
    pub(crate) image_size: Option<ImageSize>,
    /// The tokens of each, in place of what the model makes of that size
    #[arg(long, value_name = "TOKENS")]
    pub(crate) image_tokens: Option<u32>,
    /// The adapters that clients may ask for, as NAME or NAME=PATH
    #[arg(long, num_args = 1.., value_name = "NAME")]
    pub(crate) lora_modules: Vec<String>,
    /// Publishes KV-cache events over ZMQ, given '{"enable_kv_cache_events": true}'
    #[arg(long, value_name = "JSON")]
    pub(crate) kv_events_config: Option<String>,
    /// At the stop, writes the requests without their text, for --workload
    #[arg(long, value_name = "FILE.jsonl")]
    pub(crate) record: Option<PathBuf>,
    /// How long requests under way may go on after a signal
    #[arg(long, default_value_t = 0.0, value_name = "SECONDS")]
    pub(crate) shutdown_timeout: f64,
    /// The largest body of a request
    #[arg(long, default_value_t = 16, value_name = "MB")]
    pub(crate) max_body_mb: u32,
    /// The most connections at once, over all ports
    #[arg(long, default_value_t = 4096, value_name = "N")]
    pub(crate) max_connections: u32,
    /// Picks the random draws [default: 0]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u32>,
    #[command(flatten)]
    pub(crate) deployment: DeploymentOptions,
}

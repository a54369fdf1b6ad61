//! The flags of `probe`.

use std::path::PathBuf;

use clap::Args;
use servesim_base::{Error, Result};
use servesim_sim::DeploymentOptions;

const KEY_VARIABLE: &str = "SERVESIM_API_KEY";

/// What the user wrote. Not `Debug`, since it holds a key.
#[derive(Clone, Args)]
#[command(next_help_heading = "Probe")]
pub struct ProbeOptions {
    /// An OpenAI-compatible server, such as http://localhost:8000
    #[arg(help_heading = None)]
    pub(super) url: String,
    /// Write the runs here, for calibrate and validate
    #[arg(long, value_name = "TABLE.csv")]
    pub(super) out: Option<PathBuf>,
    /// Calibrate on them too, and write the profile here; needs --gpu
    #[arg(long, value_name = "PROFILE.json", requires = "out")]
    pub(super) profile_out: Option<PathBuf>,
    /// The most requests in flight
    #[arg(long, default_value_t = 256, value_name = "N")]
    pub(super) max_concurrency: u32,
    /// The longest that the server is kept busy
    #[arg(long, default_value_t = 90.0, value_name = "SECONDS")]
    pub(super) max_seconds: f64,
    /// Which of the server's models to ask for [default: its first]
    #[arg(long, value_name = "NAME")]
    pub(super) served_model_name: Option<String>,
    /// The server's key, which is never stored [default: $SERVESIM_API_KEY]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// Say what would be sent, and send no prompt
    #[arg(long)]
    pub(super) dry_run: bool,
    /// They supply what the server does not tell, and win over what it does.
    #[command(flatten)]
    pub(super) deployment: DeploymentOptions,
}

impl ProbeOptions {
    pub(super) fn api_key(&self) -> Result<Option<String>> {
        let key = self.api_key.clone().or_else(|| std::env::var(KEY_VARIABLE).ok());
        match key.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()) {
            Some(key) if !key.bytes().all(|it| it.is_ascii_graphic()) => {
                let error = Error::new("the key has characters that no key has");
                Err(error.fix(format!("check --api-key and {KEY_VARIABLE}")))
            }
            key => Ok(key),
        }
    }
}

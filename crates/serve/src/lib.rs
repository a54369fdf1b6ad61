//! An OpenAI-compatible server whose tokens come when a simulated deployment's would.
//!
//! The calling thread runs the `driver`, which moves clusters along with the wall clock. tokio's
//! threads run `http`, which turns each request into a `job` for it and streams what comes back.

mod clock;
mod driver;
mod frontend;
mod http;
mod job;
mod kv_events;
mod lag;
mod metrics;
mod options;
mod prefixes;
mod recorder;
mod settings;
mod tokenizer;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde::Serialize;
use servesim_base::{Error, Result, Warning};

use self::clock::Clock;
use self::driver::Driver;
use self::http::Http;
use self::kv_events::Publishers;
use self::lag::Lag;
pub use self::options::ServeOptions;
use self::settings::Settings;

/// How long the last messages may take to leave, once the driver has stopped.
const LAST_WRITES: Duration = Duration::from_secs(1);

/// What a server did, from its start to its stop.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Served {
    /// Where it listened.
    pub urls: Vec<String>,
    /// Requests that got their last token.
    pub completed: u64,
    /// Those whose client hung up, or that were under way at the stop.
    pub aborted: u64,
    /// The tokens that all of them got.
    pub output_tokens: u64,
    /// The share of messages that left over 5 ms after their simulated time.
    pub late_share: f64,
    /// What was doubtful. The log has had them already.
    pub warnings: Vec<Warning>,
}

/// Takes a label and a line.
pub type Log<'a> = &'a dyn Fn(&str, &str);

/// Serves until it `should_stop`.
pub fn serve(
    options: &ServeOptions,
    should_stop: &dyn Fn() -> bool,
    log: Log<'_>,
) -> Result<Served> {
    let settings = Arc::new(Settings::new(options)?);
    settings.warnings.iter().for_each(|warning| log("warning", &warning.message));
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::new(format!("cannot start threads: {error}")))?;
    let _context = runtime.enter();

    let (lag, (commands, inbox)) = (Lag::new(), mpsc::channel());
    let mut http = Http::bind(&settings)?;
    let publishers = runtime.block_on(Publishers::open(&settings, &http.ports()))?;
    let clock = Clock::start(settings.time_scale);
    let mut driver = Driver::new(&settings, clock, publishers, &lag)?;
    http.start(&settings, clock, &commands, &lag);
    log("note", &settings.describe());
    http.urls.iter().for_each(|url| log("listening", url));

    let mut warnings = settings.warnings.clone();
    let mut run_until = |is_over: &dyn Fn(&Driver<'_>) -> bool| -> Result<()> {
        while !is_over(&driver) {
            driver.turn(&inbox)?;
            if let Some(warning) = lag.warning() {
                log("warning", &warning.message);
                warnings.truncate(settings.warnings.len());
                warnings.push(warning);
            }
        }
        Ok(())
    };
    let ran = run_until(&|_| should_stop()).and_then(|()| {
        http.stop_accepting();
        let deadline = Instant::now() + settings.shutdown_timeout;
        run_until(&|driver| driver.is_idle() || Instant::now() >= deadline)
    });
    // What was recorded is kept even after an error.
    let served = driver.finish();
    drop(inbox);
    let urls = runtime.block_on(http.close(LAST_WRITES));
    ran.and(served).map(|it| Served { urls, late_share: lag.late_share(), warnings, ..it })
}

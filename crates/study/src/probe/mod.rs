//! Measuring a live server with a few short loads, for a benchmark table and a profile.

mod client;
mod discovery;
mod load;
mod options;
mod run;
mod summary;
mod table;

use std::time::{Duration, Instant};

use serde::Serialize;
use servesim_base::limits::within;
use servesim_base::{Error, Result, Warning, WarningKind};
use servesim_files::{AtomicFile, check_outputs, write_json};
use servesim_sim::{Deployment, FORMAT_VERSION, Options, distinct};

use self::client::{Client, Failure};
use self::discovery::Discovered;
use self::load::Load;
pub use self::options::ProbeOptions;
use self::run::Prober;
pub use self::summary::ProbedRun;
use crate::{Calibration, calibrate};

/// What a probe measured.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Probe {
    /// The version of this format.
    pub format_version: u32,
    /// The name that the model is served under.
    pub served_model_name: String,
    /// The flags of the deployment: those given, and what the server told.
    pub simulate_args: Vec<String>,
    /// The size of a rank's KV cache, if the server told.
    pub kv_cache_tokens: Option<u64>,
    /// The loads that ran to their end.
    pub runs: Vec<ProbedRun>,
    /// The fit, if a profile was asked for.
    pub calibration: Option<Calibration>,
    /// What was left out, or not as asked.
    pub warnings: Vec<Warning>,
}

/// Measures the server until it is done or it `should_stop`. The table is written after each run.
pub fn probe(
    options: &ProbeOptions,
    should_stop: &dyn Fn() -> bool,
    log: &dyn Fn(&str, &str),
) -> Result<Probe> {
    within("--max-concurrency", Some(options.max_concurrency), 1..=1024)?;
    within("--max-seconds", Some(options.max_seconds), 1.0..=86_400.0)?;
    let flags = Options::from(options.deployment.clone());
    let outputs =
        Vec::from_iter([&options.out, &options.profile_out].into_iter().flatten().cloned());
    check_outputs(&outputs, &flags.files_read())?;
    outputs.iter().try_for_each(|path| AtomicFile::create(path).map(drop))?;

    let end = Instant::now() + Duration::from_secs_f64(options.max_seconds);
    let client = Client::new(&options.url, options.api_key()?, options.max_concurrency, end)?;
    let mut warnings = Vec::new();
    let server = Discovered::ask(&client, options, &mut warnings)?;
    if options.profile_out.is_some() {
        server.check_is_known()?;
        Deployment::new(&server.options.deployment, 0)?;
    }
    let loads = Load::all(options.max_concurrency, &server);
    log(
        "note",
        &format!(
            "sending `{}` two requests to warm up, then these loads of random words, for at most {} s \
         in all. A slow server gets shorter ones",
            server.name, options.max_seconds
        ),
    );
    loads.iter().for_each(|load| log("load", &load.to_string()));

    let mut probe = Probe {
        format_version: FORMAT_VERSION,
        served_model_name: server.name.clone(),
        simulate_args: server.options.to_flags(),
        kv_cache_tokens: server.kv_cache_tokens,
        runs: Vec::new(),
        calibration: None,
        warnings,
    };
    if options.out.is_none() {
        log("note", "no table is written without --out");
    }
    if options.dry_run {
        return Ok(probe);
    }
    let longest = loads.iter().map(|it| it.lengths()[0].max()).max().unwrap_or(1);
    let prober = Prober::warmed_up(client, &server.name, longest, should_stop, log)
        .map_err(Failure::into_error)?;
    for (done, load) in loads.iter().enumerate() {
        let share = end.saturating_duration_since(Instant::now()) / (loads.len() - done) as u32;
        match measure(&prober, load.within(share, prober.pace), share, log) {
            Ok((run, doubts)) => {
                log("measured", &run.to_string());
                probe.runs.push(run);
                probe.warnings.extend(doubts);
                options.out.iter().try_for_each(|path| table::write(path, &server, &probe.runs))?;
            }
            Err(failure) if probe.runs.is_empty() => return Err(failure.into_error()),
            Err(failure) => {
                let message = format!(
                    "only {done} of {} loads ran: {}",
                    loads.len(),
                    failure.into_error().in_one_line()
                );
                probe.warnings.push(Warning::new(WarningKind::OutputCut, message));
                break;
            }
        }
    }
    if let (Some(table), Some(path), false) = (&options.out, &options.profile_out, should_stop()) {
        let calibration = calibrate(std::slice::from_ref(table), &flags).map_err(|error| {
            Error::new(format!("the table is written, but no profile: {error}"))
        })?;
        write_json(path, &calibration.profile)?;
        probe.warnings.extend(calibration.warnings.iter().cloned());
        probe.calibration = Some(calibration);
    }
    Ok(Probe { warnings: distinct(probe.warnings), ..probe })
}

/// Runs one load. It backs off if the server is in trouble, and shortens prompts that it refuses.
fn measure(
    prober: &Prober<'_>,
    mut load: Load,
    share: Duration,
    log: &dyn Fn(&str, &str),
) -> Result<(ProbedRun, Vec<Warning>), Failure> {
    loop {
        let mut clients = load.clients * 2;
        let result = prober.retrying(|| {
            clients = clients.div_ceil(2);
            prober.run(load.with_clients(clients), share)
        });
        match (result, load.with_shorter_prompts()) {
            (Err(Failure::Unsupported(error)), Some(shorter)) => {
                log("warning", &format!("{}; trying {shorter}", error.brief()));
                load = shorter;
            }
            (result, _) => return result,
        }
    }
}

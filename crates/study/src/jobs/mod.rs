//! Simulations as plain values, and what runs them.
//!
//! A [`Job`] says all there is to say about one run, so any machine that has its input files gives
//! the same [`RunResult`]. An [`Executor`] runs batches of them.

mod fingerprint;
mod journal;
mod metric;
mod result;
mod runner;
mod target;
mod watch;

use std::path::{Path, PathBuf};

use rayon::iter::{ParallelBridge, ParallelIterator};
use serde::{Deserialize, Serialize};
use servesim_base::{Error, Interrupt, Result, memory};
use servesim_sim::{Depth, LoadCache, Options, Scenario, Stability, Summary};

pub use self::fingerprint::identify_build;
pub use self::metric::{Metric, Statistic};
pub use self::result::{FailureReason, RunResult};
pub(crate) use self::runner::Runner;
pub use self::target::Target;
use self::watch::Watch;

/// A run is made at most this many times longer at once, and no longer than this many requests.
const MOST_EXTENSION: f64 = 16.0;
const MOST_REQUESTS: f64 = 1e6;
/// A run still fills up if its last quarter is served this many times slower than its second.
const STILL_FILLING: f64 = 1.1;

/// One simulation, and what to measure in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// What to simulate.
    pub options: Options,
    /// What the run is judged by, if anything.
    criteria: Option<Criteria>,
}

/// What a judged run has to show.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Criteria {
    pub targets: Vec<Target>,
    /// The run stops as soon as one of these is certain to be missed. Without any, it goes on.
    pub stop_at: Option<Vec<Target>>,
    /// No deployment is blamed for turning away a request longer than this.
    pub longest_request: u32,
    /// A steady load is made longer until it lasts this many times as long as a request,
    pub least_lifetimes: f64,
    /// and, with this, until its requests have stopped slowing down.
    pub must_settle: bool,
    /// Whether its requests must spend little of their time waiting.
    pub must_not_queue: bool,
    /// What its stability has to be.
    pub stability: Required,
    /// Whether its probes end at [`Depth::Brief`].
    pub is_brief: bool,
    /// Whether unchecked pools run at the slow end of their interval.
    pub is_cautious: bool,
}

/// What is asked of a run's stability, from the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Required {
    /// A batch only has to end.
    Nothing,
    /// Another run of the same deployment shows that it is steady.
    NotOverloaded,
    Steady,
}

/// What a job found, or why it could not run.
pub type JobResult = Result<RunResult, String>;

impl Job {
    pub(crate) fn new(options: Options, criteria: Option<Criteria>) -> Self {
        Self { options, criteria }
    }

    /// The same, but a load that only a far longer probe could settle is not steady.
    pub(crate) fn brief(mut self) -> Self {
        self.criteria.iter_mut().for_each(|it| it.is_brief = true);
        self
    }

    /// The files and folders that it reads, which have to travel with it.
    pub fn input_files(&self) -> Vec<PathBuf> {
        self.options.with_commanded_models().input_files()
    }

    /// The same job on another machine, where `copy` says what became of each of those paths.
    #[must_use]
    pub fn with_files(&self, copy: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let options = self.options.with_commanded_models().with_paths(|_, path| copy(path));
        Self { options, ..self.clone() }
    }

    /// Runs it on this thread. Jobs that share `loads` read each trace once.
    pub fn run(&self, loads: &LoadCache) -> JobResult {
        let result = match &self.criteria {
            Some(criteria) => self.run_until_settled(criteria, loads),
            None => loads.scenario(&self.options).and_then(|it| Ok(RunResult::of(&it.run()?))),
        };
        result.map_err(|error| error.to_string())
    }

    /// A run of a steady load shows little until the deployment has filled up, so it is made longer.
    fn run_until_settled(&self, criteria: &Criteria, loads: &LoadCache) -> Result<RunResult> {
        let mut options = self.options.clone();
        loop {
            let scenario = loads.scenario(&options)?;
            let scenario = if criteria.is_cautious { scenario.cautious() } else { scenario };
            let mut watch = Watch::new(&scenario, criteria);
            let run = scenario.simulation().observer(&mut watch).run_unsettled();
            if let Some(result) = watch.stopped() {
                return Ok(result);
            }
            let mut summary = run?;
            let result = watch.read(&summary, Required::Nothing);
            let limits = criteria.stop_at.as_ref().unwrap_or(&criteria.targets);
            let has_a_chance = result.meets(limits);
            if !has_a_chance && criteria.stop_at.is_some() {
                return Ok(result.or_failed(Some(FailureReason::StoppedEarly)));
            }
            let is_filling =
                has_a_chance && criteria.must_settle && watch.slowdown() > STILL_FILLING;
            let wanted = extension(&scenario, &summary, criteria, is_filling);
            let times = wanted.min(MOST_REQUESTS / scenario.requests() as f64) as u32;
            if let Some(count) = options.load.num_prompts.filter(|_| has_a_chance && times > 1) {
                options.load.num_prompts = Some(count * times);
                continue;
            }
            // A run that misses a target needs no probe to fail, unless it is to be shown.
            let needs_probe = result.is_within(&criteria.targets) || criteria.stop_at.is_none();
            let most = if needs_probe { Required::Steady } else { Required::NotOverloaded };
            let required = criteria.stability.min(most);
            if required == Required::Steady {
                let depth = match (criteria.is_brief, &criteria.stop_at) {
                    (true, _) => Depth::Brief,
                    (false, Some(_)) => Depth::SteadyOrNot,
                    (false, None) => Depth::Whole,
                };
                scenario.settle(&mut summary, depth)?;
            }
            let result = watch.read(&summary, required);
            return Ok(result.or_failed(is_filling.then_some(FailureReason::Unstable)));
        }
    }
}

/// How many times longer a run should be.
fn extension(scenario: &Scenario, run: &Summary, criteria: &Criteria, is_filling: bool) -> f64 {
    let (load, traits) = (&scenario.options().load, scenario.load_traits());
    let is_endless = traits.is_paced && load.workload.is_none() && load.rate_schedule.is_none();
    if !is_endless || run.stability == Stability::Overloaded {
        return 1.0;
    }
    let shortfall = criteria.least_lifetimes * run.lifetime_s() / traits.period.secs();
    let least = if is_filling { 3.0 } else { 1.0 };
    // A longer run has longer lifetimes.
    let wanted = if shortfall > 1.0 { 1.2 * shortfall } else { 1.0 };
    wanted.max(least).ceil().min(MOST_EXTENSION)
}

/// Runs batches of jobs, here or elsewhere.
pub trait Executor: Sync {
    /// Runs every job, and passes each one's index and result to `done` as soon as it has them,
    /// in any order and from any thread. An error ends the study.
    fn run(&self, jobs: &[Job], done: &(dyn Fn(usize, JobResult) + Sync)) -> Result<()>;

    /// Hears how the study stands, in a few words.
    fn progress(&self, _status: &str) {}
}

/// Runs jobs on this machine's cores.
#[derive(Debug)]
pub struct Threads {
    pool: rayon::ThreadPool,
    loads: LoadCache,
}

impl Threads {
    /// With this many threads, or one per core, as far as memory allows. It keeps the traces that
    /// it reads, so make a new one when a file has changed.
    pub fn new(count: Option<usize>) -> Result<Self> {
        let interrupt = Interrupt::current();
        let pool = rayon::ThreadPoolBuilder::new().num_threads(memory::threads(count));
        let pool = pool.start_handler(move |_| interrupt.heed()).build();
        let pool = pool.map_err(|error| Error::new(error).at("--threads").fix("ask for fewer"))?;
        Ok(Self { pool, loads: LoadCache::default() })
    }
}

impl Executor for Threads {
    fn run(&self, jobs: &[Job], done: &(dyn Fn(usize, JobResult) + Sync)) -> Result<()> {
        let run = |(index, job): (usize, &Job)| done(index, job.run(&self.loads));
        // One at a time, as jobs differ too much in length to be dealt out in advance.
        let jobs = jobs.iter().enumerate().take_while(|_| Interrupt::check().is_ok());
        self.pool.install(|| jobs.par_bridge().for_each(run));
        Ok(())
    }
}

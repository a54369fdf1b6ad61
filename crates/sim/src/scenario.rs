//! A deployment and a load, checked and ready to run.

use std::path::Path;
use std::sync::Arc;

use servesim_base::{Interrupt, Result};
use servesim_engine::Request;
use servesim_files::Dialect;
use servesim_workload::Trace;

use crate::fleet::{Fleet, PoolPlan};
use crate::load::Load;
use crate::{Deployment, LoadOptions, LoadTraits, Options, Profile, Target, budget};

/// A deployment and a load, checked and ready to run any number of times.
#[derive(Debug, Clone)]
pub struct Scenario {
    pub(crate) options: Options,
    pub(crate) fleet: Fleet,
    pub(crate) load: Load,
}

/// Inputs that are in memory, and so cannot be named by options. What the options name comes first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Given {
    /// In place of `--profile`.
    pub profile: Option<Arc<Profile>>,
    /// In place of `--workload`: at least one, with ids from 0 in arrival order.
    pub requests: Option<Arc<[Request]>>,
}

impl Given {
    /// The scenario of `options` with these inputs.
    pub fn scenario(&self, options: &Options) -> Result<Scenario> {
        let trace = || self.requests.as_ref().map(|it| Trace::of(it.to_vec()));
        Scenario::with(options, self.profile.as_deref(), &|load, dialect| {
            Load::new(load, dialect, trace())
        })
    }
}

impl Scenario {
    /// Checks `options`, loads what they name and fills in the defaults.
    pub fn new(options: &Options) -> Result<Self> {
        Given::default().scenario(options)
    }

    pub(crate) fn with(
        options: &Options,
        profile: Option<&Profile>,
        load: &dyn Fn(&LoadOptions, &Dialect) -> Result<Load>,
    ) -> Result<Self> {
        let mut options = options.clone();
        let seed = *options.load.seed.get_or_insert(0);
        let mut ignored = Vec::new();
        options.deployment = options.deployment.with_serve_args_applied(&mut ignored)?;
        let fleet = || Fleet::resolve(&options.deployment, seed.into(), profile);
        let load = |it: &LoadOptions| load(it, &options.deployment.tables.dialect());
        // Few traces are read otherwise for the server that gets them, so this seldom goes to waste.
        let (mut fleet, early) = match options.load.workload.as_ref().is_some_and(is_small_file) {
            true => both(fleet, || Ok(Some(load(&options.load))))?,
            false => (fleet()?, None),
        };
        let entry = &fleet.pools[0].deployment;
        let example = options.load.clone().or_example(&entry.scheduler)?;
        let suited = example.suited_to(entry.model(), entry.scheduler.pooling)?;
        let load = early.filter(|_| suited == options.load).unwrap_or_else(|| load(&suited))?;
        options.load = example;
        ignored.extend(load.check_served(&options.load, &fleet)?);
        if fleet.pools[0].deployment.scheduler.encoder.is_some() && load.has_images() {
            fleet.pools[0].deployment.features.push("images");
        }
        fleet.warnings.splice(..0, ignored);
        fleet.fill_in(&mut options.deployment);
        budget::check_size(&fleet, &load, &options.load)?;
        let Deployment { engine, scheduler, .. } = &fleet.pools[0].deployment;
        let budget = scheduler.max_num_batched_tokens;
        // Finding the longest prompt can mean drawing them all, so it comes last.
        let has_long = || load.longest_prompt().min(scheduler.max_model_len - 1) > budget;
        let warning = engine.get().long_prompt_warning(budget);
        fleet.warnings.extend(warning.filter(|_| !scheduler.chunked_prefill && has_long()));
        Ok(Self { options, fleet, load })
    }

    /// The options with the engine's defaults written out. They give the same results.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// How many requests the client sends.
    pub fn requests(&self) -> u64 {
        self.load.count()
    }

    /// What its load is like.
    #[doc(hidden)]
    pub fn load_traits(&self) -> LoadTraits {
        self.load.traits()
    }

    /// The replicas that produce the outputs.
    #[doc(hidden)]
    pub fn decoding(&self) -> &Deployment {
        self.fleet.decoding()
    }

    /// What a measurement of each pool is valid for.
    #[doc(hidden)]
    pub fn targets(&self) -> Result<Vec<Target>> {
        self.fleet.pools.iter().map(|pool| pool.deployment.target()).collect()
    }

    /// The same with the steps of each unchecked pool at the slow end of their interval.
    #[doc(hidden)]
    #[must_use]
    pub fn cautious(mut self) -> Self {
        let is_disaggregated = self.fleet.pools.len() > 1;
        for PoolPlan { deployment, .. } in &mut self.fleet.pools {
            let factor = deployment.caution(is_disaggregated);
            deployment.cost.slow_down(factor);
        }
        self
    }
}

/// Whether reading it is over so soon that it need not wait to hear of a fault in the flags.
fn is_small_file(path: impl AsRef<Path>) -> bool {
    path.as_ref().metadata().is_ok_and(|file| file.is_file() && file.len() < 16 << 20)
}

/// Runs `first` on another thread and `second` on this one. The error of `first` comes first.
fn both<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    let interrupt = Interrupt::current();
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            interrupt.heed();
            first()
        });
        let second = second();
        Ok((thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, second?))
    })
}

//! A checked fleet: one pool of replicas, or a prefill pool and a decode pool.

mod energy;
mod facts;
mod offload;
mod pool;
mod split;
mod summary;
mod tiers;
mod transfer;

use servesim_base::{Error, Ledger, Nanos, Result, Warning};
use servesim_engine::{Cluster, ClusterConfig, Detail, StepCost, Transfer};

pub use self::energy::Energy;
pub use self::facts::ServerFacts;
pub use self::pool::PoolPlan;
pub use self::summary::{Bottleneck, FleetSummary, Occupancy, PoolSummary, TtftSplit};
pub use self::tiers::{TierName, TierSummary};
use crate::{Deployment, DeploymentOptions, Options, PoolOptions, Profile, Role, distinct};

/// The servers of a deployment, checked, and with no load.
#[derive(Debug, Clone)]
pub struct Fleet {
    /// In the order in which a request meets them.
    pub(crate) pools: Vec<PoolPlan>,
    /// Between the two, if there are two.
    pub(crate) transfer: Transfer,
    pub(crate) warnings: Vec<Warning>,
}

impl Fleet {
    /// Checks the deployment in `options`. Of their load, it takes only the seed.
    pub fn new(options: &Options) -> Result<Self> {
        let mut ignored = Vec::new();
        let deployment = options.deployment.with_serve_args_applied(&mut ignored)?;
        let mut fleet = Self::resolve(&deployment, options.load.seed.unwrap_or(0).into(), None)?;
        fleet.warnings.splice(..0, ignored);
        Ok(fleet)
    }

    /// What is doubtful about it.
    pub fn warnings(&self) -> Vec<Warning> {
        self.distinct_warnings(|it| it.doubts().to_vec())
    }

    /// These servers, idle at time zero, for you to drive. They refuse a request whose prompt and
    /// `max_tokens` pass `max_model_len`.
    pub fn cluster(&self, detail: Detail) -> Cluster<'static> {
        let costs = self.pools.iter().map(|it| Box::new(it.deployment.cost.clone()) as _);
        Cluster::new(ClusterConfig { detail, ..self.config(costs) }, Nanos::ZERO)
    }

    /// As a cluster runs it, with a step cost for each pool.
    pub(crate) fn config<'a>(
        &self,
        costs: impl Iterator<Item = Box<dyn StepCost + 'a>>,
    ) -> ClusterConfig<'a> {
        let mut pools = self.pools.iter().zip(costs).map(|(pool, cost)| pool.config(cost));
        let entry = pools.next().expect("a fleet has a pool");
        let decode = pools.next().map(|pool| (pool, self.transfer));
        ClusterConfig { entry, decode, timeout: None, truncate: false, detail: Detail::Ends }
    }

    pub(crate) fn resolve(
        options: &DeploymentOptions,
        seed: u64,
        profile: Option<&Profile>,
    ) -> Result<Self> {
        let mut warnings = Vec::new();
        if options.pools == PoolOptions::default() {
            let pools =
                vec![PoolPlan::new(Role::Aggregated, options, seed, profile, &mut warnings)?];
            return Ok(Self { pools, transfer: Transfer::default(), warnings });
        }
        let mut plan = |role| {
            let options = split::options_of(role, options)?;
            PoolPlan::new(role, &options, seed, profile, &mut warnings)
                .map_err(|error| error.at(format_args!("the {role} pool")))
        };
        let (prefill, decode) = (plan(Role::Prefill)?, plan(Role::Decode)?);
        if prefill.deployment.scheduler.pooling || decode.deployment.scheduler.pooling {
            return Err(Error::new("a pooling server decodes nothing")
                .fix("leave out the --prefill- and --decode- flags"));
        }
        warnings.extend(transfer::mismatch(&prefill.deployment, &decode.deployment));
        let bandwidth = options.pools.kv_transfer_bandwidth;
        let transfer = transfer::between(&prefill.deployment, &decode.deployment, bandwidth)?;
        Ok(Self { pools: vec![prefill, decode], transfer, warnings })
    }

    /// The replicas that produce the outputs.
    pub(crate) fn decoding(&self) -> &Deployment {
        &self.pools.last().expect("a fleet has a pool").deployment
    }

    /// Whether it answers with embeddings or scores.
    pub fn is_pooling(&self) -> bool {
        self.decoding().scheduler.pooling
    }

    /// The longest prompt plus output that it takes. A prefill pool holds only the prompt.
    pub(crate) fn max_model_len(&self) -> u32 {
        self.pools.last().map_or(0, |it| it.deployment.scheduler.max_model_len)
    }

    pub(crate) fn is_autoscaled(&self) -> bool {
        self.pools.iter().any(|pool| pool.autoscaler.is_some())
    }

    /// How long its autoscalers take to answer a change in load: a few rounds of starting replicas.
    pub(crate) fn scaling_time(&self) -> Nanos {
        let autoscalers = self.pools.iter().filter_map(|pool| pool.autoscaler);
        autoscalers.map(|it| (it.interval + it.start_up) * 3).max().unwrap_or_default()
    }

    /// When an autoscaler has taken as many decisions as it may.
    pub(crate) fn last_decision(&self) -> Nanos {
        self.pools.iter().map(PoolPlan::last_decision).fold(Nanos::NEVER, Nanos::min)
    }

    /// The same fleet, turning no request away for a full queue.
    pub(crate) fn without_queue_caps(&self) -> Self {
        let mut fleet = self.clone();
        fleet.pools.iter_mut().for_each(|pool| pool.max_queued = None);
        fleet
    }

    /// The doubts about a result whose step times are in `ledger`, each once.
    pub(crate) fn warnings_after(&self, ledger: &Ledger) -> Vec<Warning> {
        self.distinct_warnings(|it| it.warnings(ledger))
    }

    fn distinct_warnings(&self, of: impl Fn(&Deployment) -> Vec<Warning>) -> Vec<Warning> {
        let of_pools = self.pools.iter().flat_map(|pool| of(&pool.deployment));
        distinct(of_pools.chain(self.warnings.iter().cloned()))
    }

    /// Writes the defaults that all pools share into `options`.
    pub(crate) fn fill_in(&self, options: &mut DeploymentOptions) {
        match &self.pools[..] {
            [only] => only.deployment.fill_in(options),
            [a, b] if a.deployment.engine == b.deployment.engine => {
                options.engine = Some(a.deployment.engine);
                options.engine_version.get_or_insert_with(|| a.deployment.version.to_string());
            }
            _ => {}
        }
    }
}

//! A checked fleet: one pool of replicas, or a prefill pool and a decode pool.

mod offload;
mod pool;
mod split;
mod summary;
mod tiers;
mod transfer;

use servesim_base::{Ledger, Nanos, Result, Warning};
use servesim_engine::Transfer;

pub use self::pool::{PoolPlan, Role, seconds};
pub use self::summary::{Bottleneck, FleetSummary, Occupancy, PoolSummary, TtftSplit};
pub use self::tiers::{TierName, TierSummary};
use crate::{Deployment, DeploymentOptions, PoolOptions, Profile};

#[derive(Debug, Clone)]
pub struct Fleet {
    /// In the order in which a request meets them.
    pub pools: Vec<PoolPlan>,
    /// Between the two, if there are two.
    pub transfer: Transfer,
    pub warnings: Vec<Warning>,
}

impl Fleet {
    pub fn new(options: &DeploymentOptions, seed: u64, profile: Option<&Profile>) -> Result<Self> {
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
        warnings.extend(transfer::mismatch(&prefill.deployment, &decode.deployment));
        let bandwidth = options.pools.kv_transfer_bandwidth;
        let transfer = transfer::between(&prefill.deployment, &decode.deployment, bandwidth)?;
        Ok(Self { pools: vec![prefill, decode], transfer, warnings })
    }

    /// The replicas that produce the outputs.
    pub fn decoding(&self) -> &Deployment {
        &self.pools.last().expect("a fleet has a pool").deployment
    }

    /// The longest prompt plus output that every pool takes.
    pub fn max_model_len(&self) -> u32 {
        self.pools.iter().map(|it| it.deployment.scheduler.max_model_len).min().unwrap_or(0)
    }

    pub fn is_autoscaled(&self) -> bool {
        self.pools.iter().any(|pool| pool.autoscaler.is_some())
    }

    /// How long its autoscalers take to answer a change in load: a few rounds of starting replicas.
    pub fn scaling_time(&self) -> Nanos {
        let autoscalers = self.pools.iter().filter_map(|pool| pool.autoscaler);
        autoscalers.map(|it| (it.interval + it.start_up) * 3).max().unwrap_or_default()
    }

    /// The same fleet, turning no request away for a full queue.
    pub fn without_queue_caps(&self) -> Self {
        let mut fleet = self.clone();
        fleet.pools.iter_mut().for_each(|pool| pool.max_queued = None);
        fleet
    }

    /// The doubts about a result whose step times are in `ledger`, each once.
    pub fn warnings(&self, ledger: &Ledger) -> Vec<Warning> {
        let of_pools = self.pools.iter().flat_map(|pool| pool.deployment.warnings(ledger));
        let mut distinct = Vec::new();
        for warning in of_pools.chain(self.warnings.iter().cloned()) {
            if !distinct.contains(&warning) {
                distinct.push(warning);
            }
        }
        distinct
    }

    /// Writes the defaults that all pools share into `options`.
    pub fn fill_in(&self, options: &mut DeploymentOptions) {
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

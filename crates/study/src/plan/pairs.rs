//! Disaggregated deployments, put together from the pools that did best alone.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use servesim_base::Result;
use servesim_sim::Role;

use super::Goal;
use super::deployment::{Deployment, Pool};
use super::replica::ReplicaConfig;
use super::screen::Open;
use super::space::product;
use super::spec::SearchSpec;
use super::traffic::{LEVELS_PER_DOUBLING, Traffic};
use crate::jobs::Runner;

/// The pools kept of each role, type of GPU and variant.
const KEPT: usize = 3;
/// Only the best is kept of those that cost this many times as much as one on other GPUs.
const FAR_DEARER: f64 = 1.5;
/// The ways to divide the GPUs between two pools that are tried.
const SPLITS: usize = 2;

/// A pool, and the level of load at which it passed its screen.
type Screened<'a> = (Pool<'a>, i32);

impl SearchSpec {
    pub(super) fn pairs<'a>(
        &self,
        configs: &'a [ReplicaConfig],
        runner: &mut Runner,
    ) -> Result<Vec<Deployment<'a>>> {
        let pools = self.best_pools(configs, runner)?;
        let (prefill, decode): (Vec<_>, Vec<_>) =
            pools.into_iter().partition(|it| it.0.config.role == Role::Prefill);
        let pairs =
            product(&prefill, &decode).filter(|(a, b)| a.0.config.shared == b.0.config.shared);
        let deployments = pairs.flat_map(|(&prefill, &decode)| match self.goal {
            Goal::Cheapest => vec![Deployment { pools: vec![prefill.0, decode.0], level: 0 }],
            Goal::Capacity => self.best_splits([prefill, decode]),
        });
        Ok(deployments.filter(|deployment| self.has_gpus_for(deployment)).collect())
    }

    /// The best few of each kind. Small configs are screened first, as they rule large ones out.
    fn best_pools<'a>(
        &self,
        configs: &'a [ReplicaConfig],
        runner: &mut Runner,
    ) -> Result<Vec<Screened<'a>>> {
        let hope = |config| self.point(config, *self.values(config).start());
        let least_gpus = |config: &'a ReplicaConfig| match self.goal {
            Goal::Cheapest => hope(config).0.gpus(self.spares),
            Goal::Capacity => Pool::smallest(config).gpus(self.spares),
        };
        let mut usable = Vec::from_iter(configs.iter().filter(|it| {
            it.role != Role::Aggregated && !it.is_too_slow && least_gpus(it) < self.max_gpus
        }));
        usable.sort_by_key(|it| least_gpus(it));
        // A wave has the next configs of every kind, so that it keeps the cores busy.
        let mut kinds: Vec<Vec<&ReplicaConfig>> = Vec::new();
        for config in usable {
            match kinds.iter_mut().find(|it| are_of_a_kind(it[0], config)) {
                Some(kind) => kind.push(config),
                None => kinds.push(vec![config]),
            }
        }
        let waves = kinds.iter().map(|it| it.chunk_by(|a, b| least_gpus(a) == least_gpus(b)));
        let (mut waves, mut pools) = (Vec::from_iter(waves), Vec::new());
        loop {
            let wave = Vec::from_iter(waves.iter_mut().filter_map(Iterator::next).flatten());
            if wave.is_empty() {
                break;
            }
            let open = Vec::from_iter(wave.iter().filter_map(|it| self.open(it, &pools)));
            let passed = open.iter().zip(self.screen(&open, runner)?);
            pools.extend(passed.filter_map(|(it, value)| Some(self.point(it.config, value?))));
        }
        pools.sort_by(|a, b| {
            self.expense(a).partial_cmp(&self.expense(b)).unwrap_or(Ordering::Equal)
        });
        let mut best = Vec::new();
        for pool in pools {
            if self.has_place(&best, &pool) {
                best.push(pool);
            }
        }
        Ok(best)
    }

    /// The values at which `config` would have a place among the `pools` so far, if there are any.
    fn open<'a>(&self, config: &'a ReplicaConfig, pools: &[Screened]) -> Option<Open<'a>> {
        let values = self.values(config);
        let has_place = |&value: &i32| self.has_place(pools, &self.point(config, value));
        let easiest = values.clone().take_while(has_place).last()?;
        let easiest = Some(easiest).filter(|it| it < values.end());
        // Bursts and targets keep all pools about equally far below what their steps allow.
        let usage = |(pool, level): Screened| self.usage(pool, level);
        let is_telling = |it: &&Screened| it.0.config.role == config.role && it.0.replicas > 2;
        let most = pools.iter().filter(is_telling).filter_map(|&it| usage(it)).reduce(f64::max);
        let is_likely = |&value: &i32| usage(self.point(config, value)) <= most;
        let likely = most.and_then(|_| values.clone().find(is_likely));
        let guess = likely.into_iter().chain(easiest).min();
        Some(Open { config, hardest: *values.start(), guess, easiest })
    }

    /// Whether too few families among `others` are of this pool's kind and at least as good.
    fn has_place(&self, others: &[Screened], pool: &Screened) -> bool {
        let rivals = others.iter().filter(|other| {
            self.expense(other) <= self.expense(pool)
                && are_of_a_kind(other.0.config, pool.0.config)
        });
        let is_far_cheaper = |other: &Screened| {
            let (ours, theirs) = (pool.0.config, other.0.config);
            (theirs.role == ours.role && theirs.gpu_name != ours.gpu_name)
                && theirs.shared == ours.shared
                && 2 * other.0.gpus(self.spares) <= self.max_gpus
                && FAR_DEARER * self.expense(other).0 < self.expense(pool).0
        };
        // Under limits, the cheaper pool may fit in no pair.
        let is_free = self.gpu_limits.is_empty() && self.max_power_w.is_none();
        let is_outclassed = is_free && others.iter().any(is_far_cheaper);
        let kept = if is_outclassed { 1 } else { KEPT };
        BTreeSet::from_iter(rivals.map(|other| other.0.config.family)).len() < kept
    }

    /// The lower the better. Of two that cost the same, a pipeline comes second.
    fn expense(&self, &(pool, level): &Screened) -> (f64, bool) {
        let cost = match self.goal {
            Goal::Cheapest => pool.cost(self.spares),
            Goal::Capacity => f64::from(pool.gpus(0)) / Traffic::factor(level),
        };
        (cost, pool.config.layout.pp > 1)
    }

    /// The sizes at which the two pools carry the most, if each replica adds as much as the last.
    fn best_splits<'a>(&self, screened: [Screened<'a>; 2]) -> Vec<Deployment<'a>> {
        let [prefill, decode] = screened.map(|(pool, _)| pool.config);
        let deployment = |counts: [u32; 2]| {
            let sized = || screened.iter().zip(counts);
            let levels = sized().map(|((pool, level), count)| {
                let doublings = libm::log2(f64::from(count) / f64::from(pool.replicas));
                level + (doublings * f64::from(LEVELS_PER_DOUBLING)).ceil() as i32
            });
            let pools = sized().map(|((pool, _), replicas)| Pool { replicas, ..*pool }).collect();
            Deployment { pools, level: levels.min().unwrap_or(0) }
        };
        let fullest = prefill.counts.iter().filter_map(|&first| {
            let splits = decode.counts.iter().map(|&second| deployment([first, second]));
            splits.rev().find(|it| self.has_gpus_for(it))
        });
        let mut deployments = Vec::from_iter(fullest);
        deployments.sort_by_key(|deployment| -deployment.level);
        deployments.truncate(SPLITS);
        deployments
    }
}

fn are_of_a_kind(a: &ReplicaConfig, b: &ReplicaConfig) -> bool {
    (a.role, &a.gpu_name) == (b.role, &b.gpu_name) && a.shared == b.shared
}

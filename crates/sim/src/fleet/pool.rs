//! One checked pool: its replicas, with their router, autoscaler and price.

use std::sync::Arc;

use servesim_base::limits::{MAX_DECISIONS, within};
use servesim_base::{Error, Nanos, Result, Warning, WarningKind};
use servesim_engine::{
    Autoscaler, Fcfs, Offload, PoolConfig, Priority, ReplicaConfig, Router, ScalingMetric,
    StepCost, router,
};
use servesim_model::Gpu;

use super::offload;
use crate::deployment::most_replicas;
use crate::options::seconds;
use crate::{
    Deployment, DeploymentOptions, PolicyName, Profile, Role, RouterName, RoutingOptions,
    ScalingMetricName, ScalingOptions,
};

/// How often llm-d's scheduler reads a server's gauges: its default `refresh-metrics-interval`.
const GAUGE_SECONDS: f64 = 0.05;

#[derive(Debug, Clone)]
pub struct PoolPlan {
    pub role: Role,
    pub deployment: Deployment,
    pub router: RouterName,
    /// Per GPU and hour.
    pub price: Option<f64>,
    pub offload: Option<Offload>,
    /// Whether the router picks DP ranks too.
    pub routes_to_ranks: bool,
    pub router_delay: Nanos,
    pub cache_weight: Option<f64>,
    pub(super) max_queued: Option<u32>,
    pub(super) autoscaler: Option<Autoscaler>,
    seed: u64,
}

impl PoolPlan {
    pub fn new(
        role: Role,
        options: &DeploymentOptions,
        seed: u64,
        profile: Option<&Profile>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let (mut deployment, routing) =
            (Deployment::calibrated(role, options, seed, profile)?, &options.routing);
        let autoscaler = autoscaler(&options.scaling, &deployment)?;
        deployment.replicas = deployment.replicas.max(options.scaling.min_replicas.unwrap_or(1));
        let router = routing.router.unwrap_or(RouterName::RoundRobin);
        if role != Role::Decode {
            warnings.extend(idle_flag(routing, router, role));
        }
        let weight = within("--router-cache-weight", routing.router_cache_weight, 0.0..=1e9)?;
        let usual_delay = (router == RouterName::PrefixHistory).then_some(GAUGE_SECONDS);
        let delay = seconds("--router-delay", routing.router_delay.or(usual_delay), 0.0)?;
        Ok(Self {
            role,
            router,
            routes_to_ranks: routing.router.is_some_and(RouterName::picks_ranks),
            offload: offload::resolve(&options.offload, &deployment, warnings)?,
            price: price(&options.scaling, &deployment, warnings)?,
            router_delay: delay.unwrap_or_default(),
            cache_weight: weight,
            max_queued: within("--max-queued-requests", routing.max_queued_requests, 1..=u32::MAX)?,
            autoscaler,
            deployment,
            seed,
        })
    }

    /// When its autoscaler, if it has one, has taken as many decisions as it may.
    pub fn last_decision(&self) -> Nanos {
        let hundreds = (self.deployment.replicas * self.deployment.layout.dp).div_ceil(100);
        let decisions = MAX_DECISIONS / u64::from(hundreds);
        self.autoscaler.map_or(Nanos::NEVER, |it| it.interval * decisions)
    }

    fn router(&self) -> Box<dyn Router> {
        let has_ranks = self.routes_to_ranks && self.deployment.ranks() > 1;
        let has_choice = self.deployment.engines() > 1 || has_ranks || self.autoscaler.is_some();
        // With one replica there is nothing to watch.
        let name = if has_choice { self.router } else { RouterName::RoundRobin };
        new_router(name, self.seed, self.cache_weight)
    }

    /// The pool as a cluster runs it, with its own policy and router.
    pub fn config<'a>(&self, cost: Box<dyn StepCost + 'a>) -> PoolConfig<'a> {
        let deployment = &self.deployment;
        let replica = ReplicaConfig {
            ranks: deployment.ranks(),
            scheduler: Arc::new(deployment.scheduler.clone()),
            rules: deployment.rules,
            policy: match deployment.policy {
                PolicyName::Fcfs | PolicyName::Lpm => Arc::new(Fcfs),
                PolicyName::Priority => Arc::new(Priority),
            },
            front_end: deployment.front_end(),
            offload: self.offload,
        };
        PoolConfig {
            routes_to_ranks: self.routes_to_ranks,
            router_delay: self.router_delay,
            max_queued: self.max_queued,
            autoscaler: self.autoscaler,
            ..PoolConfig::new(deployment.engines(), replica, cost, self.router())
        }
    }
}

fn new_router(name: RouterName, seed: u64, cache_weight: Option<f64>) -> Box<dyn Router> {
    match name {
        RouterName::RoundRobin => Box::new(router::RoundRobin::default()),
        RouterName::Random => Box::new(router::Random { seed }),
        RouterName::LeastLoaded => Box::new(router::LeastLoaded),
        RouterName::PowerOfTwo => Box::new(router::PowerOfTwo { seed }),
        RouterName::Session => Box::new(router::BySession),
        RouterName::PrefixAware => Box::new(router::PrefixAware::new(cache_weight.unwrap_or(8.0))),
        RouterName::PrefixHistory => {
            Box::new(router::PrefixHistory::new(cache_weight.unwrap_or(1.0), seed))
        }
    }
}

/// A warning about a flag that the router never looks at.
fn idle_flag(options: &RoutingOptions, router: RouterName, role: Role) -> Option<Warning> {
    let is_blind = !new_router(router, 0, None).watches_replicas();
    let message = if options.router_cache_weight.is_some() && !router.follows_prefixes() {
        "--router-cache-weight has no effect without --router prefix-aware or prefix-history"
    } else if options.router_delay > Some(0.0) && is_blind && role == Role::Aggregated {
        "--router-delay has no effect on a router that does not look at the replicas"
    } else {
        return None;
    };
    Some(Warning::new(WarningKind::SkippedInput, message))
}

fn autoscaler(options: &ScalingOptions, deployment: &Deployment) -> Result<Option<Autoscaler>> {
    let Some(metric) = options.autoscale else {
        let only_prices = ScalingOptions { price: options.price.clone(), ..Default::default() };
        let error = Error::new("the autoscaler's flags have no effect without --autoscale");
        let fix = "add --autoscale queue, requests or kv-utilization";
        return if *options == only_prices { Ok(None) } else { Err(error.fix(fix)) };
    };
    let (metric, usual, most) = match metric {
        ScalingMetricName::Queue => (ScalingMetric::Queue, 4.0, 1e6),
        ScalingMetricName::Requests => (ScalingMetric::Requests, 32.0, 1e6),
        ScalingMetricName::KvUtilization => (ScalingMetric::KvUse, 0.7, 1.0),
    };
    let (replicas, engines_each) =
        (deployment.replicas, deployment.engines() / deployment.replicas);
    let limit = most_replicas(deployment.layout)?;
    let min = within("--min-replicas", options.min_replicas, 1..=limit)?.unwrap_or(1);
    let max = within("--max-replicas", options.max_replicas, min.max(replicas)..=limit)?;
    let duration = |flag, value: Option<f64>, least, usual| {
        seconds(flag, value.or(Some(usual)), least).map(Option::unwrap_or_default)
    };
    Ok(Some(Autoscaler {
        metric,
        target: within("--autoscale-target", options.autoscale_target, 0.001..=most)?
            .unwrap_or(usual),
        min_replicas: min * engines_each,
        max_replicas: max.unwrap_or(min.max(replicas).max(64)) * engines_each,
        interval: duration("--autoscale-interval", options.autoscale_interval, 0.1, 15.0)?,
        start_up: duration("--startup-delay", options.startup_delay, 0.0, 120.0)?,
        cool_down: duration("--scale-down-delay", options.scale_down_delay, 0.0, 300.0)?,
        least_step: deployment.cost.clone().least_step(deployment.ranks()),
    }))
}

fn price(
    options: &ScalingOptions,
    deployment: &Deployment,
    warnings: &mut Vec<Warning>,
) -> Result<Option<f64>> {
    let Some((prices, hardware)) = options.price.as_ref().zip(deployment.hardware.as_ref()) else {
        return Ok(None);
    };
    let mut found = None;
    for price in prices {
        if Gpu::load(&price.gpu).map_err(|error| error.at("--price"))?.name == hardware.gpu.name {
            found = Some(price.per_hour);
        }
    }
    if found.is_none() {
        let message = format!("no --price is for {}, so no cost is given", hardware.gpu.name);
        warnings.push(Warning::new(WarningKind::SkippedInput, message));
    }
    Ok(found)
}

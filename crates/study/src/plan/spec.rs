//! What a plan searches for, resolved and checked.

use std::collections::BTreeMap;

use servesim_base::limits::{MAX_PLANNED_CLIENTS, MAX_PLANNED_GPUS, MAX_SECONDS, within};
use servesim_base::{Error, Result};
use servesim_model::{Gpu, Model};
use servesim_sim::{LoadOptions, Options, Role};

use super::traffic::Traffic;
use super::{Disaggregation, Goal, PlanOptions, Space};
use crate::jobs::{Criteria, Metric, Required, Target};

const DEFAULT_ATTAINMENT: f64 = 0.9;
/// A steady state shows only if arrivals go on for several times as long as a request takes.
const LEAST_LIFETIMES: f64 = 8.0;
/// In GiB per GPU. Servers of eight data-centre GPUs usually have 2 TB, or 238 GiB for each.
const HOST_MEMORY: f64 = 200.0;

pub struct SearchSpec {
    pub space: Space,
    pub model: Model,
    /// The longest request that every deployment has to take.
    pub longest_request: u32,
    pub goal: Goal,
    pub targets: Vec<Target>,
    /// In seconds.
    pub deadline: Option<f64>,
    pub traffic: Traffic,
    /// The kinds of pool to look for.
    pub roles: Vec<Role>,
    pub max_gpus: u32,
    pub max_power_w: Option<f64>,
    /// Whether requests end with their prompts.
    pub is_pooling: bool,
    /// By the GPU's own name, as are the prices.
    pub gpu_limits: BTreeMap<String, u32>,
    pub prices: BTreeMap<String, f64>,
    /// In GiB per GPU.
    pub host_memory: f64,
    pub spares: u32,
    pub top: usize,
}

impl SearchSpec {
    pub fn new(options: &PlanOptions) -> Result<Self> {
        let space = options.space.over(&Options::default())?;
        let Options { deployment, load, .. } = &space.base;
        let model = space.model()?;
        if deployment.scaling.autoscale.is_some() {
            let error = Error::new("a plan has a fixed size").at("--autoscale");
            return Err(error.fix("plan for the peak, then try autoscaling with `servesim sweep`"));
        }
        within("--max-concurrency", load.max_concurrency, 1..=MAX_PLANNED_CLIENTS)?;
        let peak = peak(options.headroom.unwrap_or(0.0))?;
        let asked = within("--deadline", options.deadline, 0.001..=MAX_SECONDS)?;
        let mut targets = targets(&options.slo, load, asked)?;
        let due = targets.iter_mut().find(|it| it.metric() == Metric::Duration);
        let deadline = due.as_ref().map(|it| it.limit());
        // More of a batch takes as much longer.
        due.into_iter().for_each(|it| *it = it.loosened(1.0 / peak));
        let peak = if deadline.is_some() { 1.0 } else { peak };
        let longest_request = deployment.scheduler.max_model_len.unwrap_or(model.max_context);
        let is_pooling = deployment.is_pooling(Some(&model));
        if let Some(target) = targets.iter().find(|it| is_pooling && it.is_on_decoding()) {
            return Err(Error::new(format!("a pooling server has no output tokens for {target}"))
                .at("--slo")
                .fix("set a target on latency, such as p99_e2el_ms=100"));
        }
        let is_whole = is_pooling || deployment.parallel.ffn_gpus.is_some();
        let disaggregation = options.disaggregation.or(is_whole.then_some(Disaggregation::Off));
        let suited = load.suited_to(Some(&model), is_pooling)?;
        let traffic =
            Traffic::new((&space.base, &suited), peak, deadline.is_some(), longest_request)?;
        if targets.is_empty() && traffic.is_closed_loop() {
            return Err(Error::new("any deployment keeps up with clients that wait for it")
                .fix("add a target, such as --slo p99_tpot_ms=25, or use --request-rate"));
        }
        let arriving_s = traffic.traits.period.secs();
        if deadline.is_some_and(|it| traffic.traits.is_paced && it < 0.9 * arriving_s) {
            let cause = format!("the requests take {arriving_s:.0} s to arrive");
            let error = Error::new(cause).at("--deadline");
            return Err(error.fix("allow longer, or send them at once with --request-rate inf"));
        }
        let goal = goal(options.goal, &traffic, Traffic::has_pace(load))?;
        let limits = options.gpu_limit.iter().map(|it| (&it.gpu, it.count));
        let gpu_limits = by_name("--gpu-limit", limits)?;
        let prices = deployment.scaling.price.iter().flatten().map(|it| (&it.gpu, it.per_hour));
        let usual = match gpu_limits.values().copied().reduce(u32::saturating_add) {
            Some(sum) => sum.clamp(1, MAX_PLANNED_GPUS),
            None if goal == Goal::Capacity => 8,
            None => 64,
        };
        Ok(Self {
            model,
            longest_request,
            goal,
            targets,
            deadline,
            traffic,
            roles: roles(disaggregation, &space)?,
            max_power_w: within("--max-power", options.max_power, 1.0..=1e12)?,
            is_pooling,
            max_gpus: within("--max-gpus", options.max_gpus, 1..=MAX_PLANNED_GPUS)?
                .unwrap_or(usual),
            gpu_limits,
            prices: by_name("--price", prices)?,
            host_memory: within("--max-host-memory", options.max_host_memory, 0.0..=1e5)?
                .unwrap_or(HOST_MEMORY),
            spares: within("--spare-replicas", options.spare_replicas, 0..=MAX_PLANNED_GPUS)?
                .unwrap_or(0),
            top: within("--top", options.top, 1..=1000)?.unwrap_or(5) as usize,
            space,
        })
    }

    /// The requests a second that must be served on average at level 0, if the load says.
    pub fn demand(&self) -> Option<f64> {
        let traits = self.traffic.traits;
        let period_s =
            Some(traits.period.secs()).filter(|_| traits.is_paced && !self.traffic.is_batch);
        Some(self.traffic.peak * traits.requests as f64 / self.deadline.or(period_s)?)
    }

    /// What a run must show by itself.
    pub fn criteria(&self, stop_early: bool) -> Criteria {
        let is_batch = self.traffic.is_batch;
        Criteria {
            targets: self.targets.clone(),
            stop_at: stop_early.then(|| self.targets.clone()),
            longest_request: self.longest_request,
            least_lifetimes: if is_batch { 0.0 } else { LEAST_LIFETIMES },
            must_settle: false,
            // Or any number of clients would pass, as all but a batch of them only wait.
            must_not_queue: self.goal == Goal::Capacity
                && self.traffic.is_closed_loop()
                && self.targets.iter().all(Target::is_on_decoding),
            stability: if is_batch { Required::Nothing } else { Required::Steady },
            is_brief: false,
            is_cautious: true,
        }
    }

    /// Whether deployments are ranked by what the whole batch costs, and not by the hour.
    pub fn pays_by_the_batch(&self) -> bool {
        self.deadline.is_some() && !self.prices.is_empty()
    }
}

fn peak(headroom: f64) -> Result<f64> {
    if (0.0..=100.0).contains(&headroom) {
        return Ok(1.0 + headroom);
    }
    let error = Error::new(format!("{headroom:?} is out of range")).at("--headroom");
    Err(error.fix("use a share from 0, such as 0.3 for peaks 30% over the load"))
}

fn goal(asked: Option<Goal>, traffic: &Traffic, has_pace: bool) -> Result<Goal> {
    match (asked, has_pace || traffic.is_batch) {
        (Some(Goal::Capacity), _) if traffic.is_batch => {
            Err(Error::new("a batch has no rate to raise")
                .at("--goal capacity")
                .fix("plan it with --deadline alone, or give a --request-rate and no deadline"))
        }
        (Some(Goal::Cheapest), false) => {
            Err(Error::new("the cheapest deployment depends on the load")
                .fix("add --request-rate, --max-concurrency, --workload or --deadline"))
        }
        (None, true) => Ok(Goal::Cheapest),
        _ => Ok(asked.unwrap_or(Goal::Capacity)),
    }
}

/// The last target on each figure.
fn targets(slo: &[Target], load: &LoadOptions, deadline: Option<f64>) -> Result<Vec<Target>> {
    let mut targets: Vec<Target> = Vec::new();
    for target in slo {
        targets.retain(|earlier| earlier.metric != target.metric);
        targets.push(target.clone());
    }
    let usual = Target { metric: Metric::Attainment, limit: DEFAULT_ATTAINMENT };
    let has_limits =
        load.goodput.is_some() || load.class.iter().flatten().any(|it| it.goodput.is_some());
    match (targets.iter().any(|it| it.metric == usual.metric), has_limits) {
        (true, false) => {
            let error = Error::new("attainment is the share of requests within --goodput");
            return Err(error.at("--slo").fix("add limits, such as --goodput ttft:500 tpot:30"));
        }
        (false, true) if targets.is_empty() => targets.push(usual),
        _ => {}
    }
    targets.retain(|it| deadline.is_none() || it.metric() != Metric::Duration);
    targets.extend(deadline.map(|limit| Target { metric: Metric::Duration, limit }));
    Ok(targets)
}

fn roles(asked: Option<Disaggregation>, space: &Space) -> Result<Vec<Role>> {
    let whole = asked != Some(Disaggregation::On) && !space.has_pools();
    let split = asked != Some(Disaggregation::Off) && space.list("replicas").is_none();
    let roles = [(whole, Role::Aggregated), (split, Role::Prefill), (split, Role::Decode)];
    if !whole && !split {
        return Err(Error::new("the flags ask both for one pool and for two").fix(
            "use --replicas and --disaggregation off, or else the --prefill- and --decode- flags",
        ));
    }
    Ok(roles.into_iter().filter(|it| it.0).map(|it| it.1).collect())
}

fn by_name<'a, T>(
    flag: &str,
    values: impl Iterator<Item = (&'a String, T)>,
) -> Result<BTreeMap<String, T>> {
    let name = |gpu: &str| Gpu::load(gpu).map(|it| it.name).map_err(|it| it.unplaced().at(flag));
    values.map(|(gpu, value)| Ok((name(gpu)?, value))).collect()
}

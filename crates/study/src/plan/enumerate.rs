//! Every replica config that the spec allows, that fits in memory and that an engine can start.

use std::collections::BTreeSet;
use std::rc::Rc;

use servesim_base::limits::within;
use servesim_base::{Error, Result};
use servesim_model::{Gpu, Layout};
use servesim_sim::{CurveUsage, Deployment, Options, Role, SpeculationOptions, StepShape, Support};

use super::replica::{Family, ReplicaConfig};
use super::space::{check_choices, distinct_gpus, product};
use super::spec::SearchSpec;

/// Besides the engine's own. Smaller ones trade the first token's time for an even pace.
const TOKEN_BUDGETS: [&str; 3] = ["auto", "2048", "512"];
const SEQUENCE_CAPS: [&str; 2] = ["auto", "64"];
/// Up to here every number of replicas is tried, and beyond it every 1.6% or so.
const EVERY_COUNT: u32 = 64;

/// A config that has yet to be checked.
struct Choice {
    config: ReplicaConfig,
    /// It comes once with each.
    routings: Rc<[Options]>,
    /// Whether it only adds a feature to another, so that its refusal says nothing.
    is_optional: bool,
}

impl SearchSpec {
    /// The configs, in a fixed order. If a whole deployment cannot be made of them, says why.
    pub(super) fn configs(&self) -> Result<Vec<ReplicaConfig>> {
        let (mut configs, mut refusals, mut families) = (Vec::new(), Vec::new(), Vec::new());
        for Choice { config, routings, is_optional } in self.choices()? {
            let layout = config.layout;
            let (config, own) = match self.checked(config) {
                Ok(checked) => checked,
                Err(error) => {
                    refusals.extend((!is_optional).then_some((layout, error)));
                    continue;
                }
            };
            let family = families.iter().position(|it| *it == own).unwrap_or(families.len());
            families.extend((family == families.len()).then_some(own));
            for routing in routings.iter() {
                let (tuning, order) = (config.tuning.overridden_by(routing), configs.len());
                configs.push(ReplicaConfig { tuning, order, family, ..config.clone() });
            }
        }
        let has = |role| configs.iter().any(|config: &ReplicaConfig| config.role == role);
        if has(Role::Aggregated) || has(Role::Prefill) && has(Role::Decode) {
            return Ok(configs);
        }
        Err(self.why_none(refusals))
    }

    fn choices(&self) -> Result<Vec<Choice>> {
        check_choices(self.space.combinations())?;
        let (variants, mut count, mut choices) = (self.space.variants()?, 0, Vec::new());
        for &role in &self.roles {
            let (tunings, routings) = (self.tunings(role)?, Rc::<[_]>::from(self.routings(role)?));
            for (name, gpu) in self.gpus(role)? {
                let price = self.price(&gpu)?;
                let layouts = self.space.layouts(role, &self.model, &gpu)?;
                count += layouts.len() * variants.len() * tunings.len() * routings.len();
                check_choices(count)?;
                for (layout, shared) in product(&layouts, &variants) {
                    let counts = self.counts(role, &gpu, *layout)?;
                    let features = self.features(role, *layout);
                    let featured =
                        Vec::from_iter(features.iter().map(|it| tunings[0].overridden_by(it)));
                    for tuning in tunings.iter().chain(&featured).filter(|_| !counts.is_empty()) {
                        let config = ReplicaConfig {
                            role,
                            order: 0,
                            family: 0,
                            shared: shared.clone(),
                            tuning: tuning.clone(),
                            gpu: name.clone(),
                            gpu_name: gpu.name.clone(),
                            price,
                            layout: *layout,
                            host_memory: None,
                            support: Support::Unchecked,
                            caution: 1.0,
                            most_rate: None,
                            power_w: 0.0,
                            counts: counts.clone(),
                            is_too_slow: false,
                        };
                        let (routings, is_optional) = (routings.clone(), featured.contains(tuning));
                        choices.push(Choice { config, routings, is_optional });
                    }
                }
            }
        }
        Ok(choices)
    }

    /// The refusal of the layout that had the most room.
    fn why_none(&self, refusals: Vec<(Layout, Error)>) -> Error {
        let room = |layout: &Layout| (layout.tp * layout.pp, layout.tp);
        let is_general = refusals.windows(2).all(|pair| pair[0].1 == pair[1].1);
        match refusals.into_iter().rev().max_by_key(|(layout, _)| room(layout)) {
            Some((_, error)) if is_general => error,
            Some((layout, error)) => error
                .at(format!("no layout within --max-gpus {} works; with {layout}", self.max_gpus)),
            None => self.too_few_gpus(),
        }
    }

    pub(super) fn too_few_gpus(&self) -> Error {
        Error::new(format!("no deployment of those listed fits on {} GPUs", self.max_gpus))
            .fix("raise --max-gpus or --gpu-limit, or list smaller layouts or fewer replicas")
    }

    /// Refuses a config that would not start, and fills in what its resolving shows.
    fn checked(&self, mut config: ReplicaConfig) -> Result<(ReplicaConfig, Family)> {
        let server = config.server()?;
        let deployment = Deployment::in_pool(config.role, &server)?;
        if server.parallel.ffn_gpus.is_none() {
            deployment.command()?;
        }
        if let Some(cap) = self.max_power_w {
            let unknown = || {
                Error::new("its GPU file has no `power_limit_w`").at("--max-power").fix("add it")
            };
            config.power_w =
                deployment.busy_power_w(config.role, self.traffic.lengths).ok_or_else(unknown)?;
            let each = config.power_w * f64::from(config.gpus());
            config.counts.retain(|&count| f64::from(count + self.spares) * each <= cap);
            if config.counts.is_empty() {
                let cause = format!("one replica draws {each:.0} W when it is busy");
                return Err(Error::new(cause).at("--max-power").fix("allow more"));
            }
        }
        let (summary, Layout { tp, pp, dp, .. }) = (deployment.summary(), config.layout);
        if summary.max_model_len < self.longest_request {
            config.tuning.deployment.scheduler.max_model_len = Some(summary.max_model_len);
        }
        let is_split = config.role != Role::Aggregated;
        config.support = deployment.backing(is_split).map(|it| it.support).unwrap_or_default();
        config.caution = deployment.caution(is_split);
        let rate = self.traffic.lengths.and_then(|it| deployment.saturation_rate(config.role, it));
        config.most_rate = rate.map(|rate| rate / config.caution);
        let decodes = config.role != Role::Prefill && !self.is_pooling && self.traffic.decodes();
        if decodes && server.speculation == SpeculationOptions::default() {
            let mut alone = StepShape::default();
            (alone.decode, alone.context) = (1, Some(1));
            let step = deployment.step(alone, &mut CurveUsage::new());
            let mut limits = self.targets.iter().filter(|it| it.is_on_decoding());
            config.is_too_slow = step.is_ok_and(|step| limits.any(|it| it.limit() < step.total_ms));
        }
        // The host keeps a copy of what the GPUs hold, so less than that gains nothing.
        let gains = summary.memory.is_some_and(|it| it.kv.gib() < self.host_memory);
        let is_open =
            self.space.list("kv_offloading_size").is_none() && config.role != Role::Decode;
        let may_offload = self.traffic.traits.shares_prefixes && deployment.can_offload();
        config.host_memory =
            (gains && is_open && may_offload).then(|| self.host_memory * f64::from(tp * pp));
        let family = Family {
            role: config.role,
            gpu: config.gpu_name.clone(),
            degrees: [tp, pp, dp],
            engine: summary.engine,
            formats: summary.weight_formats.zip(summary.kv_cache_dtype),
            drafts: summary.num_speculative_tokens,
        };
        Ok((config, family))
    }

    /// Every choice of token budget and sequence cap. A pool with one job needs no trade-off.
    fn tunings(&self, role: Role) -> Result<Vec<Options>> {
        let space = &self.space;
        let chunks = space.base.deployment.scheduler.enable_chunked_prefill != Some(false);
        let tried =
            |all: &'static [&str]| if role == Role::Aggregated && chunks { all } else { &all[..1] };
        let budgets =
            space.varied(&[Options::default()], "max_num_batched_tokens", tried(&TOKEN_BUDGETS))?;
        space.varied(&budgets, "max_num_seqs", tried(&SEQUENCE_CAPS))
    }

    /// Every choice of router and of listed offload, the likeliest first. Both are for prompts.
    fn routings(&self, role: Role) -> Result<Vec<Options>> {
        let (traffic, none) = (&self.traffic, [Options::default()]);
        let routers: &[_] = match role {
            Role::Decode => return Ok(none.into()),
            _ if !traffic.traits.shares_prefixes => &["auto"],
            // One prefix for all is soon in every cache.
            Role::Prefill if traffic.is_independent() => &["auto"],
            Role::Prefill => &["prefix-aware"],
            _ if traffic.is_independent() => &["auto", "least-loaded", "prefix-aware"],
            // The others would compute most of a conversation again on each replica.
            _ if traffic.traits.is_mostly_history => &["prefix-aware", "session"],
            _ if traffic.traits.has_conversations => {
                &["prefix-aware", "session", "least-loaded", "auto"]
            }
            _ => &["prefix-aware", "least-loaded", "auto"],
        };
        let routed = self.space.varied(&none, "router", routers)?;
        let all = self.space.varied(&routed, "kv_offloading_size", &["auto"])?;
        for Options { deployment, .. } in &all {
            within("--kv-offloading-size", deployment.offload.kv_offloading_size, 0.0..=1e9)?;
        }
        Ok(all)
    }

    /// The own names of all the types of GPU in the spec.
    pub(super) fn gpu_names(&self) -> Result<BTreeSet<String>> {
        let lists: Result<Vec<_>> = self.roles.iter().map(|&role| self.gpus(role)).collect();
        Ok(lists?.into_iter().flatten().map(|(_, gpu)| gpu.name).collect())
    }

    /// The GPUs that are listed, or else those with a price or a limit.
    fn gpus(&self, role: Role) -> Result<Vec<(String, Gpu)>> {
        let prices = self.space.base.deployment.scaling.price.iter().flatten();
        let names = match self.space.list(&self.space.name_for(role, "gpu")) {
            Some(listed) => listed.to_vec(),
            None if self.prices.is_empty() => self.gpu_limits.keys().cloned().collect(),
            None => prices.map(|price| price.gpu.clone()).collect(),
        };
        if names.is_empty() {
            return Err(Error::new("no --gpu is given")
                .fix("add those you can rent, such as --gpu h100,h200; see `servesim list gpus`"));
        }
        distinct_gpus(&names)
    }

    fn price(&self, Gpu { name, .. }: &Gpu) -> Result<f64> {
        let price = self.prices.get(name).copied().or(self.prices.is_empty().then_some(1.0));
        price.ok_or_else(|| {
            Error::new(format!("{name} has no price, and other GPUs have"))
                .at("--price")
                .fix(format!("add --price {name}=PRICE, or give no prices to rank by GPU count"))
        })
    }

    fn counts(&self, role: Role, gpu: &Gpu, Layout { tp, pp, dp, .. }: Layout) -> Result<Vec<u32>> {
        let room =
            self.gpu_limits.get(&gpu.name).map_or(self.max_gpus, |&it| it.min(self.max_gpus));
        let ffn_gpus = self.space.base.deployment.parallel.ffn_gpus.unwrap_or(0);
        let each = tp.saturating_mul(pp).saturating_mul(dp).saturating_add(ffn_gpus);
        let most = (room / each).saturating_sub(self.spares);
        let next =
            |&count: &u32| (count < most).then(|| most.min(count + count.div_ceil(EVERY_COUNT)));
        let usual = || std::iter::successors(Some(1), next).collect();
        let mut counts: Vec<u32> = self.space.listed(role, "replicas")?.unwrap_or_else(usual);
        counts.retain(|&count| count <= most);
        counts.sort_unstable();
        Ok(counts)
    }
}

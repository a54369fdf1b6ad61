//! From a design and its runs to what the user reads.

use serde_json::{Map, Value, json};
use servesim_base::{Error, Result, Warning, WarningKind};
use servesim_sim::{DeploymentOptions, Role, RouterName};

use super::contender::Contender;
use super::design::Pool;
use super::evidence::{Evidence, Trial, Verdict};
use super::question::Question;
use super::traffic::{LEAST_REQUESTS, Traffic};
use super::{Candidate, PlannedPool, Standing, commands};
use crate::jobs::{Criteria, Job, Metric, Reading, Runner, Target};

const SETTINGS: [&str; 6] = [
    "quantization",
    "kv_cache_dtype",
    "num_speculative_tokens",
    "max_num_batched_tokens",
    "max_num_seqs",
    "kv_offloading_size",
];

impl Question {
    pub(super) fn candidate(
        &self,
        Contender { design, evidence, .. }: &Contender,
        headroom: Option<f64>,
        runner: &mut Runner,
    ) -> Result<Candidate> {
        let mut first = self.probe(evidence).unwrap_or(&evidence.readings[0]).clone();
        let trial = Trial { prompts: first.num_prompts, ..Trial::FIRST };
        let options = design.options(self.traffic.run(design.level, trial));
        let caution = design.caution();
        // Its figures are the best guess, as `simulate` gives them. Only its size is cautious.
        if caution > 1.0 {
            let criteria =
                Criteria { is_cautious: false, least_lifetimes: 0.0, ..self.criteria(false) };
            let job = Job::new(options.clone(), Some(criteria));
            first = runner.run([job])?.remove(0).map_err(Error::new)?;
        }
        // A batch is meant to queue.
        first.warnings.retain(|it| !self.traffic.is_batch || it.kind != WarningKind::Overloaded);
        let planned = self.traffic.scaled(Traffic::factor(design.level));
        let cost_per_hour = (!self.prices.is_empty()).then(|| self.cost(design));
        let hours = self.traffic.is_batch.then(|| first.figure("duration") / 3600.0);
        let tokens_per_hour = 3600.0 * first.figure("output_throughput") / self.traffic.peak;
        let millions = Some(tokens_per_hour / 1e6).filter(|&it| it > 0.0);
        let standing = |target| self.standing(target, evidence, &first);
        let targets = self.targets.iter().map(standing).collect();
        first.figures.retain(|key, _| key != "gpus" && !key.starts_with("cost"));
        Ok(Candidate {
            gpus: design.pools.iter().map(|pool| pool.gpus(self.spares)).sum(),
            meets_slo: self.verdict(evidence) == Verdict::Met,
            flaw: evidence.readings.iter().find_map(|reading| reading.flaw),
            stability: first.stability,
            support: first.support,
            unchecked: first.unchecked,
            caution,
            pools: design.pools.iter().map(|&pool| self.pool(pool)).collect::<Result<_>>()?,
            load: those_set(
                &json!(planned),
                &["request_rate", "rate_schedule", "max_concurrency", "speedup"],
            ),
            headroom,
            targets,
            cost_per_hour,
            cost_per_million_output_tokens: cost_per_hour.zip(millions).map(|(cost, it)| cost / it),
            cost: cost_per_hour.zip(hours).map(|(cost, hours)| cost * hours),
            figures: first.figures,
            intervals: first.intervals,
            warnings: first.warnings,
            simulate_args: options.to_flags(),
            options,
        })
    }

    fn pool(&self, pool: Pool) -> Result<PlannedPool> {
        let (Pool { shape, replicas, .. }, server) = (pool, pool.server()?);
        let usual = if shape.role == Role::Decode {
            RouterName::LeastLoaded
        } else {
            RouterName::RoundRobin
        };
        let chosen = server.routing.router.filter(|_| replicas * shape.layout.dp > 1);
        Ok(PlannedPool {
            role: shape.role,
            gpu: shape.gpu_name.clone(),
            engine: server.engine.unwrap_or_default(),
            layout: shape.layout,
            replicas: replicas + self.spares,
            spare_replicas: self.spares,
            router: chosen.or((replicas + self.spares > 1).then_some(usual)),
            routes_to_ranks: shape.layout.dp > 1 && chosen.is_some_and(RouterName::picks_ranks),
            settings: settings(&server),
            serve_command: commands::serve(&server, shape.role)?,
        })
    }

    fn standing(&self, target: &Target, evidence: &Evidence, shown: &Reading) -> Standing {
        let strain = self.strain_on(target, evidence);
        let [ttft_error, tpot_error] = evidence.readings[0].model_error;
        let is_on_waits = matches!(target.metric(), Metric::Ttft | Metric::Attainment);
        Standing {
            target: target.clone(),
            value: shown.figure(target.key()),
            margin: 1.0 - strain,
            is_thin: strain <= 1.0
                && strain * if is_on_waits { ttft_error } else { tpot_error } > 1.0,
        }
    }

    /// The doubts about the first candidate.
    pub(super) fn doubts(&self, winner: &Candidate) -> Vec<Warning> {
        let mut warnings = winner.warnings.clone();
        if !winner.unchecked.is_empty() {
            let message = format!(
                "the first deployment has {}, whose times were never compared with a real run, so \
                 it is sized for steps {:.1} times as long; benchmark it before you commit",
                winner.unchecked.join(" and "),
                winner.caution,
            );
            warnings.push(Warning::new(WarningKind::Unvalidated, message));
        }
        let thin = winner.targets.iter().filter(|it| it.is_thin && winner.meets_slo);
        warnings.extend(thin.map(|Standing { target, margin, .. }| {
            let message = format!(
                "in a bad run {target} is met by {:.0}%, which is less than the model's own error; \
                 benchmark this deployment before you commit, or plan with --headroom",
                100.0 * margin
            );
            Warning::new(WarningKind::ThinMargin, message)
        }));
        let requests = self.traffic.traits.requests;
        let can_be_longer = !self.traffic.is_endless() && !self.traffic.is_batch;
        if can_be_longer && requests < LEAST_REQUESTS.into() {
            let message = format!(
                "{requests} requests are too few to show a tail; use a trace of at least \
                 {LEAST_REQUESTS}"
            );
            warnings.push(Warning::new(WarningKind::ThinMargin, message));
        }
        warnings
    }
}

/// The settings of a server that a search chooses among, if they are not the defaults.
pub fn settings(server: &DeploymentOptions) -> Map<String, Value> {
    those_set(&json!(server), &SETTINGS)
}

fn those_set(options: &Value, names: &[&str]) -> Map<String, Value> {
    let set = names.iter().filter(|&&name| !options[name].is_null());
    set.map(|&name| (name.to_owned(), options[name].clone())).collect()
}

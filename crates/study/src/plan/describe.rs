//! From a deployment and its runs to what the user reads.

use serde_json::{Map, Value, json};
use servesim_base::{Error, Result, Warning, WarningKind};
use servesim_sim::{DeploymentOptions, Fleet, RouterName};

use super::candidate::SearchCandidate;
use super::confirmation::{Confirmation, Verdict};
use super::deployment::Pool;
use super::space::SETTINGS;
use super::spec::SearchSpec;
use super::traffic::{LEAST_REQUESTS, Traffic, Trial};
use super::{Candidate, PlannedPool, SloStatus};
use crate::jobs::{Criteria, Job, Metric, RunResult, Runner, Target};

const PACES: [&str; 4] = ["request_rate", "rate_schedule", "max_concurrency", "speedup"];
const FEATURES: [&str; 4] =
    ["decode_context_parallel_size", "enable_dbo", "num_redundant_experts", "ffn_gpus"];

impl SearchSpec {
    pub(super) fn describe(
        &self,
        SearchCandidate { deployment, runs, .. }: &SearchCandidate,
        headroom: Option<f64>,
        runner: &mut Runner,
    ) -> Result<Candidate> {
        let mut first = self.probe(runs).unwrap_or(&runs.results[0]).clone();
        let trial = Trial { prompts: first.num_prompts, ..Trial::FIRST };
        let options = deployment.options(self.traffic.run(deployment.level, trial));
        let caution = deployment.caution();
        // Its figures are the best guess, as `simulate` gives them. Only its size is cautious.
        if caution > 1.0 {
            let criteria =
                Criteria { is_cautious: false, least_lifetimes: 0.0, ..self.criteria(false) };
            let job = Job::new(options.clone(), Some(criteria));
            first = runner.run([job])?.remove(0).map_err(Error::new)?;
        }
        // A batch is meant to queue.
        first.warnings.retain(|it| !self.traffic.is_batch || it.kind != WarningKind::Overloaded);
        let planned = self.traffic.scaled(Traffic::factor(deployment.level));
        let cost_per_hour = (!self.prices.is_empty()).then(|| self.cost(deployment));
        let hours = self.traffic.is_batch.then(|| first.figure(Metric::Duration) / 3600.0);
        let tokens_per_hour = 3600.0 * first.figure(Metric::OutputThroughput) / self.traffic.peak;
        let millions = Some(tokens_per_hour / 1e6).filter(|&it| it > 0.0);
        let slo_status = |target| self.slo_status(target, runs, &first);
        let targets = self.targets.iter().map(slo_status).collect();
        first.figures.retain(|key, _| key != Metric::Gpus.key() && !key.starts_with("cost"));
        let (commands, router_command) = match Fleet::new(&options)?.launch(self.spares) {
            Ok(launch) => (launch.node_commands()?, launch.router_command()?),
            Err(error) if options.deployment.parallel.ffn_gpus.is_some() => {
                (vec![vec![format!("# {}", error.brief())]; deployment.pools.len()], None)
            }
            Err(error) => return Err(error),
        };
        let pools = deployment.pools.iter().zip(commands);
        Ok(Candidate {
            gpus: deployment.gpus(self.spares),
            meets_slo: self.verdict(runs) == Verdict::Met,
            flaw: runs.results.iter().find_map(|result| result.failure),
            stability: first.stability,
            support: first.support,
            unchecked: first.unchecked,
            caution,
            pools: pools
                .map(|(&pool, commands)| self.pool(pool, commands))
                .collect::<Result<_>>()?,
            router_command,
            load: those_set(&json!(planned), &PACES),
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

    fn pool(&self, pool: Pool, node_commands: Vec<String>) -> Result<PlannedPool> {
        let (Pool { config, replicas, .. }, server) = (pool, pool.server()?);
        let usual = PlannedPool::usual_router(config.role);
        let chosen = server.routing.router.filter(|_| replicas * config.layout.dp > 1);
        Ok(PlannedPool {
            role: config.role,
            gpu: config.gpu_name.clone(),
            engine: server.engine.unwrap_or_default(),
            layout: config.layout,
            replicas: replicas + self.spares,
            spare_replicas: self.spares,
            router: chosen.or((replicas + self.spares > 1).then_some(usual)),
            routes_to_ranks: config.layout.dp > 1 && chosen.is_some_and(RouterName::picks_ranks),
            settings: settings(&server),
            serve_command: node_commands[0].clone(),
            node_commands,
        })
    }

    fn slo_status(&self, target: &Target, runs: &Confirmation, shown: &RunResult) -> SloStatus {
        let slo_ratio = self.slo_ratio_of(target, runs);
        let error = shown.model_error(target);
        SloStatus {
            target: target.clone(),
            value: shown.figure(target.metric),
            margin: 1.0 - slo_ratio,
            is_thin: slo_ratio <= 1.0 && slo_ratio * error > 1.0,
        }
    }

    /// The warnings about the first candidate.
    pub(super) fn warnings(&self, winner: &Candidate) -> Vec<Warning> {
        let mut warnings = [&self.space.warnings[..], &winner.warnings].concat();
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
        warnings.extend(thin.map(|SloStatus { target, margin, .. }| {
            let message = format!(
                "in a bad run {target} is met with {:.0}% to spare, which is less than the model's own \
                 error; benchmark this deployment before you commit, or plan with --headroom",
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
    those_set(&json!(server), &[SETTINGS, &FEATURES].concat())
}

fn those_set(options: &Value, names: &[&str]) -> Map<String, Value> {
    let set = names.iter().filter(|&&name| !options[name].is_null());
    set.map(|&name| (name.to_owned(), options[name].clone())).collect()
}

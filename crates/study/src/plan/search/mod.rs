//! The search, best first. Each replica config, or pair of them, has one candidate: its best
//! deployment that has not failed. Only the shortlist is simulated, until all of it is confirmed.

mod screening;

use std::collections::{BTreeMap, BTreeSet};

use servesim_base::Result;
use servesim_sim::Role;

use super::Goal;
use super::candidate::{SearchCandidate, Stage};
use super::confirmation::Verdict;
use super::deployment::Deployment;
use super::replica::ReplicaConfig;
use super::spec::SearchSpec;
use super::traffic::{HIGHEST_LEVEL, Traffic};
use crate::jobs::Statistic::Mean;
use crate::jobs::{Metric, Runner};

/// A winner that uses more of a target than this is worth trying with other settings.
const TIGHT: f64 = 0.5;
/// Longer runs are spent only where they could save this share of the cost,
const WORTHWHILE: f64 = 0.08;
/// and on no more deployments than this of one cost and type of GPU.
const CLOSER_LOOKS: usize = 2;

pub struct Search<'a, 'r> {
    spec: &'a SearchSpec,
    runner: &'r mut Runner<'a>,
    /// Best first, at the start of each turn.
    candidates: Vec<SearchCandidate<'a>>,
    /// The deployments that got longer runs, each with the figure that tells it from the others.
    looked_at: Vec<(Deployment<'a>, f64)>,
    /// By family of one pool, the value below which a member has last failed its screen.
    failed_below: BTreeMap<usize, i32>,
    /// Whether a winner has been tried above its estimate.
    has_reached: bool,
    /// Whether the best on each type of GPU is confirmed.
    has_winners: bool,
}

impl<'a, 'r> Search<'a, 'r> {
    pub fn new(
        spec: &'a SearchSpec,
        configs: &'a [ReplicaConfig],
        runner: &'r mut Runner<'a>,
    ) -> Result<Self> {
        let whole = configs.iter().filter(|it| it.role == Role::Aggregated && !it.is_too_slow);
        let hopeful = |config| at(spec, config, *spec.values(config).start()).unscreened();
        let mut candidates = Vec::from_iter(whole.map(hopeful));
        let pairs = spec.pairs(configs, runner)?;
        candidates.extend(pairs.into_iter().map(SearchCandidate::new));
        let (looked_at, failed_below, has_reached, has_winners) = Default::default();
        Ok(Self { spec, runner, candidates, looked_at, failed_below, has_reached, has_winners })
    }

    /// The confirmed deployments that the answer may show, best first.
    pub fn finalists(mut self) -> Result<Vec<SearchCandidate<'a>>> {
        let spec = self.spec;
        // The winners come first, as they show how much effort the others deserve.
        self.settle(1)?;
        self.has_winners = true;
        let shortlist = self.settle(spec.families_to_settle())?;
        let mut finalists = Vec::from_iter(shortlist.iter().map(|&it| self.candidates[it].clone()));
        spec.drop_needless_offload(&mut finalists, self.runner)?;
        finalists.sort_by(|a, b| spec.compare(a, b));
        if spec.deadline.is_some() {
            let spent = |it: &SearchCandidate| {
                let seconds = it.runs.results[0].figure(Metric::Duration);
                let paid = spec.cost(&it.deployment)
                    * if spec.pays_by_the_batch() { seconds } else { 1.0 };
                (paid, it.deployment.complexity(), seconds)
            };
            finalists.sort_by(|a, b| spent(a).partial_cmp(&spent(b)).expect("costs are numbers"));
        }
        Ok(finalists)
    }

    /// Works until the best of the `top` families are confirmed, and returns their places.
    fn settle(&mut self, top: usize) -> Result<BTreeSet<usize>> {
        loop {
            self.candidates.sort_by(|a, b| self.spec.compare(a, b));
            self.report();
            let shortlist = self.spec.shortlist(&self.candidates, top).all();
            if !self.advance(&shortlist)? {
                return Ok(shortlist);
            }
        }
    }

    /// Does the cheapest work that is due, and says whether there was any.
    fn advance(&mut self, shortlist: &BTreeSet<usize>) -> Result<bool> {
        let spec = self.spec;
        let shortlisted = |is_due: &dyn Fn(&SearchCandidate) -> bool| {
            Vec::from_iter(shortlist.iter().copied().filter(|&it| is_due(&self.candidates[it])))
        };
        let unscreened = shortlisted(&|it| it.stage == Stage::Unscreened);
        let untried = self.untried(shortlist);
        let siblings = self.siblings_of_a_tight_winner();
        let open = shortlisted(&|it| {
            it.stage == Stage::Running && spec.verdict(&it.runs) == Verdict::Open
        });
        let doubtful = shortlisted(&|it| it.stage == Stage::Doubtful);
        if !unscreened.is_empty() {
            self.screen(&self.with_promising_siblings(&unscreened))?;
        } else if self.has_winners && siblings.is_empty() && untried.len() + open.len() > 0 {
            // Runners-up seldom displace each other, so they need not take turns.
            self.confirm(&Vec::from_iter(BTreeSet::from_iter(untried.into_iter().chain(open))))?;
        } else if !untried.is_empty() {
            self.confirm(&untried)?;
        } else if !siblings.is_empty() && open.contains(&0) && self.has_one_run(0) {
            // Its second seed may rule them all out.
            self.confirm(&[0])?;
        } else if !siblings.is_empty() {
            self.screen(&siblings)?;
        } else if !open.is_empty() {
            self.confirm(&open)?;
        } else if let Some(&place) = doubtful.first() {
            self.look_closer(place);
        } else {
            return self.reach_higher();
        }
        Ok(true)
    }

    /// The best so far, once it has passed its screen.
    fn winner(&self) -> Option<&SearchCandidate<'a>> {
        self.candidates.first().filter(|it| it.stage == Stage::Running)
    }

    fn has_one_run(&self, place: usize) -> bool {
        self.candidates[place].runs.results.len() == 1
    }

    /// Names the best that is confirmed, or else what is being tried.
    fn report(&self) {
        let spec = self.spec;
        let size = |SearchCandidate { deployment, .. }: &SearchCandidate| match spec.goal {
            Goal::Cheapest => {
                let on = deployment.gpu().map(|gpu| format!(" {gpu}")).unwrap_or_default();
                format!("{}{on} GPUs", deployment.gpus(spec.spares))
            }
            Goal::Capacity => format!("{:.3} x the load", Traffic::factor(deployment.level)),
        };
        let is_met = |it: &&SearchCandidate| {
            it.stage == Stage::Running && spec.verdict(&it.runs) == Verdict::Met
        };
        match (self.candidates.iter().find(is_met), self.winner()) {
            (Some(best), _) => self.runner.progress(&format!("best so far: {}", size(best))),
            (None, Some(hope)) => self.runner.progress(&format!("trying {}", size(hope))),
            (None, None) => {}
        }
    }

    /// The shortlisted without a run, and the winner's equals, one of which may leave more room.
    fn untried(&self, shortlist: &BTreeSet<usize>) -> Vec<usize> {
        let key = |it: &Deployment| (self.spec.objective(it), it.complexity());
        let key = |place: usize| key(&self.candidates[place].deployment);
        let mut untried = self.places(SearchCandidate::is_untried);
        untried.retain(|&it| shortlist.contains(&it) || key(it) == key(0));
        untried
    }

    /// The winner's siblings that might leave more room on the same GPUs, or end a batch sooner.
    fn siblings_of_a_tight_winner(&self) -> Vec<usize> {
        let spec = self.spec;
        let is_tight = |it: &&SearchCandidate| spec.slo_ratio(&it.runs) > TIGHT;
        let winner = self.candidates.first().filter(|it| is_tight(it) || spec.pays_by_the_batch());
        let key = |it: &SearchCandidate| (it.deployment.family(), spec.objective(&it.deployment));
        let winner = winner.map(key);
        self.places(|it| it.stage == Stage::Unscreened && winner == Some(key(it)))
    }

    fn places(&self, is_wanted: impl Fn(&SearchCandidate<'a>) -> bool) -> Vec<usize> {
        (0..self.candidates.len()).filter(|&place| is_wanted(&self.candidates[place])).collect()
    }

    /// Gives each of the `chosen` its next runs.
    fn confirm(&mut self, chosen: &[usize]) -> Result<()> {
        let jobs = chosen.iter().map(|&place| &self.candidates[place]);
        let jobs = Vec::from_iter(jobs.map(|it| self.spec.next_jobs(&it.deployment, &it.runs)));
        let mut hard_seeds = Vec::new();
        for (&place, results) in chosen.iter().zip(self.runner.run_groups(jobs)?) {
            let it = &mut self.candidates[place];
            let seed = self.spec.failed_seed(&it.runs, &results);
            hard_seeds.extend(seed.map(|seed| (it.clone(), seed)));
            self.spec.learn(it, results);
        }
        hard_seeds.iter().try_for_each(|(failed, seed)| self.try_siblings_on(failed, *seed))
    }

    /// A seed on which one deployment `failed` is the quickest way to rule out those like it.
    fn try_siblings_on(&mut self, failed: &SearchCandidate, seed: usize) -> Result<()> {
        let spec = self.spec;
        let size = |it: &Deployment| Vec::from_iter(it.pools.iter().map(|pool| pool.replicas));
        let key = |it: &SearchCandidate| (it.deployment.family(), size(&it.deployment));
        let siblings = self.places(|it| {
            let is_early = it.runs.round == 0 && it.runs.results.len() <= seed;
            it.stage <= Stage::Unscreened && is_early && key(it) == key(failed)
        });
        let job = |&place: &usize| spec.job(&self.candidates[place].deployment, &failed.runs, seed);
        let results = self.runner.run(siblings.iter().map(job))?;
        for (place, result) in siblings.into_iter().zip(results) {
            let Some(miss) = result.ok().filter(|it| it.failure.is_some()) else { continue };
            let it = &mut self.candidates[place];
            let stage = it.stage;
            it.runs.results = vec![miss];
            spec.fall_back(it);
            it.stage = it.stage.max(stage);
        }
        Ok(())
    }

    /// Gives a doubtful candidate longer runs if it would be the best on its GPUs by enough.
    fn look_closer(&mut self, place: usize) {
        let (spec, SearchCandidate { deployment, runs, .. }) = (self.spec, &self.candidates[place]);
        let (cost, mark) = (spec.cost(deployment), runs.results[0].figure(Metric::E2el(Mean)));
        let gpu = deployment.gpu();
        let is_beaten = self.candidates[..place].iter().any(|it| it.deployment.gpu() == gpu);
        let least_growth = deployment.pools.iter().map(|it| it.cost(0) / f64::from(it.replicas));
        let saves = least_growth.fold(f64::INFINITY, f64::min) >= WORTHWHILE * cost;
        let peers =
            self.looked_at.iter().filter(|it| (it.0.gpu(), spec.cost(&it.0)) == (gpu, cost));
        let is_new = peers.clone().count() < CLOSER_LOOKS && peers.clone().all(|it| it.1 != mark);
        let is_worth_it = !is_beaten && saves && (is_new || runs.round > 0);
        match runs.longer().filter(|_| is_worth_it) {
            Some(longer) => {
                self.looked_at.extend((runs.round == 0).then(|| (deployment.clone(), mark)));
                let it = &mut self.candidates[place];
                (it.runs, it.stage) = (longer, Stage::Running);
            }
            None => spec.fall_back(&mut self.candidates[place]),
        }
    }

    /// A search for capacity starts from an estimate, which the winner may beat. Says if it did.
    fn reach_higher(&mut self) -> Result<bool> {
        let spec = self.spec;
        let may_reach = spec.goal == Goal::Capacity && !self.has_reached;
        let winner = self.winner().filter(|it| may_reach && it.fallbacks == 0);
        let Some(winner) = winner.map(|it| it.deployment.clone()) else { return Ok(false) };
        self.has_reached = true;
        let mut highest = None;
        for level in winner.level + 1..=HIGHEST_LEVEL {
            let mut it = SearchCandidate::new(winner.at(level));
            let results = self.runner.run(spec.next_jobs(&it.deployment, &it.runs))?;
            if !results.iter().all(|run| run.as_ref().is_ok_and(|it| it.meets(&spec.targets))) {
                break;
            }
            spec.learn(&mut it, results);
            highest = Some(it);
        }
        let is_higher = highest.is_some();
        self.candidates.extend(highest);
        Ok(is_higher)
    }
}

fn at<'a>(spec: &SearchSpec, config: &'a ReplicaConfig, value: i32) -> SearchCandidate<'a> {
    SearchCandidate::new(spec.deployment_at(config, value))
}

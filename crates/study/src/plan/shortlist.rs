//! Which candidates the answer shows, and so which ones the search has to settle.

use std::collections::{BTreeMap, BTreeSet};

use servesim_sim::Support;

use super::candidate::{SearchCandidate, Stage};
use super::deployment::Deployment;
use super::replica::ReplicaConfig;
use super::spec::SearchSpec;

/// Indices into candidates that are sorted best first.
pub struct Shortlist {
    /// The best of each of the best families; the best with one pool and no pipeline; and beside an
    /// unchecked winner, the best of those with the most support.
    pub listed: BTreeSet<usize>,
    /// The best on each type of GPU.
    pub by_gpu: BTreeMap<String, usize>,
}

impl Shortlist {
    pub fn all(&self) -> BTreeSet<usize> {
        self.listed.iter().chain(self.by_gpu.values()).copied().collect()
    }
}

/// What a deployment of one pool has to match to be shown, by those that have passed their screens.
pub struct Bars<'a> {
    spec: &'a SearchSpec,
    /// Best first.
    running: Vec<&'a Deployment<'a>>,
    /// The best of the last family that is listed, if there are that many.
    last_listed: Option<&'a Deployment<'a>>,
}

impl<'a> Bars<'a> {
    pub fn new(spec: &'a SearchSpec, candidates: &'a [SearchCandidate], top: usize) -> Self {
        let running = candidates.iter().filter(|it| it.stage == Stage::Running);
        let running = Vec::from_iter(running.map(|it| &it.deployment));
        let mut families = BTreeSet::new();
        let mut heads = running.iter().copied().filter(|it| families.insert(it.family()));
        Self { spec, last_listed: heads.nth(top - 1), running }
    }

    /// Whether `config` would be among the best, or the best on its GPUs, if it passed at `value`.
    pub fn is_of_interest(&self, config: &ReplicaConfig, value: i32) -> bool {
        let (spec, hope) = (self.spec, self.spec.deployment_at(config, value));
        let on_its_gpus = self.running.iter().copied().find(|it| it.gpu() == hope.gpu());
        let matches = |it: &Deployment| spec.objective(&hope) <= spec.objective(it);
        [self.last_listed, on_its_gpus].iter().any(|bar| bar.is_none_or(matches))
    }
}

impl SearchSpec {
    /// What a batch costs shows only once it has run, so then no family is ruled out.
    pub(super) fn families_to_settle(&self) -> usize {
        if self.pays_by_the_batch() { usize::MAX } else { self.top }
    }

    pub(super) fn shortlist(&self, candidates: &[SearchCandidate], top: usize) -> Shortlist {
        let count = candidates.iter().take_while(|it| it.stage != Stage::Out).count();
        let places = || 0..count;
        let deployment = |place: &usize| &candidates[*place].deployment;
        let mut families = BTreeSet::new();
        let heads = places().filter(|it| families.insert(deployment(it).family()));
        let mut listed = BTreeSet::from_iter(heads.take(top));
        listed.extend(places().min_by_key(|it| {
            let (_, is_split, has_stages) = deployment(it).complexity();
            (is_split, has_stages)
        }));
        if count > 0 && deployment(&0).support() == Support::Unchecked {
            listed.extend(places().min_by_key(|it| deployment(it).support()));
        }
        let mut by_gpu = BTreeMap::new();
        for (gpu, place) in places().filter_map(|it| Some((deployment(&it).gpu()?, it))) {
            by_gpu.entry(gpu.to_owned()).or_insert(place);
        }
        Shortlist { listed, by_gpu }
    }
}

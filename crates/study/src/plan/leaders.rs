//! Which contenders the answer shows, and so which ones the search has to settle.

use std::collections::{BTreeMap, BTreeSet};

use servesim_sim::Support;

use super::contender::{Contender, Stage};
use super::question::Question;

/// Places in a field that is sorted best first.
pub struct Leaders {
    /// The best of each of the best families; the best with one pool and no pipeline; and beside an
    /// unchecked winner, the best of those with the most support.
    pub listed: BTreeSet<usize>,
    /// The best on each type of GPU.
    pub by_gpu: BTreeMap<String, usize>,
}

impl Leaders {
    pub fn all(&self) -> BTreeSet<usize> {
        self.listed.iter().chain(self.by_gpu.values()).copied().collect()
    }
}

impl Question {
    pub(super) fn leaders(&self, field: &[Contender], top: usize) -> Leaders {
        let places = || (0..field.len()).take_while(|&place| field[place].stage != Stage::Out);
        let design = |place: &usize| &field[*place].design;
        let mut families = BTreeSet::new();
        let heads = places().filter(|it| families.insert(design(it).family()));
        let mut listed = BTreeSet::from_iter(heads.take(top));
        listed.extend(places().min_by_key(|it| {
            let (_, is_split, has_stages) = design(it).complexity();
            (is_split, has_stages)
        }));
        if places().next().is_some_and(|first| design(&first).support() == Support::Unchecked) {
            listed.extend(places().min_by_key(|it| design(it).support()));
        }
        let mut by_gpu = BTreeMap::new();
        for (gpu, place) in places().filter_map(|it| Some((design(&it).gpu()?, it))) {
            if !by_gpu.contains_key(gpu) {
                by_gpu.insert(gpu.to_owned(), place);
            }
        }
        Leaders { listed, by_gpu }
    }
}

//! Which configs the search screens together, and over which values.

use std::collections::{BTreeMap, BTreeSet};

use servesim_base::Result;

use super::{Search, at};
use crate::plan::candidate::{SearchCandidate, Stage};
use crate::plan::screen::Open;
use crate::plan::shortlist::Bars;

impl Search<'_, '_> {
    /// `chosen`, and those of their families that might beat the family's best so far.
    pub(super) fn with_promising_siblings(&self, chosen: &[usize]) -> Vec<usize> {
        let family = |it: &SearchCandidate| it.deployment.pools[0].config.family;
        let chosen_families =
            BTreeSet::from_iter(chosen.iter().map(|&it| family(&self.candidates[it])));
        let (bests, bars) = (self.bests(), self.bars());
        let hopeful = self.places(|it| {
            let (own, value) = (family(it), self.spec.value_of(&it.deployment));
            it.stage == Stage::Unscreened
                && chosen_families.contains(&own)
                && bars.is_of_interest(it.deployment.pools[0].config, value)
                && bests.get(&own).or(self.failed_below.get(&own)).is_some_and(|&it| value < it)
        });
        BTreeSet::from_iter(hopeful.iter().chain(chosen).copied()).into_iter().collect()
    }

    /// By family of one pool, the hardest value at which a screened config stands.
    fn bests(&self) -> BTreeMap<usize, i32> {
        let mut bests = BTreeMap::new();
        for SearchCandidate { deployment, stage, .. } in self.candidates.iter().rev() {
            let config = deployment.pools[0].config;
            match stage {
                _ if deployment.is_split() => None,
                Stage::Unscreened => None,
                Stage::Out => bests.insert(config.family, self.spec.values(config).end() + 1),
                _ => bests.insert(config.family, self.spec.value_of(deployment)),
            };
        }
        bests
    }

    /// Beside the winners, a large family is quicker to place by one member than to rule out by all.
    fn bars(&self) -> Bars<'_> {
        let top = match self.has_winners {
            false => 1,
            true if self.spec.has_large_families() => usize::MAX,
            true => self.spec.families_to_settle(),
        };
        Bars::new(self.spec, &self.candidates, top)
    }

    /// Each is first tried at the easiest value that would get it shown, if any, where most fail. Siblings
    /// mostly end up alike, so that is also beyond their family's best.
    pub(super) fn screen(&mut self, chosen: &[usize]) -> Result<()> {
        let (spec, bests, bars) = (self.spec, self.bests(), self.bars());
        let open = Vec::from_iter(chosen.iter().map(|&place| {
            let deployment = &self.candidates[place].deployment;
            let (config, hardest) = (deployment.pools[0].config, spec.value_of(deployment));
            let (best, end) = (bests.get(&config.family), *spec.values(config).end());
            let last = best.map_or(end, |best| hardest.max(best - 1).min(end));
            let shown = (hardest..=last).rev().find(|&value| bars.is_of_interest(config, value));
            let easiest = Some(shown.unwrap_or(last)).filter(|&it| best.is_some() || it < end);
            Open { config, hardest, guess: easiest, easiest }
        }));
        let is_worthwhile = Vec::from_iter(open.iter().map(|it| self.is_worth_screening(it)));
        let worthwhile = open.iter().zip(&is_worthwhile).filter(|it| *it.1).map(|it| *it.0);
        let mut passes = spec.screen(&Vec::from_iter(worthwhile), self.runner)?.into_iter();
        for (index, Open { config, easiest, .. }) in open.into_iter().enumerate() {
            let passed = if is_worthwhile[index] { passes.next().flatten() } else { None };
            let next = easiest.map(|it| it + 1).filter(|it| spec.values(config).contains(it));
            self.failed_below
                .extend(next.filter(|_| passed.is_none()).map(|it| (config.family, it)));
            let it = &mut self.candidates[chosen[index]];
            match (passed, next) {
                (Some(value), _) => *it = at(spec, config, value),
                (_, Some(next)) => *it = at(spec, config, next).unscreened(),
                (None, None) => it.stage = Stage::Out,
            }
        }
        Ok(())
    }

    /// A large family that cannot win is not tuned further once a member has passed its screen.
    fn is_worth_screening(&self, &Open { config, .. }: &Open) -> bool {
        let mut running = self.candidates.iter().filter(|it| it.stage == Stage::Running);
        let has_passed = running.any(|it| it.deployment.family() == [config.family]);
        !(self.has_winners && self.spec.has_large_families() && has_passed)
    }
}

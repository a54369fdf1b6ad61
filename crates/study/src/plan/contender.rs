//! A design in the search, and how far it has come.

use std::cmp::Ordering;

use super::Goal;
use super::design::Design;
use super::evidence::{Evidence, Verdict};
use super::question::Question;
use crate::jobs::{JobResult, Reading};

/// Two pools that each passed alone, and still fail together after this many fallbacks, always will.
const PAIR_FALLBACKS: u32 = 12;

/// From the furthest on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It passed its screen, and has not failed since.
    Running,
    /// Nothing is known but that its shape can do no better.
    Unscreened,
    /// Only longer runs could show that it passes.
    Doubtful,
    /// Its shape cannot pass at all.
    Out,
}

#[derive(Clone)]
pub struct Contender<'a> {
    pub design: Design<'a>,
    pub evidence: Evidence,
    pub stage: Stage,
    fallbacks: u32,
}

impl<'a> Contender<'a> {
    pub fn new(design: Design<'a>, stage: Stage) -> Self {
        Self { design, evidence: Evidence::default(), stage, fallbacks: 0 }
    }

    pub fn has_fallen_back(&self) -> bool {
        self.fallbacks > 0
    }

    /// Whether it has yet to have its first run.
    pub fn is_untried(&self) -> bool {
        self.stage == Stage::Running && self.evidence.readings.is_empty()
    }
}

impl Question {
    /// By merit, then the further on and the simpler, then by the room that the first run left.
    pub(super) fn compare(&self, a: &Contender, b: &Contender) -> Ordering {
        let key = |Contender { design, evidence, stage, .. }: &Contender| {
            let strain = |it: &Reading| it.strain(&self.targets).map_or(0.0, |it| it.1);
            let strain = evidence.readings.first().map_or(f64::INFINITY, strain);
            let doubt = (*stage == Stage::Doubtful, design.complexity(), *stage);
            let ties = (design.host_memory(), strain, design.pools[0].shape.order);
            (*stage == Stage::Out, self.merit(design), doubt, ties)
        };
        key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal)
    }

    /// Whether routers and offload multiply the members of each family.
    pub(super) fn has_many_relatives(&self) -> bool {
        self.traffic.traits.shares_prefixes
            && self.goal == Goal::Cheapest
            && !self.pays_by_the_batch()
    }

    /// Adds the results of its latest runs, and moves it on as they say.
    pub(super) fn learn(&self, it: &mut Contender, results: Vec<JobResult>) {
        if results.iter().any(Result::is_err) {
            it.stage = Stage::Out;
            return;
        }
        it.evidence.readings.extend(results.into_iter().flatten());
        match self.verdict(&it.evidence) {
            Verdict::Open | Verdict::Met => {}
            Verdict::Doubtful if self.can_look_closer() => it.stage = Stage::Doubtful,
            Verdict::Doubtful | Verdict::Missed => self.fall_back(it),
        }
    }

    /// Moves it to the next best design of its shapes.
    pub(super) fn fall_back(&self, it: &mut Contender) {
        let readings = &it.evidence.readings;
        let missed = readings.iter().find(|it| !it.meets(&self.targets)).unwrap_or(&readings[0]);
        let may_go_on = !it.design.is_split() || it.fallbacks < PAIR_FALLBACKS;
        match self.fallback(&it.design, missed, it.fallbacks).filter(|_| may_go_on) {
            Some(design) => {
                let fallbacks = it.fallbacks + 1;
                // The many relatives that failed alike queue up again, behind the likeliest.
                let has_many = self.has_many_relatives() && !design.is_split();
                let stage = if has_many { Stage::Unscreened } else { Stage::Running };
                *it = Contender { fallbacks, ..Contender::new(design, stage) };
            }
            None => it.stage = Stage::Out,
        }
    }
}

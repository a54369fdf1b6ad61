//! The search, best first. Each shape or pair of shapes stands at the best design that it has not
//! failed at. Only the leaders are simulated, until all of them are confirmed.

use std::collections::{BTreeMap, BTreeSet};

use servesim_base::Result;
use servesim_sim::Role;

use super::Goal;
use super::contender::{Contender, Stage};
use super::design::Design;
use super::evidence::Verdict;
use super::question::Question;
use super::screen::Open;
use super::shape::Shape;
use super::traffic::{HIGHEST_LEVEL, Traffic};
use crate::jobs::Runner;

/// A winner that uses more of a target than this is worth trying with other settings.
const TIGHT: f64 = 0.5;
/// Longer runs are spent only where they could save this share of the cost,
const WORTHWHILE: f64 = 0.08;
/// and on no more designs than this of one cost and type of GPU.
const CLOSER_LOOKS: usize = 2;

pub struct Search<'a, 'r> {
    question: &'a Question,
    runner: &'r mut Runner<'a>,
    /// Best first, at the start of each turn.
    field: Vec<Contender<'a>>,
    /// The designs that got longer runs, each with the figure that tells it from the others.
    looked_at: Vec<(Design<'a>, f64)>,
    /// Whether a winner has been tried above its estimate.
    has_reached: bool,
    /// Whether the best on each type of GPU is confirmed.
    has_winners: bool,
}

impl<'a, 'r> Search<'a, 'r> {
    pub fn new(
        question: &'a Question,
        shapes: &'a [Shape],
        runner: &'r mut Runner<'a>,
    ) -> Result<Self> {
        let whole = shapes.iter().filter(|it| it.role == Role::Aggregated && !it.is_too_slow);
        let hopeful =
            |shape| at(question, shape, *question.values(shape).start(), Stage::Unscreened);
        let mut field = Vec::from_iter(whole.map(hopeful));
        let pairs = question.pairs(shapes, runner)?;
        field.extend(pairs.into_iter().map(|it| Contender::new(it, Stage::Running)));
        Ok(Self {
            question,
            runner,
            field,
            looked_at: Vec::new(),
            has_reached: false,
            has_winners: false,
        })
    }

    /// The confirmed designs that the answer may show, best first.
    pub fn finalists(mut self) -> Result<Vec<Contender<'a>>> {
        let question = self.question;
        // What a batch costs shows only once it has run, so then no family is ruled out.
        let top = if question.pays_by_the_batch() { usize::MAX } else { question.top };
        // The winners come first, as they show how much effort the others deserve.
        self.settle(1)?;
        self.has_winners = true;
        let leaders = self.settle(top)?;
        let finalists = leaders.into_iter().map(|place| self.field[place].clone()).collect();
        self.field = finalists;
        self.drop_needless_offload()?;
        self.field.sort_by(|a, b| question.compare(a, b));
        if question.deadline.is_some() {
            let spent = |it: &Contender| {
                let (cost, seconds) =
                    (question.cost(&it.design), it.evidence.readings[0].figure("duration"));
                let paid = if question.pays_by_the_batch() { cost * seconds } else { cost };
                (paid, it.design.complexity(), seconds)
            };
            self.field.sort_by(|a, b| spent(a).partial_cmp(&spent(b)).expect("costs are numbers"));
        }
        Ok(self.field)
    }

    /// Works until the leaders of the `top` families are confirmed, and returns their places.
    fn settle(&mut self, top: usize) -> Result<BTreeSet<usize>> {
        loop {
            self.field.sort_by(|a, b| self.question.compare(a, b));
            self.report();
            let leaders = self.question.leaders(&self.field, top).all();
            if !self.advance(&leaders)? {
                return Ok(leaders);
            }
        }
    }

    /// Does the cheapest work that is due, and says whether there was any.
    fn advance(&mut self, leaders: &BTreeSet<usize>) -> Result<bool> {
        let question = self.question;
        let among_leaders = |is_due: &dyn Fn(&Contender) -> bool| {
            Vec::from_iter(leaders.iter().copied().filter(|&it| is_due(&self.field[it])))
        };
        let unscreened = among_leaders(&|it| it.stage == Stage::Unscreened);
        let untried = self.untried(leaders);
        let rivals = self.rivals_of_a_tight_winner();
        let open = among_leaders(&|it| {
            it.stage == Stage::Running && question.verdict(&it.evidence) == Verdict::Open
        });
        let doubtful = among_leaders(&|it| it.stage == Stage::Doubtful);
        if !unscreened.is_empty() {
            self.screen(&self.with_hopeful_relatives(&unscreened))?;
        } else if !untried.is_empty() {
            self.confirm(&untried)?;
        } else if !rivals.is_empty() {
            self.screen(&rivals)?;
        } else if !open.is_empty() {
            self.confirm(&open)?;
        } else if let Some(&place) = doubtful.first() {
            self.look_closer(place);
        } else {
            return self.reach_higher();
        }
        Ok(true)
    }

    fn report(&self) {
        let Some(Contender { design, stage: Stage::Running, .. }) = self.field.first() else {
            return;
        };
        let gpus: u32 = design.pools.iter().map(|pool| pool.gpus(self.question.spares)).sum();
        self.runner.progress(&match self.question.goal {
            Goal::Cheapest => format!("trying {gpus} GPUs"),
            Goal::Capacity => format!("trying {:.3} x the load", Traffic::factor(design.level)),
        });
    }

    /// The leaders without a run, and the winner's equals, one of which may leave more room.
    fn untried(&self, leaders: &BTreeSet<usize>) -> Vec<usize> {
        let standing = |it: &Contender| (self.question.merit(&it.design), it.design.complexity());
        let winner = self.field.first().map(standing);
        let mut untried = self.places(Contender::is_untried);
        untried.retain(|it| leaders.contains(it) || winner == Some(standing(&self.field[*it])));
        untried
    }

    /// The winner's relatives that might leave more room on the same GPUs, or end a batch sooner.
    fn rivals_of_a_tight_winner(&self) -> Vec<usize> {
        let question = self.question;
        let is_tight = |it: &&Contender| question.strain(&it.evidence) > TIGHT;
        let winner = self.field.first().filter(|it| is_tight(it) || question.pays_by_the_batch());
        let standing = |it: &Contender| (it.design.family(), question.merit(&it.design));
        let winner = winner.map(standing);
        self.places(|it| it.stage == Stage::Unscreened && winner == Some(standing(it)))
    }

    /// `chosen`, and those of their families that might beat the family's best so far.
    fn with_hopeful_relatives(&self, chosen: &[usize]) -> Vec<usize> {
        let (bests, family) = (self.bests(), |it: &Contender| it.design.pools[0].shape.family);
        let families = BTreeSet::from_iter(chosen.iter().map(|&place| family(&self.field[place])));
        let hopeful = self.places(|it| {
            let best = bests.get(&family(it)).filter(|_| families.contains(&family(it)));
            let value = self.question.value_of(&it.design);
            it.stage == Stage::Unscreened
                && self.is_of_interest(it.design.pools[0].shape, value)
                && best.is_some_and(|&best| value < best)
        });
        BTreeSet::from_iter(hopeful.iter().chain(chosen).copied()).into_iter().collect()
    }

    /// By family of one pool, the hardest value at which a screened shape stands.
    fn bests(&self) -> BTreeMap<usize, i32> {
        let mut bests = BTreeMap::new();
        for Contender { design, stage, .. } in self.field.iter().rev() {
            let shape = design.pools[0].shape;
            match stage {
                _ if design.is_split() => None,
                Stage::Unscreened => None,
                Stage::Out => bests.insert(shape.family, self.question.values(shape).end() + 1),
                _ => bests.insert(shape.family, self.question.value_of(design)),
            };
        }
        bests
    }

    fn places(&self, is_wanted: impl Fn(&Contender<'a>) -> bool) -> Vec<usize> {
        (0..self.field.len()).filter(|&place| is_wanted(&self.field[place])).collect()
    }

    /// Relatives mostly end up alike, so each is first tried just beyond its family's best.
    fn screen(&mut self, chosen: &[usize]) -> Result<()> {
        let (question, bests) = (self.question, self.bests());
        let open = Vec::from_iter(chosen.iter().map(|&place| {
            let design = &self.field[place].design;
            let (shape, hardest) = (design.pools[0].shape, question.value_of(design));
            let easiest = bests.get(&shape.family).map(|&best| {
                let mut easier = (hardest..best).rev();
                easier.find(|&value| self.is_of_interest(shape, value)).unwrap_or(hardest)
            });
            Open { shape, hardest, easiest }
        }));
        let is_worthwhile = Vec::from_iter(open.iter().map(|it| self.is_worth_screening(it)));
        let worthwhile = open.iter().zip(&is_worthwhile).filter(|it| *it.1).map(|it| *it.0);
        let mut passes = question.screen(&Vec::from_iter(worthwhile), self.runner)?.into_iter();
        let passed = is_worthwhile.into_iter().map(|it| if it { passes.next()? } else { None });
        for ((&place, Open { shape, easiest, .. }), passed) in chosen.iter().zip(open).zip(passed) {
            let next = easiest.map(|it| it + 1).filter(|it| question.values(shape).contains(it));
            match (passed, next) {
                (Some(value), _) => self.field[place] = at(question, shape, value, Stage::Running),
                (_, Some(next)) => self.field[place] = at(question, shape, next, Stage::Unscreened),
                (None, None) => self.field[place].stage = Stage::Out,
            }
        }
        Ok(())
    }

    /// Until the winners are known, only a value that could win on its GPUs is of interest.
    fn is_of_interest(&self, shape: &Shape, value: i32) -> bool {
        let hope = at(self.question, shape, value, Stage::Unscreened).design;
        let mut running = self.field.iter().filter(|it| it.stage == Stage::Running);
        let best = running.find(|it| it.design.gpu() == hope.gpu()).filter(|_| !self.has_winners);
        best.is_none_or(|it| self.question.merit(&hope) <= self.question.merit(&it.design))
    }

    /// A large family that cannot win is not tuned further once a member has passed its screen.
    fn is_worth_screening(&self, &Open { shape, easiest, .. }: &Open) -> bool {
        let mut running = self.field.iter().filter(|it| it.stage == Stage::Running);
        let has_passed =
            easiest.is_some() && running.any(|it| it.design.family() == [shape.family]);
        !(self.has_winners && self.question.has_many_relatives() && has_passed)
    }

    /// Gives each of the `chosen` its next runs.
    fn confirm(&mut self, chosen: &[usize]) -> Result<()> {
        let jobs = chosen.iter().map(|&place| &self.field[place]);
        let jobs = Vec::from_iter(jobs.map(|it| self.question.next_jobs(&it.design, &it.evidence)));
        let counts = Vec::from_iter(jobs.iter().map(Vec::len));
        let mut results = self.runner.run(jobs.into_iter().flatten())?.into_iter();
        for (&place, count) in chosen.iter().zip(counts) {
            self.question.learn(&mut self.field[place], results.by_ref().take(count).collect());
        }
        Ok(())
    }

    /// Gives a doubtful contender longer runs if it would be the best on its GPUs by enough.
    fn look_closer(&mut self, place: usize) {
        let (question, Contender { design, evidence, .. }) = (self.question, &self.field[place]);
        let (cost, mark) = (question.cost(design), evidence.readings[0].figure("mean_e2el_ms"));
        let is_beaten = self.field[..place].iter().any(|it| it.design.gpu() == design.gpu());
        let least_growth = design.pools.iter().map(|it| it.cost(0) / f64::from(it.replicas));
        let saves = least_growth.fold(f64::INFINITY, f64::min) >= WORTHWHILE * cost;
        let peers = self
            .looked_at
            .iter()
            .filter(|it| (it.0.gpu(), question.cost(&it.0)) == (design.gpu(), cost));
        let is_new = peers.clone().count() < CLOSER_LOOKS && peers.clone().all(|it| it.1 != mark);
        let is_worth_it = !is_beaten && saves && (is_new || evidence.round > 0);
        match evidence.longer().filter(|_| is_worth_it) {
            Some(longer) => {
                self.looked_at.extend((evidence.round == 0).then(|| (design.clone(), mark)));
                let it = &mut self.field[place];
                (it.evidence, it.stage) = (longer, Stage::Running);
            }
            None => question.fall_back(&mut self.field[place]),
        }
    }

    /// A search for capacity starts from an estimate, which the winner may beat. Says if it did.
    fn reach_higher(&mut self) -> Result<bool> {
        let question = self.question;
        let winner =
            self.field.first().filter(|it| it.stage == Stage::Running && !it.has_fallen_back());
        let may_reach = question.goal == Goal::Capacity && !self.has_reached;
        let Some(winner) = winner.filter(|_| may_reach) else { return Ok(false) };
        self.has_reached = true;
        let mut highest = None;
        for level in winner.design.level + 1..=HIGHEST_LEVEL {
            let mut it = Contender::new(Design { level, ..winner.design.clone() }, Stage::Running);
            let results = self.runner.run(question.next_jobs(&it.design, &it.evidence))?;
            if !results.iter().all(|run| run.as_ref().is_ok_and(|it| it.meets(&question.targets))) {
                break;
            }
            question.learn(&mut it, results);
            highest = Some(it);
        }
        let is_higher = highest.is_some();
        self.field.extend(highest);
        Ok(is_higher)
    }

    /// Takes offload away from the finalists that pass without it.
    fn drop_needless_offload(&mut self) -> Result<()> {
        for place in self.places(|it| it.design.pools[0].offloads) {
            let mut plain = Contender::new(self.field[place].design.clone(), Stage::Running);
            plain.design.pools[0].offloads = false;
            plain.evidence = self.field[place].evidence.again();
            while self.question.verdict(&plain.evidence) == Verdict::Open {
                let jobs = self.question.next_jobs(&plain.design, &plain.evidence);
                let Ok(readings) =
                    self.runner.run(jobs)?.into_iter().collect::<Result<Vec<_>, _>>()
                else {
                    break;
                };
                plain.evidence.readings.extend(readings);
            }
            if self.question.verdict(&plain.evidence) == Verdict::Met {
                self.field[place] = plain;
            }
        }
        Ok(())
    }
}

fn at<'a>(question: &Question, shape: &'a Shape, value: i32, stage: Stage) -> Contender<'a> {
    let (pool, level) = question.point(shape, value);
    Contender::new(Design { pools: vec![pool], level }, stage)
}

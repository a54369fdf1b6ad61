//! How much more load a design takes, and what gives way then.

use servesim_base::Result;
use servesim_sim::Stability;

use super::Goal;
use super::boundary::Boundary;
use super::contender::Contender;
use super::design::Design;
use super::evidence::Trial;
use super::question::Question;
use super::screen::MOST_USAGE;
use super::traffic::{LEVELS_PER_DOUBLING, Traffic};
use crate::jobs::{Criteria, Flaw, Job, JobResult, Reading, Required, Runner};

/// The search ends at 16 times the load.
const MOST_LEVELS: i32 = 4 * LEVELS_PER_DOUBLING;

pub struct Headroom {
    /// The further load at which the targets still hold, as a share of the planned load.
    pub share: f64,
    /// The first level above the design's that fails, if any does.
    failing_level: Option<i32>,
}

impl Question {
    /// That of each confirmed contender, on the first seed. A batch has one only with a deadline.
    pub(super) fn headrooms(
        &self,
        confirmed: &[&Contender],
        runner: &mut Runner,
    ) -> Result<Vec<Option<Headroom>>> {
        if self.traffic.is_batch {
            let of = |it: &&Contender| {
                let share = self.deadline? / it.evidence.readings[0].figure("duration") - 1.0;
                Some(Headroom { share, failing_level: None })
            };
            return Ok(confirmed.iter().map(of).collect());
        }
        let designs = Vec::from_iter(confirmed.iter().map(|it| &it.design));
        let at = |index: usize, value: i32| Design {
            level: designs[index].level - value,
            ..designs[index].clone()
        };
        let passes = |_, run: &JobResult| run.as_ref().is_ok_and(|it| it.meets(&self.targets));
        // A design at its capacity has just failed at the next level, on one seed or another.
        if self.goal == Goal::Capacity {
            let none = |it: &&Design| self.headroom(it, 0, Some(-1));
            return Ok(designs.iter().map(none).collect());
        }

        // Short runs, which take the stability on trust, show how far the targets could hold.
        let stability = Required::NotOverloaded;
        let hasty = Criteria { least_lifetimes: 1.0, stability, ..self.criteria(true) };
        let stride = LEVELS_PER_DOUBLING / 4;
        let mut searches =
            Vec::from_iter(designs.iter().map(|design| {
                Boundary::new(-self.levels_to(design, MOST_USAGE)..=0, -stride, stride)
            }));
        let job = |index, value| self.first_job(&at(index, value), hasty.clone());
        Boundary::find_all(&mut searches, runner, job, passes)?;

        // Whole runs show how much of that is sustained.
        let mut searches = Vec::from_iter(searches.iter().zip(&designs).map(|(search, design)| {
            let hope = search.passed().unwrap_or(0);
            Boundary::new(hope..=-1, hope.max(-self.levels_to(design, 1.0)), 1)
        }));
        let job = |index: usize, value| {
            let (design, first) = (at(index, value), &confirmed[index].evidence.readings[0]);
            let trial = Trial { prompts: first.num_prompts, ..Trial::FIRST };
            Job::new(self.sampled(&design, first, trial), Some(self.criteria(true)))
        };
        Boundary::find_all(&mut searches, runner, job, passes)?;
        let found = searches.iter().map(|search| search.passed().unwrap_or(0)).zip(designs);
        Ok(found
            .map(|(it, design)| self.headroom(design, it, (it > -MOST_LEVELS).then_some(it - 1)))
            .collect())
    }

    /// The levels of load that would bring its busiest pool to a `usage`, by its step times.
    fn levels_to(&self, design: &Design, usage: f64) -> i32 {
        let usages = design.pools.iter().filter_map(|&pool| self.usage(pool, design.level));
        let levels = usages.map(|it| Traffic::level(usage / it));
        levels.fold(MOST_LEVELS, i32::min).max(0)
    }

    /// From the values of a search, which are minus the levels above the design's.
    fn headroom(&self, design: &Design, passed: i32, failed: Option<i32>) -> Option<Headroom> {
        let share = self.traffic.peak * Traffic::factor(-passed) - 1.0;
        Some(Headroom { share, failing_level: failed.map(|value| design.level - value) })
    }

    /// What breaks first when `design` gets more load than its `headroom`, and why.
    pub(super) fn limit(
        &self,
        design: &Design,
        headroom: &Headroom,
        runner: &mut Runner,
    ) -> Result<Option<String>> {
        let failing = headroom.failing_level.map(|level| Design { level, ..design.clone() });
        let results = runner.run(failing.map(|it| self.first_job(&it, self.criteria(false))))?;
        let reading = results.into_iter().flatten().next();
        Ok(reading.map(|reading| format!("with more load, {}", self.failure(&reading))))
    }

    /// What is wrong with a run that failed.
    pub(super) fn failure(&self, reading: &Reading) -> String {
        let missed = reading.strain(&self.targets).filter(|it| it.1 > 1.0);
        let what = match (reading.flaw, missed) {
            (Some(Flaw::Dropped), _) => return "requests are turned away or time out".to_owned(),
            (Some(_), _) if reading.stability == Stability::Overloaded => {
                "it is overloaded".to_owned()
            }
            (Some(_), _) if self.traffic.is_closed_loop() => {
                "clients wait for their turn".to_owned()
            }
            (Some(_), _) => "it is too near its capacity to settle".to_owned(),
            (None, Some((target, _))) => format!("{target} is missed"),
            (None, None) => "a target is missed on some seeds".to_owned(),
        };
        format!("{what}; the bottleneck is {}", reading.bottleneck)
    }
}

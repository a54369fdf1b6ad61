//! A stage's times for a run of decode steps, in which only attention changes.

use servesim_base::Nanos;
use servesim_engine::{Batch, DecodeRun};

use super::{Run, Stage};
use crate::breakdown::Part;
use crate::host::Launch;

impl Stage {
    /// Fills in what [`Stage::visit`] would give for the steps from `first` on, as far as each kind
    /// of attention stays on one line, and returns how many those are. It records nothing.
    #[inline(always)]
    pub fn forecast(&mut self, first: &Batch, growing: u32, times: &mut [Nanos]) -> usize {
        let ((launch, tokens), mut steps) = (self.graphs.fit(first), times.len());
        let fixed = self.visit_fixed(first, Run { launch, tokens, mean_tokens: tokens }, 0).time;
        let launching = self.launcher.launching(launch, first);
        times.fill(fixed + launching.fixed_gaps(fixed).unwrap_or_default());
        for kind in &mut self.attention[0] {
            let Some(line) = kind.line(first, launch != Launch::Graph, &self.sources) else {
                return 0;
            };
            let growth = kind.growth(first.sequences(), growing);
            steps = line.steps(growth).min(steps as u64) as usize;
            (0..).zip(&mut times[..steps]).for_each(|(step, time)| *time += line.at(step * growth));
        }
        if launching.fixed_gaps(fixed).is_none() {
            times[..steps].iter_mut().for_each(|time| *time += launching.gaps(*time));
        }
        steps
    }

    /// Records steps that were forecast to take `times`, and returns their unmeasured time.
    #[inline(always)]
    pub fn commit(&mut self, first: &Batch, growing: u32, times: &[Nanos]) -> Nanos {
        let ((launch, tokens), steps) = (self.graphs.fit(first), times.len() as u64);
        let fixed = self.visit_fixed(first, Run { launch, tokens, mean_tokens: tokens }, steps);
        let mut unmeasured = fixed.unmeasured * steps;
        let mut rest = times.iter().copied().sum::<Nanos>() - fixed.time * steps;
        // The last kind took what is left, unless the gaps depend on it.
        let (kinds, gaps) = (
            self.attention[0].len(),
            self.launcher.launching(launch, first).fixed_gaps(fixed.time),
        );
        for (index, kind) in self.attention[0].iter_mut().enumerate() {
            let line = kind.line(first, launch != Launch::Graph, &self.sources);
            let line = line.expect("the steps were forecast");
            let growth = kind.growth(first.sequences(), growing);
            let time = match gaps.filter(|_| index + 1 == kinds) {
                Some(gaps) => rest - gaps * steps,
                None => (0..steps).map(|step| line.at(step * growth)).sum(),
            };
            (rest, unmeasured) = (rest - time, unmeasured + kind.spend(&line, time, 1).unmeasured);
        }
        self.gaps += rest;
        unmeasured
    }

    /// [`Stage::forecast`] for several ranks.
    pub fn forecast_together(&mut self, run: &DecodeRun<'_>, times: &mut [Nanos]) -> usize {
        let launch = self.visit_run(run, times.len(), 0);
        let (launching, slowest) =
            (self.launcher.launching(launch, &run.ranks[0]), &self.by_step[0]);
        for (time, kernels) in times.iter_mut().zip(slowest) {
            *time = kernels.time + launching.gaps(kernels.time);
        }
        slowest.len()
    }

    /// [`Stage::commit`] for several ranks.
    pub fn commit_together(&mut self, run: &DecodeRun<'_>, times: &[Nanos]) -> Nanos {
        self.visit_run(run, times.len(), 1);
        let kernels = self.by_step[0].iter().fold(Part::default(), |sum, &it| sum + it);
        self.slowest += kernels.time;
        self.gaps += times.iter().copied().sum::<Nanos>() - kernels.time;
        kernels.unmeasured
    }

    /// Everything in a step of decodes that does not depend on their contexts.
    #[inline(always)]
    fn visit_fixed(&mut self, batch: &Batch, run: Run, uses: u64) -> Part {
        self.visit_cells(batch, run, uses) + self.visit_additions(batch, run.tokens, uses)
    }

    /// Finds the slowest rank's kernel time in up to `steps` steps, and records all `uses` times.
    fn visit_run(&mut self, run: &DecodeRun<'_>, steps: usize, uses: u64) -> Launch {
        let (launch, run_of) = self.runs_of(run.ranks);
        self.by_step[0].clear();
        self.by_step[0].resize(steps, Part::default());
        for (rank, (first, &growing)) in run.ranks.iter().zip(run.growing).enumerate() {
            let fixed = self.visit_fixed(first, run_of(first), uses * steps as u64);
            let [slowest, own] = &mut self.by_step;
            own.clear();
            own.resize(slowest.len(), fixed);
            for kind in self.attention[rank].iter_mut().filter(|_| first.tokens() > 0) {
                let Some(line) = kind.line(first, launch != Launch::Graph, &self.sources) else {
                    slowest.clear();
                    return launch;
                };
                let growth = kind.growth(first.sequences(), growing);
                own.truncate(line.steps(growth).min(steps as u64) as usize);
                for (step, part) in (0..).zip(own.iter_mut()) {
                    *part = *part + kind.spend(&line, line.at(step * growth), uses);
                }
            }
            slowest.truncate(own.len());
            for (slowest, &own) in slowest.iter_mut().zip(own.iter()) {
                *slowest = std::cmp::max_by_key(*slowest, own, |it| it.time);
            }
        }
        launch
    }
}

//! When nothing meets the targets: the designs that come nearest.

use std::collections::BTreeSet;

use servesim_base::{Error, Result};
use servesim_sim::Role;

use super::Goal;
use super::contender::{Contender, Stage};
use super::design::{Design, Pool};
use super::question::Question;
use super::shape::Shape;
use super::shapes::product;
use super::traffic::LEVELS_PER_DOUBLING;
use crate::jobs::Runner;

/// The pairs of pools that are tried, at most.
const PAIRS: usize = 24;
/// With no load given, the misses are at this much less than a busy one.
const LIGHT_LOAD: i32 = 5 * LEVELS_PER_DOUBLING;

impl Question {
    /// Every shape at its largest, run to the end. The nearest of `top` families, nearest first.
    pub(super) fn nearest_misses<'a>(
        &self,
        shapes: &[&'a Shape],
        top: usize,
        runner: &mut Runner,
    ) -> Result<Vec<Contender<'a>>> {
        let designs = self.largest(shapes);
        let results = runner
            .run(designs.iter().map(|design| self.first_job(design, self.criteria(false))))?;
        let refusal = results.iter().find_map(|result| result.clone().err());
        let ran = designs.into_iter().zip(results).filter_map(|(design, run)| {
            let mut miss = Contender::new(design, Stage::Running);
            miss.evidence.readings.push(run.ok()?);
            Some(miss)
        });
        let mut misses = Vec::from_iter(ran);
        misses.sort_by(|a, b| self.distance(a).total_cmp(&self.distance(b)));
        let mut families = BTreeSet::new();
        misses.retain(|it| families.insert(it.design.family()));
        misses.truncate(top);

        // One that passed this run failed on another seed, which is the miss to show.
        for Contender { design, evidence, .. } in &mut misses {
            if evidence.readings[0].meets(&self.targets) {
                let results = runner.run(self.remaining_jobs(design, evidence))?;
                let readings: Result<Vec<_>, _> = results.into_iter().collect();
                evidence.readings.extend(readings.map_err(Error::new)?);
            }
        }
        misses.sort_by(|a, b| self.distance(a).total_cmp(&self.distance(b)));
        if misses.is_empty() {
            return Err(refusal.map_or_else(|| self.too_few_gpus(), Error::new));
        }
        Ok(misses)
    }

    /// A design that is merely too slow is nearer than any that cannot keep up or drops requests.
    fn distance(&self, Contender { evidence, .. }: &Contender) -> f64 {
        const FAR: f64 = 1e12;
        match evidence.readings.iter().find(|it| it.flaw.is_some()) {
            Some(flawed) => FAR * (1.0 + 1.0 / (1.0 + flawed.figure("output_throughput"))),
            None => self.strain(evidence),
        }
    }

    fn largest<'a>(&self, shapes: &[&'a Shape]) -> Vec<Design<'a>> {
        let design = |pools: Vec<Pool<'a>>| {
            let light = self.traffic.busy_level(1) - LIGHT_LOAD;
            Design { pools, level: if self.goal == Goal::Capacity { light } else { 0 } }
        };
        let of = |role| {
            let all = shapes.iter().copied().filter(|shape| shape.role == role);
            // The likeliest router stands for the others.
            let router = all.clone().next().and_then(Shape::router);
            Vec::from_iter(all.filter(|shape| shape.router() == router))
        };
        let whole = of(Role::Aggregated)
            .into_iter()
            .filter_map(|shape| Some(design(vec![Pool::new(shape, *shape.counts.last()?)])));
        let (prefill, decode) = (of(Role::Prefill), of(Role::Decode));
        let pairs = product(&prefill, &decode).filter(|(a, b)| a.shared == b.shared);
        let mut split = Vec::from_iter(pairs.filter_map(|(&prefill, &decode)| {
            let smallest = [prefill, decode].map(Pool::smallest);
            Some(design(smallest.into())).filter(|it| self.has_gpus_for(it))
        }));
        // Latency falls with TP.
        split.sort_by_key(|it| {
            std::cmp::Reverse(it.pools[0].shape.layout.tp * it.pools[1].shape.layout.tp)
        });
        whole.chain(split.into_iter().take(PAIRS).map(|it| self.filled(it))).collect()
    }

    /// A pair, with its smaller pool grown for as long as there are GPUs.
    fn filled<'a>(&self, mut design: Design<'a>) -> Design<'a> {
        loop {
            let decode_is_smaller = design.pools[1].gpus(0) < design.pools[0].gpus(0);
            let grown = |pool| self.grown(&design, pool);
            match grown(decode_is_smaller).or_else(|| grown(!decode_is_smaller)) {
                Some(larger) => design = larger,
                None => return design,
            }
        }
    }
}

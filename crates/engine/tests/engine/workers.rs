//! Replicas on several threads, against the same on one.

use proptest::option;
use proptest::prelude::*;
use servesim_base::{Nanos, Result};
use servesim_engine::offline::{self, Load};
use servesim_engine::router::Random;
use servesim_engine::{Batch, ClusterConfig, Request, Run, StepCost, StepTime};

use crate::cases::featured_case;
use crate::stalls::ten_blocks_of_four;
use crate::{Case, Log, cluster, seeded};

/// Counts its steps, and refuses the one that it is told to.
#[derive(Clone)]
struct Counting {
    case: Case,
    steps: u64,
    refuses: Option<u32>,
}

impl StepCost for Counting {
    fn price(&mut self, ranks: &[Batch]) -> Result<StepTime> {
        self.steps += 1;
        match self.refuses.filter(|&tokens| ranks[0].prefill.tokens >= tokens) {
            Some(_) => Err(servesim_base::Error::new(format!("{}", ranks[0].prefill.tokens))),
            None => self.case.price(ranks),
        }
    }
}

/// The log, the run, and the steps that the workers took.
fn play(
    cost: &Counting,
    workers: usize,
    [timeout, interval]: [Option<u64>; 2],
) -> (Log, Result<Run>, u64) {
    let (case, timeout) = (&cost.case, timeout.map(Nanos));
    let entry = case.pool(5, cost.clone(), Random { seed: 3 });
    let config = ClusterConfig { timeout, truncate: false, ..cluster(entry) };
    let (mut copies, mut log) = (vec![cost.clone(); workers], Log::default());
    (log.skips_steps, log.interval) = (true, interval.map(Nanos));
    let costs = copies.iter_mut().map(|it| it as &mut (dyn StepCost + Send)).collect();
    let load = Load { requests: &mut case.requests.iter().cloned(), max_concurrency: None };
    let run = offline::run(config, load, costs, &mut log);
    (log, run, copies.iter().map(|it| it.steps).sum())
}

/// The case's requests over and over, so that they fill several rounds.
fn repeated(mut case: Case, count: u64, gap: u64) -> Case {
    let request = |(id, it): (u64, &Request)| {
        Request::new(id, Nanos(id * gap), it.input_tokens, it.output_tokens.min(6))
    };
    case.requests = (0..count).zip(case.requests.iter().cycle()).map(request).collect();
    case
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded(6) })]

    #[test]
    fn workers_equal_one_thread(
        case in featured_case(),
        (workers, gap) in (1..4usize, 0..40_000u64),
        timeout in option::of(1..400_000u64),
        interval in option::of(20_000..400_000u64),
    ) {
        let cost = Counting { case: repeated(case, 1200, gap), steps: 0, refuses: None };
        let (alone, run, _) = play(&cost, 0, [timeout, interval]);
        let (split, split_run, steps) = play(&cost, workers, [timeout, interval]);
        prop_assert_eq!(alone.order, split.order);
        prop_assert_eq!((alone.outcomes, alone.dropped), (split.outcomes, split.dropped));
        prop_assert_eq!(alone.samples, split.samples);
        prop_assert!(run == split_run);
        prop_assert!(run.is_err() || run?.pools[0].steps.steps == steps);
    }
}

#[test]
fn the_first_failure_is_the_one_that_one_thread_meets() {
    let mut case = repeated(ten_blocks_of_four(&[(4, 2)]), 6000, 50_000);
    for (id, tokens) in [(700, 9), (703, 10), (705, 11), (709, 12)] {
        case.requests[id].input_tokens = tokens;
    }
    let cost = Counting { case, steps: 0, refuses: Some(9) };
    let [(alone, run, _), (split, split_run, _)] =
        [0, 3].map(|workers| play(&cost, workers, [None; 2]));
    assert_eq!(run.unwrap_err(), split_run.unwrap_err());
    assert_eq!(alone.order, split.order);
}

//! Ranks, stages, routers, transfers, time-outs, conversations and scaling.

use proptest::prelude::*;
use proptest::{collection, option};
use servesim_base::{Nanos, Result};
use servesim_engine::router::{
    BySession, LeastLoaded, PowerOfTwo, PrefixAware, Random, RoundRobin,
};
use servesim_engine::{
    Autoscaler, Batch, Dropped, Fleet, LinearCost, Offload, Pool, Request, Router, Rules, Run,
    ScalingMetric, SglangRules, StepCost, StepTime, Transfer,
};

use crate::cases::any_case;
use crate::offload::{SGLANG, offload};
use crate::stalls::ten_blocks_of_four;
use crate::{Case, Log, fleet, seeded};

/// Everything around the replicas.
#[derive(Debug, Clone)]
struct Surroundings {
    replicas: u32,
    ranks: u32,
    stages: u32,
    router: usize,
    routes_to_ranks: bool,
    router_delay: u64,
    max_queued: Option<u32>,
    scaling_target: Option<u32>,
    decode_replicas: Option<u32>,
    timeout: Option<u64>,
    max_concurrency: Option<u32>,
    offload: Option<Offload>,
    pauses: Vec<Option<u64>>,
}

prop_compose! {
    fn surroundings()(
        (replicas, ranks, stages) in (1..4u32, 1..3u32, prop_oneof![Just(1), 1..4u32]),
        (router, router_delay) in (0..6usize, prop_oneof![Just(0), 0..100_000u64]),
        routes_to_ranks in any::<bool>(),
        max_queued in option::weighted(0.2, 1..4u32),
        scaling_target in option::weighted(0.3, 1..4u32),
        decode_replicas in option::weighted(0.6, 1..3u32),
        timeout in option::weighted(0.4, 1..400_000u64),
        max_concurrency in option::weighted(0.3, 1..9u32),
        offload in option::weighted(0.6, offload()),
        pauses in collection::vec(option::weighted(0.3, 0..50_000u64), 24),
    ) -> Surroundings {
        Surroundings {
            replicas, ranks, stages, router, routes_to_ranks, router_delay, max_queued,
            scaling_target, decode_replicas, timeout, max_concurrency, offload, pauses,
        }
    }
}

impl Surroundings {
    fn router(&self) -> Box<dyn Router> {
        match self.router {
            0 => Box::new(RoundRobin::default()),
            1 => Box::new(Random { seed: 1 }),
            2 => Box::new(LeastLoaded),
            3 => Box::new(PowerOfTwo { seed: 1 }),
            4 => Box::new(BySession),
            _ => Box::new(PrefixAware::new(2.0)),
        }
    }

    fn surround<'a>(&self, mut pool: Pool<'a>) -> Pool<'a> {
        (pool.replica.ranks, pool.replica.offload) = (self.ranks, self.offload);
        let autoscaler = self.scaling_target.map(|target| scaler(target.into(), 40_000, 60_000));
        let (router_delay, max_queued) = (Nanos(self.router_delay), self.max_queued);
        Pool { routes_to_ranks: self.routes_to_ranks, router_delay, max_queued, autoscaler, ..pool }
    }

    fn play(&self, case: &mut Case, log: Log) -> Result<(Log, Run)> {
        case.priority = false;
        case.config.kv.prefix_caching |= self.offload.is_some();
        case.config.pipeline_stages = self.stages;
        case.config.async_scheduling &= self.stages == 1;
        for (request, pause) in case.requests.iter_mut().zip(&self.pauses).skip(1) {
            request.pause = pause.map(Nanos);
            request.arrival = pause.map_or(request.arrival, |_| Nanos::ZERO);
        }
        let ([mut cost, mut decode_cost], [mut router, mut decode_router]) =
            ([case.clone(), case.clone()], [self.router(), self.router()]);
        let transfer = Transfer { sending: Nanos(300), receiving: Nanos(200), latency: Nanos(900) };
        let decode =
            case.pool(self.decode_replicas.unwrap_or(1), &mut decode_cost, &mut *decode_router);
        case.play_into(
            log,
            Fleet {
                decode: self.decode_replicas.map(|_| (self.surround(decode), transfer)),
                max_concurrency: self.max_concurrency,
                timeout: self.timeout.map(Nanos),
                ..fleet(self.surround(case.pool(self.replicas, &mut cost, &mut *router)))
            },
        )
    }
}

fn scaler(target: f64, interval: u64, start_up: u64) -> Autoscaler {
    Autoscaler {
        metric: ScalingMetric::Requests,
        target,
        min_replicas: 1,
        max_replicas: 4,
        interval: Nanos(interval),
        start_up: Nanos(start_up),
        cool_down: Nanos::ZERO,
        least_step: Nanos::ZERO,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, ..seeded(2) })]

    #[test]
    fn cruising_equals_taking_each_step(mut case in any_case(), mut surroundings in surroundings()) {
        (surroundings.ranks, surroundings.stages) = (1, 1);
        let (log, run) = surroundings.play(&mut case, Log::default())?;
        let unwatched = Log { skips_steps: true, ..Log::default() };
        let (cruised, cruised_run) = surroundings.play(&mut case, unwatched)?;
        prop_assert_eq!((log.outcomes, log.dropped), (cruised.outcomes, cruised.dropped));
        prop_assert!(run == cruised_run);
    }

    /// Blocks are audited after every step, and the run asserts that no transfer is left over.
    #[test]
    fn requests_are_conserved_across_transfers_aborts_offload_and_scaling(
        mut case in any_case(),
        surroundings in surroundings(),
    ) {
        let (log, _) = surroundings.play(&mut case, Log::default())?;
        let mut ended = Vec::from_iter(log.dropped.iter().map(|it| it.0));
        ended.extend(log.outcomes.iter().map(|it| it.id));
        ended.sort();
        prop_assert_eq!(ended, Vec::from_iter(0..case.requests.len() as u64));
        for it in &log.outcomes {
            let request = &case.requests[it.id as usize];
            let room = case.config.max_model_len - request.input_tokens;
            prop_assert_eq!(it.output_tokens, request.output_tokens.min(room));
            let times = [it.arrival, it.admitted, it.prefilled, it.transfer_start, it.first_token];
            prop_assert!(times.is_sorted() && it.first_token <= it.finish);
            prop_assert!(it.host_tokens + it.disk_tokens <= it.cached_tokens);
            let previous = log.outcomes.iter().find(|other| other.id + 1 == it.id);
            if let Some((pause, previous)) = request.pause.zip(previous) {
                let late = it.arrival.0.checked_sub((previous.finish + pause).0);
                prop_assert!(late.is_some_and(|late| late <= 4 * case.host.0), "{late:?}");
            }
        }
    }
}

pub const STEP: LinearCost = LinearCost { base: Nanos(1000), per_token: Nanos::ZERO };

fn roomy(lengths: &[(u32, u32)]) -> Case {
    let mut case = ten_blocks_of_four(lengths);
    case.config.kv.blocks = 1000;
    case
}

fn first_tokens(log: &Log) -> Vec<u64> {
    log.outcomes.iter().map(|it| it.first_token.0).collect()
}

#[test]
fn a_pipeline_takes_one_slot_per_batch_and_a_bubble_of_one_per_further_stage() {
    struct FourStages;
    impl StepCost for FourStages {
        fn price(&mut self, _: &[Batch]) -> Result<StepTime> {
            Ok(StepTime::pipelined(Nanos::ZERO, [Nanos(1000); 4]))
        }
    }
    // A prompt of six chunks, then two tokens that each cross the whole pipeline alone.
    let mut case = roomy(&[(6 * 16, 3)]);
    case.config.pipeline_stages = 4;
    let (log, _) = case.play(fleet(case.pool(1, &mut FourStages, &mut LeastLoaded))).unwrap();
    assert_eq!(log.outcomes[0].first_token, Nanos((6 + 4 - 1) * 1000));
    assert_eq!(log.outcomes[0].finish, Nanos(9000 + 2 * 4000));
}

#[test]
fn ranks_wait_for_the_slowest() {
    let case = roomy(&[(16, 1), (2, 1)]);
    let (mut cost, mut router) = (LinearCost { per_token: Nanos(10), ..STEP }, LeastLoaded);
    let mut pool = case.pool(1, &mut cost, &mut router);
    pool.replica.ranks = 2;
    assert_eq!(first_tokens(&case.play(fleet(pool)).unwrap().0), [1160, 1160]);
}

fn disaggregated(prefill: &Case, decode: &Case, transfer: Transfer) -> Log {
    let ([cost, decode_cost], [router, decode_router]) =
        (&mut [STEP; 2], &mut [LeastLoaded, LeastLoaded]);
    let decode = Some((decode.pool(1, decode_cost, decode_router), transfer));
    prefill.play(Fleet { decode, ..fleet(prefill.pool(1, cost, router)) }).unwrap().0
}

#[test]
fn transfers_queue_on_a_link() {
    let case = roomy(&[(8, 2), (8, 2)]);
    let transfer = Transfer { sending: Nanos(50), receiving: Nanos(100), latency: Nanos(7) };
    // One step computes both prompts, and each is two blocks.
    assert_eq!(first_tokens(&disaggregated(&case, &case, transfer)), [1207, 1407]);
}

#[test]
fn a_full_decode_pool_holds_up_prefill() {
    let mut prefill = ten_blocks_of_four(&[(16, 11); 3]);
    prefill.config.kv.blocks = 4;
    let mut decode = roomy(&[]);
    decode.config.max_num_seqs = 1;
    let log = disaggregated(&prefill, &decode, Transfer::default());
    // The second prompt is done at 2 us, and its blocks stay until the first output ends at 11 us.
    assert_eq!(log.outcomes[1].transfer_start, Nanos(11_000));
    assert_eq!(log.outcomes[2].admitted, Nanos(11_000));
}

#[test]
fn sglang_keeps_room_for_output_when_it_takes_a_prompt_over() {
    let second_transfer = |reserved_decode_tokens| {
        let mut decode = ten_blocks_of_four(&[]);
        decode.config.rules = Rules::Sglang(SglangRules { reserved_decode_tokens, ..SGLANG });
        let log = disaggregated(&roomy(&[(8, 5), (8, 5)]), &decode, Transfer::default());
        log.outcomes[1].transfer_start.0
    };
    // Two prompts leave six blocks: three for each output, but not four.
    assert_eq!([12, 16].map(second_transfer), [1000, 5000]);
}

#[test]
fn a_full_queue_rejects_and_a_client_gives_up() {
    let mut case = roomy(&[(4, 50), (4, 2), (4, 2)]);
    case.config.max_num_seqs = 1;
    case.requests[1].arrival = Nanos(4500);
    case.requests[2].arrival = Nanos(4600);
    let (mut cost, mut router) = (STEP, LeastLoaded);
    let pool = Pool { max_queued: Some(1), ..case.pool(1, &mut cost, &mut router) };
    let (log, _) = case.play(Fleet { timeout: Some(Nanos(10_000)), ..fleet(pool) }).unwrap();
    assert_eq!(log.dropped, [(2, Dropped::QueueFull), (0, Dropped::TimedOut)]);
    assert_eq!(log.outcomes[0].finish, Nanos(12_000));
}

#[test]
fn a_stale_router_herds_requests_onto_one_replica() {
    let case = roomy(&[(4, 1); 4]);
    let replicas_used = |delay| {
        let (mut cost, mut router) = (STEP, LeastLoaded);
        let pool = Pool { router_delay: Nanos(delay), ..case.pool(4, &mut cost, &mut router) };
        case.play(fleet(pool)).unwrap().0.steps.len()
    };
    assert_eq!([0, 1].map(replicas_used), [4, 1]);
}

#[test]
fn a_replica_is_paid_for_from_its_order_until_it_has_drained() {
    let mut case = roomy(&[(4, 15), (4, 15)]);
    case.requests.push(Request::new(2, Nanos(14_000), 4, 12));
    case.requests.push(Request::new(3, Nanos(39_000), 4, 1));
    let (mut cost, mut router) = (STEP, LeastLoaded);
    let autoscaler = Some(scaler(1.0, 10_000, 3000));
    let pool = Pool { autoscaler, ..case.pool(1, &mut cost, &mut router) };
    let (log, run) = case.play(fleet(pool)).unwrap();
    // Ordered at 10 us and serving at 13, it is retired at 20 and done with its request at 26.
    assert!(log.steps.iter().any(|step| step.replica == 1 && step.start == Nanos(14_000)));
    assert_eq!(run.pools[0].peak_replicas, 2);
    assert!((run.pools[0].replica_seconds - (40e-6 + 16e-6)).abs() < 1e-12);
}

//! One scheduler: the queues and the KV cache that every engine has, and what happens to requests
//! around a step. An engine's [`Planner`] decides what a step holds, and `output` applies its result.

mod abort;
mod encoder;
mod fast_path;
mod lora;
mod offload;
mod output;
mod overtaking;
mod pooling;
mod sequence;
mod stall;
mod transfer;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use servesim_base::{Nanos, Result};
use slab::Slab;

use self::abort::Deadlines;
use self::encoder::EncoderCache;
use self::fast_path::{DecodeBatch, Shape};
use self::lora::Adapters;
use self::offload::Tiers;
pub use self::output::{EngineOutput, Outputs};
pub use self::sequence::{Part, Path, Sequence, Slot};
use self::transfer::Transfers;
use crate::kv::{Blocks, KvCache};
use crate::{Batch, Offload, Request, SchedulerConfig, SchedulingPolicy};

/// The place of the first request, which leaves as many ahead of it as behind.
const FIRST_PLACE: u64 = 1 << 63;

/// A waiting request's rank, place and slot.
type Queued = Reverse<(i64, u64, Slot)>;

/// One engine's scheduling rules, with whatever it remembers from step to step.
pub trait Planner {
    /// Fills [`Scheduler::plan`], admitting and preempting as it goes.
    fn plan(&mut self, sched: &mut Scheduler<'_>, now: Nanos);

    /// Whether a step would hold nothing but a token of each running request, memory allowing.
    fn only_decodes(&self, sched: &Scheduler<'_>) -> bool {
        sched.budget_holds_decodes() && sched.admits_nobody()
    }

    /// Whether the next step starts with running requests in their order, so that [`Planner::plan`]
    /// can go on from those that the fast path has put in one.
    fn continues_after_decodes(&self, sched: &Scheduler<'_>) -> bool;

    /// Whether it then need not hear of those that are sure to finish.
    fn skips_finishing(&self, sched: &Scheduler<'_>) -> bool {
        self.continues_after_decodes(sched)
    }

    /// The fast path has launched `steps` steps without it.
    fn decoded(&mut self, _steps: u32) {}

    /// A request that it planned has got tokens, which may have `finished` it.
    fn sampled(&mut self, _sched: &mut Scheduler<'_>, _slot: Slot, _finished: bool) {}

    /// The blocks that must stay free once the request in `slot` has room for remote KV.
    fn transfer_headroom(&self, _sched: &mut Scheduler<'_>, _slot: Slot) -> u64 {
        0
    }
}

/// One request's part in a step.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub slot: Slot,
    pub id: u64,
    /// Drafts included, cache hits not.
    pub tokens: u32,
    pub drafts: u32,
    /// Whether it yields an output: a token, or the end of a pooled request.
    pub samples: bool,
    /// If it has left the fast path, its place there. Those come first in a step.
    order: u64,
}

impl Entry {
    pub fn new(slot: Slot, id: u64, tokens: u32, drafts: u32) -> Self {
        Self { slot, id, tokens, drafts, samples: false, order: u64::MAX }
    }
}

/// A step whose output has not been applied.
#[derive(Debug)]
pub struct InFlight {
    /// Which of [`Scheduler::decodes`] it holds, before its entries.
    decodes: usize,
    pub entries: Vec<Entry>,
}

pub struct Scheduler<'a> {
    pub config: Arc<SchedulerConfig>,
    policy: Arc<dyn SchedulingPolicy + Send + 'a>,
    pub kv: KvCache,
    pub sequences: Slab<Sequence>,
    /// By rank, then by place.
    pub waiting: BinaryHeap<Queued>,
    /// Those that are out of the queue while a step is planned.
    passed_over: Vec<Queued>,
    /// In order of latest admission.
    pub running: Vec<Slot>,
    /// The step being planned.
    pub plan: Vec<Entry>,
    /// Requests preempted while planning it.
    pub preempted: Vec<u64>,
    /// Those admitted for the first time, with their prefix hits.
    pub admitted: Vec<(u64, u32)>,
    /// Oldest first.
    pub in_flight: VecDeque<InFlight>,
    /// The head of the queue was refused for memory, and none has been freed since. Never set with
    /// a sliding window, which frees blocks as it goes.
    pub head_is_blocked: bool,
    pub transfers: Transfers,
    /// The requests on the fast path: a batch for each microbatch of a pipeline.
    decodes: Vec<DecodeBatch>,
    /// The one that the next step holds.
    turn: usize,
    /// The running requests that are not [`Path::Planned`].
    decoding: usize,
    /// The steps in flight that have entries.
    planned_steps: usize,
    shape: Shape,
    /// Finished steps' lists, kept for their allocations.
    spares: Vec<Vec<Entry>>,
    last_output: Nanos,
    fruitless_preemptions: u32,
    tiers: Option<Box<Tiers>>,
    adapters: Option<Box<Adapters>>,
    encoder_cache: Option<Box<EncoderCache>>,
    deadlines: Deadlines,
    /// Places given out so far, in the queue or on the fast path.
    places: u64,
}

impl<'a> Scheduler<'a> {
    pub fn new(
        config: Arc<SchedulerConfig>,
        policy: Arc<dyn SchedulingPolicy + Send + 'a>,
        offload: Option<Offload>,
    ) -> Self {
        let groups = config.kv.groups.len();
        Self {
            policy,
            kv: KvCache::new(&config),
            sequences: Slab::new(),
            waiting: BinaryHeap::new(),
            passed_over: Vec::new(),
            running: Vec::new(),
            plan: Vec::new(),
            preempted: Vec::new(),
            admitted: Vec::new(),
            in_flight: VecDeque::new(),
            head_is_blocked: false,
            transfers: Transfers::default(),
            decodes: vec![DecodeBatch::new(&config)],
            turn: 0,
            decoding: 0,
            planned_steps: 0,
            shape: Shape::of(&config),
            spares: Vec::new(),
            last_output: Nanos::ZERO,
            fruitless_preemptions: 0,
            tiers: offload.filter(|_| groups > 0).map(|it| Box::new(Tiers::new(it, groups))),
            adapters: Adapters::new(&config),
            encoder_cache: config.encoder.map(|it| Box::new(EncoderCache::new(it.cache_tokens))),
            deadlines: Deadlines::new(),
            places: 0,
            config,
        }
    }

    /// Takes in a request whose prompt leaves room in `max_model_len` for any first token.
    pub fn add_request(&mut self, mut request: Request, part: Part, now: Nanos, deadline: Nanos) {
        if self.config.pooling {
            (request.output_tokens, request.max_tokens) = (0, 0);
        }
        let mut sequence = Sequence::new(request, self.config.max_model_len);
        (sequence.part, sequence.deadline, sequence.place) = (part, deadline, self.last_place());
        let slot = self.sequences.insert(sequence);
        match part {
            Part::Decode => self.transfers.incoming.push_back(slot),
            Part::Whole | Part::Prefill => self.enqueue_after_reading(slot, now),
        }
        self.watch_deadline(slot);
        self.fruitless_preemptions = 0;
    }

    /// Plans a step. If it has tokens, [`Scheduler::complete`] must follow in its turn.
    #[inline]
    pub fn schedule(
        &mut self,
        planner: &mut dyn Planner,
        now: Nanos,
        outputs: &mut Outputs,
    ) -> Result<Batch> {
        self.finish_receiving(outputs);
        self.finish_reads(now);
        self.abort_overdue(now, outputs);
        self.make_room_for_transfers(planner, outputs)?;
        self.preempted.clear();
        self.admitted.clear();
        let needs_planning = !self.prepare_decodes(planner);
        if needs_planning {
            self.head_is_blocked = false;
            planner.plan(self, now);
            self.requeue_passed_over();
        }
        let batch = self.launch();
        if needs_planning {
            self.ensure_progress()?;
        }
        if cfg!(debug_assertions) {
            self.kv.check(self.holders().map(|sequence| &sequence.blocks));
        }
        Ok(batch)
    }

    /// After an empty step with none in flight: whether to try again, or to await some KV.
    pub fn should_retry(&self) -> bool {
        let has_work = self.sequences.len() > self.reads();
        !self.preempted.is_empty() || (has_work && self.transfers.holding.is_empty())
    }

    /// When something other than a step or an arrival next needs it.
    #[inline]
    pub fn next_timer(&self) -> Nanos {
        self.next_deadline().min(self.next_read())
    }

    pub fn queued(&self) -> usize {
        self.sequences.len() - self.running.len() - self.transfers.sending
    }

    pub fn kv_use(&self) -> f64 {
        match self.config.kv.blocks {
            0 => 0.0,
            blocks => 1.0 - f64::from(self.kv.free_blocks()) / f64::from(blocks),
        }
    }

    /// How much of a new request's prompt is in the prefix cache, or offloaded.
    pub fn cached_tokens(&self, request: &Request) -> u32 {
        let on_gpu = self.kv.find_hit(request, request.input_tokens, false).blocks;
        on_gpu.max(self.offloaded_blocks(request)) * self.config.kv.block_size
    }

    /// The ids and tokens of the latest step that had any.
    pub fn scheduled(&self) -> Vec<(u64, u32)> {
        let Some(step) = self.in_flight.back() else { return Vec::new() };
        // The planner's order stands, and members go where they are among the running requests.
        let places = FxHashMap::from_iter(self.running.iter().zip(0..));
        let (mut all, mut entries) = (Vec::new(), step.entries.iter().peekable());
        for member in &self.decodes[step.decodes].members {
            let is_earlier = |it: &&Entry| places.get(&it.slot) < places.get(&member.slot);
            all.extend(
                std::iter::from_fn(|| entries.next_if(is_earlier)).map(|it| (it.id, it.tokens)),
            );
            all.push((member.id, self.shape.tokens));
        }
        all.extend(entries.map(|it| (it.id, it.tokens)));
        all
    }

    /// The requests that hold blocks.
    pub fn holders(&self) -> impl Iterator<Item = &Sequence> {
        let slots = self.running.iter().chain(self.transfers.holding.values());
        slots.map(|&slot| &self.sequences[slot])
    }

    pub fn holder_count(&self) -> u64 {
        (self.running.len() + self.transfers.holding.len()) as u64
    }

    #[inline]
    pub fn head(&self) -> Option<Slot> {
        self.waiting.peek().map(|&Reverse((_, _, slot))| slot)
    }

    /// The requests in the queue, and those that wait for an adapter slot outside it.
    #[inline]
    pub fn waiting_count(&self) -> usize {
        self.waiting.len() + self.parked_count()
    }

    /// Whether `max_num_seqs` allows another running request.
    #[inline]
    pub fn below_max_num_seqs(&self) -> bool {
        self.running.len() < self.config.max_num_seqs as usize
    }

    #[inline]
    pub fn admits_nobody(&self) -> bool {
        self.waiting.is_empty() || self.head_is_blocked || !self.below_max_num_seqs()
    }

    /// Gives out the last place in the queue.
    pub fn last_place(&mut self) -> u64 {
        self.places += 1;
        FIRST_PLACE + self.places
    }

    /// Gives out a place ahead of all others.
    fn front_place(&mut self) -> u64 {
        self.places += 1;
        FIRST_PLACE - self.places
    }

    /// Starts the head of the queue on `blocks`, which hold its first `cached` tokens already.
    pub fn run_head(&mut self, blocks: Blocks, cached: u32, now: Nanos) {
        let Some(Reverse((_, _, slot))) = self.waiting.pop() else { return };
        self.running.push(slot);
        let sequence = &mut self.sequences[slot];
        (sequence.blocks, sequence.computed, sequence.running) = (blocks, cached, true);
        if sequence.preemptions == 0 {
            (sequence.cached_tokens, sequence.first_admitted) = (cached, now);
            self.admitted.push((sequence.request.id, cached));
        }
        self.load(slot, now);
        self.hold_adapter(slot);
        self.load_adapter(slot);
        self.unpark_next(slot);
    }

    /// Gives a running request slots for `tokens` more and for its drafter, if there is room. Its
    /// window moves on either way.
    #[inline(always)]
    pub fn allocate(&mut self, slot: Slot, tokens: u32) -> bool {
        let (it, config) = (&mut self.sequences[slot], &self.config);
        let unfinished = if config.behaviour.slides_late { it.in_flight } else { 0 };
        let slots = (it.computed + tokens + self.shape.lookahead).min(config.max_model_len);
        self.kv.grow(&mut it.blocks, &it.request, it.computed.saturating_sub(unfinished), slots)
    }

    /// Blocks count as cached once they are scheduled, so a later request in this step can hit them.
    #[inline]
    pub fn add_to_plan(&mut self, slot: Slot, tokens: u32, drafts: u32) {
        let sequence = &mut self.sequences[slot];
        let certain = (sequence.computed + tokens).min(sequence.known() - self.kv.key_lookahead());
        self.kv.register(&mut sequence.blocks, &sequence.request, certain);
        (sequence.drafts, sequence.mid_prefill) = (0, tokens < sequence.uncomputed());
        self.plan.push(Entry::new(slot, sequence.request.id, tokens, drafts));
    }

    /// Preempts the policy's victim. Returns its place among the running requests, its slot, and
    /// the tokens that the plan had for it.
    pub fn preempt_victim(&mut self) -> (usize, Slot, Option<u32>) {
        let running: Vec<_> = self.running.iter().map(|&it| self.sequences[it].view()).collect();
        let index = self.policy.victim(&running);
        let victim = self.running[index];
        self.preempt(index);
        let planned = self.plan.iter().position(|entry| entry.slot == victim);
        (index, victim, planned.map(|it| self.plan.remove(it).tokens))
    }

    /// Sends the running request at `index` back to the queue, to be recomputed later.
    pub fn preempt(&mut self, index: usize) {
        let slot = self.running.remove(index);
        self.write_out(slot);
        self.release_adapter(slot);
        self.release_images(slot);
        if self.resumes_at_front() {
            self.sequences[slot].place = self.front_place();
        }
        let victim = &mut self.sequences[slot];
        self.kv.free(&mut victim.blocks, &victim.request);
        (victim.computed, victim.drafts, victim.running) = (0, 0, false);
        victim.preemptions += 1;
        self.fruitless_preemptions += 1;
        self.preempted.push(victim.request.id);
        self.enqueue(slot);
    }

    fn enqueue(&mut self, slot: Slot) {
        if self.config.behaviour.queues_at_back {
            self.sequences[slot].place = self.last_place();
        }
        let sequence = &self.sequences[slot];
        self.waiting.push(Reverse((self.policy.rank(&sequence.view()), sequence.place, slot)));
        self.head_is_blocked &= self.head() != Some(slot);
    }

    /// Takes a request off whichever list it is on.
    fn unlist(&mut self, slot: Slot) {
        let place_in = |list: &[Slot]| list.iter().position(|&other| other == slot);
        if std::mem::take(&mut self.sequences[slot].running) {
            self.decoding -= usize::from(self.sequences[slot].path == Path::Finishing);
            self.running.remove(place_in(&self.running).expect("it is running"));
            self.release_adapter(slot);
            self.release_images(slot);
        } else if self.head() == Some(slot) {
            self.waiting.pop();
            self.unpark_next(slot);
        } else if let Some(place) = place_in(self.transfers.incoming.make_contiguous()) {
            self.transfers.incoming.remove(place);
        } else if !self.cancel_read(slot) {
            self.waiting.retain(|&Reverse((_, _, other))| other != slot);
            self.cancel_parked(slot);
            self.unpark_next(slot);
        }
        self.head_is_blocked = false;
    }

    /// Frees the blocks and the slot of a request that is on no list.
    fn forget(&mut self, slot: Slot) -> Sequence {
        self.write_out(slot);
        let mut sequence = self.sequences.remove(slot);
        self.kv.free(&mut sequence.blocks, &sequence.request);
        self.head_is_blocked = false;
        sequence
    }

    /// Puts the decodes and the plan in flight, counts its tokens as computed, and sums it up.
    #[inline(always)]
    fn launch(&mut self) -> Batch {
        let mut batch = self.decodes[self.turn].next;
        for entry in &mut self.plan {
            let sequence = &mut self.sequences[entry.slot];
            let uncomputed = sequence.uncomputed();
            let decodes = uncomputed == 1 && sequence.computed >= sequence.request.input_tokens;
            let phase = if decodes { &mut batch.decode } else { &mut batch.prefill };
            phase.add(sequence.computed, entry.tokens, self.shape.attention);
            sequence.computed += entry.tokens;
            sequence.in_flight += entry.tokens;
            entry.samples = entry.tokens >= uncomputed;
            batch.drafts += entry.drafts;
            let gets_token = entry.samples && !self.config.pooling;
            batch.sampling += u32::from(gets_token);
            if gets_token && self.config.async_scheduling {
                sequence.pending += 1 + entry.drafts;
                sequence.drafts = self.shape.drafts();
            }
        }
        self.launch_adapters(&mut batch);
        self.launch_images(&mut batch);
        if batch.sequences() > 0 {
            let entries = std::mem::replace(&mut self.plan, self.spares.pop().unwrap_or_default());
            self.planned_steps += usize::from(!entries.is_empty());
            self.in_flight.push_back(InFlight { decodes: self.turn, entries });
            self.launch_decodes();
        }
        batch
    }
}

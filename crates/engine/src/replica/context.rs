//! What the replicas of a pool share: the step cost, and the sums over their steps.

use servesim_base::Nanos;

use super::microbatch::Microbatch;
use crate::scheduler::Outputs;
use crate::{Detail, StepCost, StepTotals};

pub struct Context<'a> {
    pub pool: u32,
    /// The number of its first scheduler, among those of all pools.
    pub first_engine: u32,
    pub cost: Box<dyn StepCost + 'a>,
    pub detail: Detail,
    pub outputs: Outputs,
    pub steps: StepTotals,
    /// Those of them that were fast-forwarded.
    pub skipped_steps: u64,
    pub decoding: Decoding,
    pub prefill_tokens: u64,
    /// Room for the replica that is being fast-forwarded.
    pub(super) microbatches: Vec<Microbatch>,
}

impl<'a> Context<'a> {
    pub fn new(pool: u32, cost: Box<dyn StepCost + 'a>, detail: Detail) -> Self {
        let wants_tokens = matches!(detail, Detail::Tokens | Detail::Server);
        Self {
            pool,
            first_engine: 0,
            cost,
            detail,
            outputs: Outputs { wants_tokens, ..Outputs::default() },
            steps: StepTotals::default(),
            skipped_steps: 0,
            decoding: Decoding::default(),
            prefill_tokens: 0,
            microbatches: Vec::new(),
        }
    }
}

/// The decode batches of a pool, summed over time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Decoding {
    /// Their requests times nanoseconds.
    pub request_nanos: u128,
    /// The tokens of their contexts times nanoseconds.
    pub token_nanos: u128,
}

impl Decoding {
    #[inline(always)]
    pub(crate) fn add(&mut self, requests: u64, context: u64, time: Nanos) {
        self.request_nanos += u128::from(time.0) * u128::from(requests);
        self.token_nanos += u128::from(time.0) * u128::from(context);
    }
}

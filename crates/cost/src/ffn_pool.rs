//! Attention-FFN disaggregation: the way to the FFN GPUs and back, and a dense model's work there.

use servesim_base::{Collective, Component};
use servesim_measure::AllToAll;
use servesim_model::{Format, Gemm, GemmRole, Layout, Shard};

use crate::calls::Call;
use crate::dispatch::{Leg, Transport};
use crate::operator::Operator;
use crate::physics::ACTIVATION;

#[derive(Debug, Clone, PartialEq)]
pub struct FfnPool {
    gpus: u32,
    /// That of the attention GPUs.
    attention: Layout,
    /// One GPU's slices of a dense model's MLPs, with how many layers have each.
    mlps: Vec<(Gemm, u32)>,
}

impl FfnPool {
    pub fn new(shard: &Shard) -> Option<Self> {
        let gpus = shard.placement.ffn_gpus?;
        Some(Self { gpus, attention: shard.layout, mlps: shard.remote_mlps() })
    }

    /// Sending each DP rank's `tokens` to their `active` experts, and getting them back. The smaller
    /// pool's ports set the pace.
    pub fn round_trip(
        &self,
        hidden: u32,
        format: Format,
        active: u32,
        tokens: u32,
    ) -> [Operator; 2] {
        let (senders, all) = (self.attention.gpus(), self.all(tokens));
        let (tokens, ranks) = (all.div_ceil(senders.min(self.gpus)), senders + self.gpus);
        let mode = Transport::BySize.mode(all.div_ceil(senders)).unwrap_or(AllToAll::LowLatency);
        [false, true].map(|combines| Operator::Dispatch {
            leg: Leg { mode, combines, hidden, format, active, ranks },
            tokens,
        })
    }

    /// A dense model's calls for each DP rank's `tokens`. The pool's GPUs split every matrix.
    pub fn mlps(&self, tokens: u32) -> Vec<Call> {
        let (mut calls, all) = (Vec::new(), self.all(tokens));
        for &(gemm, count) in &self.mlps {
            let mut push = |component, operator| calls.push(Call { component, operator, count });
            push(Component::Linear, Operator::Gemm { gemm, tokens: all });
            if gemm.role != GemmRole::Down {
                continue;
            }
            let (bytes, ranks) = (ACTIVATION * gemm.n.into() * all.into(), self.gpus);
            let sum = Operator::Collective { kind: Collective::AllReduce, bytes, ranks };
            let sending = self.round_trip(gemm.n, Format::Bf16, 1, tokens).into_iter();
            sending
                .chain((ranks > 1).then_some(sum))
                .for_each(|it| push(Component::Collective, it));
        }
        calls
    }

    fn all(&self, tokens: u32) -> u32 {
        tokens.saturating_mul(self.attention.dp)
    }
}

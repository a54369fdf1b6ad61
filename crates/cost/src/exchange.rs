//! The work that joins ranks: the routed experts, the tokens sent to them, and the activations sent
//! from one pipeline stage to the next.

use servesim_base::{Bytes, Collective, Component};
use servesim_model::{ExpertsShard, Gemm, GemmRole, Layout, Shard};

use crate::calls::{Call, dispatch_and_combine};
use crate::dispatch::Transport;
use crate::ffn_pool::FfnPool;
use crate::operator::Operator;
use crate::physics::ACTIVATION;
use crate::routing::{ExpertLoad, Routing, Share};
use crate::sources::Sources;

/// That work in one stage.
#[derive(Debug, Clone, PartialEq)]
pub struct Exchange {
    layout: Layout,
    transport: Transport,
    /// The GEMMs of the shared experts, with how many layers have them.
    shared: Vec<(Gemm, u32)>,
    /// Each kind of layer with experts, and how many there are.
    layers: Vec<(ExpertsShard, Routing, u32)>,
    /// The bytes of one token's hidden state.
    token: Bytes,
    /// The ranks of a ring that is as slow as the link to the next stage, if there is one.
    onward: Option<u32>,
    /// The GPUs that run the experts, or the MLPs, if they are others.
    pool: Option<FfnPool>,
}

impl Exchange {
    /// For stage `index`, which holds `shard`. The GPUs of a stage are next to one another.
    pub fn new(shard: &Shard, index: u32, sources: &Sources, load: &ExpertLoad) -> Self {
        let (layout, domain) = (shard.layout, sources.gpu.link.domain);
        let layers = shard.layers.iter().filter_map(|layer| {
            let experts = layer.experts?;
            let sizes = [experts.router.n, experts.active, shard.placement.expert_ranks(layout)[0]];
            let routing = Routing::new(load, sizes, shard.placement.redundant_experts);
            Some((experts, routing, layer.count))
        });
        let [start, end] = [index, index + 2].map(|stage| stage * layout.stage_gpus());
        let is_one_node = start / domain == (end - 1) / domain;
        let in_node = crate::links::ring_in_node(&sources.gpu, start..end);
        let shared = shard.layers.iter().filter(|it| it.experts.is_some()).flat_map(|layer| {
            let is_shared = |gemm: &&Gemm| matches!(gemm.role, GemmRole::Up | GemmRole::Down);
            layer.gemms.iter().filter(is_shared).map(|&gemm| (gemm, layer.count))
        });
        Self {
            layout,
            pool: FfnPool::new(shard),
            transport: sources.transport(),
            shared: shared.collect(),
            layers: layers.collect(),
            token: ACTIVATION * shard.model.hidden.into(),
            onward: (!shard.ends.last).then_some(if is_one_node { in_node } else { 2 * domain }),
        }
    }

    /// Whether there is none, as in a dense model's last stage.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty() && self.onward.is_none() && self.pool.is_none()
    }

    /// The calls of a step in which the DP ranks have `tokens` tokens on average.
    pub fn calls(&self, tokens: u32) -> Vec<Call> {
        let mut calls = self.send_to_next_stage(tokens);
        calls.extend(self.pool.iter().flat_map(|pool| pool.mlps(tokens)));
        let all = u64::from(tokens) * u64::from(self.layout.dp);
        for &(experts, ref routing, count) in &self.layers {
            let Share { routed_tokens, touched } = routing.busiest(all as f64);
            let operator = Operator::Experts { experts, routed_tokens, touched };
            calls.push(Call { component: Component::Moe, operator, count });
            let trips = match &self.pool {
                Some(pool) => {
                    Some(pool.round_trip(experts.hidden, experts.format, experts.active, tokens))
                }
                None => dispatch_and_combine(self.layout, self.transport, experts, tokens),
            };
            let trips = trips.into_iter().flatten();
            calls.extend(trips.map(|operator| Call {
                component: Component::Collective,
                operator,
                count,
            }));
        }
        calls
    }

    /// What runs while the experts' outputs are on their way: the shared experts, unless all GPUs
    /// are busy gathering.
    pub fn overlapping(&self, tokens: u32) -> Vec<Call> {
        let call = |&(gemm, count)| Call {
            component: Component::Linear,
            operator: Operator::Gemm { gemm, tokens },
            count,
        };
        self.shared.iter().filter(|_| self.transport != Transport::Gather).map(call).collect()
    }

    /// Each TP rank sends its slice of the hidden states and of the residual, and the next stage
    /// gathers the slices.
    fn send_to_next_stage(&self, tokens: u32) -> Vec<Call> {
        let (bytes, tp) = (self.token * tokens.into(), self.layout.tp);
        let Some(ranks) = self.onward else { return Vec::new() };
        let send = collective(Collective::Sendrecv, Bytes(bytes.0 / u64::from(tp)), ranks, 2);
        let gather = (tp > 1).then(|| collective(Collective::AllGather, bytes, tp, 2));
        [send].into_iter().chain(gather).collect()
    }
}

fn collective(kind: Collective, bytes: Bytes, ranks: u32, count: u32) -> Call {
    let operator = Operator::Collective { kind, bytes, ranks };
    Call { component: Component::Collective, operator, count }
}

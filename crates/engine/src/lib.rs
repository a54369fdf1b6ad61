//! The discrete-event simulation: schedulers, KV cache, replicas and routers. It knows no files,
//! models or GPUs, and reads no clock: a driver submits requests to a [`Cluster`] and advances it,
//! and step times come from a [`StepCost`].

mod batch;
mod cluster;
mod config;
mod cost;
mod histogram;
mod image;
mod kv;
mod kv_spec;
mod min_tree;
pub mod offline;
mod output;
mod policy;
mod replica;
mod request;
pub mod router;
mod rules;
mod scheduler;

pub use batch::{Batch, Encoded, Phase, Reads};
pub use cluster::{
    Autoscaler, Cluster, ClusterConfig, PoolConfig, PoolTotals, Run, ScalingMetric, Transfer,
};
pub use config::{
    Acceptance, Behaviour, Encoder, KvConfig, Lora, Offload, SchedulerConfig, Speculation, Tier,
};
pub use cost::{DecodeRun, Forecast, LinearCost, StepCost, StepTime, StepTotals};
pub use histogram::Histogram;
pub use image::{Image, Images};
pub use kv_spec::KvSpec;
pub use offline::Observer;
pub use output::{CacheEvent, Detail, Dropped, EngineState, Outcome, Output, PoolState, Step};
pub use policy::{Fcfs, Priority, RequestView, SchedulingPolicy};
pub use replica::{Decoding, FrontEnd, Hold, ReplicaConfig};
pub use request::{MAX_TOKENS, Request, SharedSpan};
pub use router::Router;
pub use rules::{Rules, SglangRelease, SglangRules, TrtllmRules, VllmRelease, VllmRules};

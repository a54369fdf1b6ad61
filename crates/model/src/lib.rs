//! What runs on what: models, GPUs, layouts and memory.
//!
//! A [`Model`] and a [`Layout`] give a [`Shard`], the model as one rank holds it. A shard on a
//! [`Gpu`] gives its [`Memory`], and what is left of that gives the [`KvLayout`].

mod builtin;
mod compressed;
mod config;
mod drafter;
mod extras;
mod format;
mod gemm;
mod gpu;
mod gpu_names;
mod hub;
mod kv;
mod layer;
mod layout;
mod load;
mod lora;
mod memory;
mod mixer;
mod model;
mod parameters;
mod placement;
mod runs;
mod shard;
mod stages;
mod vision;
mod web;

pub use compressed::CompressedShard;
pub use extras::Extras;
pub use format::{Format, Formats, KvDtype};
pub use gemm::{Gemm, GemmRole};
pub use gpu::{Architecture, Bridge, Gpu, Link, LinkKind, Tflops};
pub use kv::{KvGroup, KvLayout};
pub use layer::{
    Attention, AttentionType, CompressedHeads, Experts, FeedForward, GroupedHeads, Indexer,
    LatentHeads, Layer, Mlp, StateHeads,
};
pub use layout::Layout;
pub use lora::LoraSlots;
pub use memory::{Memory, MemorySettings};
pub use mixer::{AttentionShard, LatentSizes, StateShard};
pub use model::{Model, Task};
pub use parameters::Parameters;
pub use placement::Placement;
pub use shard::{Drafter, Ends, ExpertsShard, LayerShard, Shard};
pub use vision::{Tiling, Vision};
pub use web::web_client;

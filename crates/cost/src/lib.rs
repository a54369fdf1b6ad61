//! What a step costs, and where each part of that figure comes from.
//!
//! `calls` lists the operators that a step runs on one rank, `sources` estimates each from a
//! measurement or else from `physics`, `host` adds the CPU's part, a `stage` remembers the sums, and
//! [`CostModel`] puts a step together from its stages and its drafter.

mod additions;
mod attention;
mod balance;
mod breakdown;
mod calls;
mod cells;
mod compressed;
mod constants;
mod coverage;
mod curves;
mod dispatch;
mod exchange;
mod factors;
mod ffn_pool;
mod host;
mod kernels;
mod links;
mod memo;
mod mixer;
mod model;
mod operator;
mod physics;
mod power;
mod routing;
mod source_id;
mod sources;
mod stage;
mod user_table;

pub use constants::{Constants, Parameter};
pub use coverage::MissingPoint;
pub use curves::{CurvePolicy, CurveUsage};
pub use dispatch::Transport;
pub use host::{Graphs, Host};
pub use kernels::{Backends, HeldOut, held_out_errors, timed_on};
pub use model::CostModel;
pub use power::{Activity, PowerModel};
pub use routing::ExpertLoad;
pub use source_id::Supplied;
pub use sources::{Measurements, Sources};
pub use stage::Microbatches;

//! servesim predicts how an LLM deployment will perform, and says how far to trust the answer.
//!
//! Only what this crate exports is public API; the `servesim-*` crates are internal. Results gain
//! fields over time, so read them by name.
//!
//! # Simulate
//!
//! [`Options`] hold what the command line takes. They resolve into a [`Scenario`], whose run gives
//! a [`Summary`]. Values that have a syntax, such as ranges, parse from their flag's text.
//!
//! ```
//! use servesim::options::Engine;
//! use servesim::{Options, Scenario};
//!
//! let mut options = Options::from_flags(["--model", "qwen3-8b", "--gpu", "h100"])?;
//! options.deployment.engine = Some(Engine::Sglang);
//! options.load.output_len = Some("16..64".parse()?);
//! options.load.num_prompts = Some(20);
//! let summary = Scenario::new(&options)?.run()?;
//! assert_eq!(summary.completed, 20);
//! println!("p99 TTFT: {:.0} ms", summary.latencies.ttft.p99);
//! # Ok::<(), servesim::Error>(())
//! ```
//!
//! # Plug in your own parts
//!
//! [`Scenario::simulation`] takes a [`SchedulingPolicy`], a [`Router`], a [`StepCost`] or an
//! [`Observer`] of your own.
//!
//! ```
//! use servesim::{Batch, Nanos, Observer, Options, Outcome, Replicas, RequestView, Result};
//! use servesim::{Router, Scenario, StepCost, StepTime};
//!
//! struct InTurn;
//! impl Router for InTurn {
//!     fn route(&mut self, request: &RequestView, replicas: &Replicas<'_>) -> Result<usize> {
//!         Ok(request.id as usize % replicas.count())
//!     }
//! }
//!
//! struct TenMilliseconds;
//! impl StepCost for TenMilliseconds {
//!     fn price(&mut self, _: &[Batch]) -> Result<StepTime> {
//!         Ok(StepTime::new(Nanos::ZERO, Nanos::from_millis(10.0)))
//!     }
//! }
//!
//! struct Gaps(Vec<f64>);
//! impl Observer for Gaps {
//!     fn finished(&mut self, outcome: &Outcome) -> Result<()> {
//!         self.0.extend(outcome.tpot_ms());
//!         Ok(())
//!     }
//! }
//!
//! let flags = "--model qwen3-8b --gpu h100 --replicas 2 --num-prompts 4 --output-len 8";
//! let scenario = Scenario::new(&Options::from_flags(flags.split(' '))?)?;
//! let (mut router, mut cost, mut gaps) = (InTurn, TenMilliseconds, Gaps(Vec::new()));
//! scenario.simulation().router(&mut router).cost(&mut cost).observer(&mut gaps).run()?;
//! assert_eq!(gaps.0, [10.0; 4]);
//! # Ok::<(), servesim::Error>(())
//! ```
//!
//! # Drive the servers yourself
//!
//! A [`Fleet`] is a deployment with no load. Its [`Cluster`] takes requests, aborts them and
//! advances in simulated time when you say so. `examples/drive_a_cluster.rs` has more.
//!
//! ```
//! use servesim::{Detail, Fleet, Nanos, Options, Output, Request};
//!
//! let options = Options::from_flags(["--model", "qwen3-8b", "--gpu", "h100"])?;
//! let mut cluster = Fleet::new(&options)?.cluster(Detail::Tokens);
//! cluster.submit(Request::new(0, Nanos::ZERO, 500, 3))?;
//! let mut tokens = 0;
//! while let Some(time) = cluster.next_event() {
//!     cluster.advance_to(time)?;
//!     tokens += cluster.outputs().filter(|(_, it)| matches!(it, Output::Tokens { .. })).count();
//! }
//! assert_eq!(tokens, 3);
//! # Ok::<(), servesim::Error>(())
//! ```
//!
//! # Plan and sweep
//!
//! The options of [`plan`] and [`sweep`] deserialise from the flags' names. An [`Executor`] runs
//! their simulations: [`Threads`], or your own.
//!
//! ```
//! use serde_json::{from_value, json};
//!
//! let threads = servesim::Threads::new(None)?;
//! let question = from_value(json!({
//!     "model": "qwen3-8b", "gpu": ["l40s", "h100"], "max_gpus": 1, "top": 1,
//!     "input_len": 200, "output_len": 8, "request_rate": 2, "slo": ["p99_tpot_ms=15"],
//! }))?;
//! let best = &servesim::plan(&question, &threads)?.candidates[0];
//! assert!(best.meets_slo && best.pools[0].gpu == "h100");
//!
//! let grid = from_value(json!({
//!     "model": "qwen3-8b", "gpu": "h100", "num_prompts": 8, "vary": ["tp=1,2"],
//! }))?;
//! for point in servesim::sweep(&grid, &threads)?.points {
//!     println!("TP {}: {} ms", point.values["tp"], point.figures["mean_tpot_ms"]);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Look up a tuned collective
//!
//! ```
//! use servesim::{TunedConfig, TunedHardware};
//!
//! let config = TunedConfig::from_json(serde_json::json!({"profiles": [{
//!     "sku": "H100",
//!     "collectives": {"allreduce": [
//!         {"message_size": 1024, "algorithm": "packet"},
//!         {"message_size": 1048576, "algorithm": "fullmesh"},
//!     ]},
//! }]}))?;
//! let hardware = TunedHardware::new(Some("NVIDIA H100 80GB HBM3"), None);
//! let entry = config.select(&hardware, "allreduce", 4096);
//! assert_eq!(entry.map(|it| it.algorithm.as_str()), Some("packet"));
//! # Ok::<(), servesim::Error>(())
//! ```

#[doc(hidden)]
pub mod cli;

pub use servesim_base::{
    Component, Error, Evidence, Ledger, LedgerEntry, Nanos, Result, Warning, WarningKind,
};
pub use servesim_comm::{TunedConfig, TunedEntry, TunedHardware, TunedProfile, TunedUpdate};
pub use servesim_engine::router::{Load, Replicas};
pub use servesim_engine::{
    Batch, CacheEvent, Cluster, DecodeRun, Detail, Dropped, Encoded, EngineState, Forecast, Image,
    Images, Observer, Outcome, Output, Phase, PoolState, Reads, Request, RequestView, Router,
    SchedulingPolicy, SharedSpan, Step, StepCost, StepTime, StepTotals,
};
pub use servesim_sim::{
    Distribution, Fleet, Latencies, Launch, LoadCache, Options, Scenario, Simulation, Stability,
    Summary, Support, TimeSeries,
};
pub use servesim_study::{
    Candidate, Comparison, Disaggregation, Executor, Fits, FitsOptions, Goal, Job, JobResult,
    Metric, Plan, PlanOptions, RunResult, Space, Statistic, Sweep, SweepOptions, SweepPoint,
    Target, Threads, compare, fits, plan, sweep,
};

/// The groups of fields in [`Options`], and the choices among them.
pub mod options {
    pub use servesim_sim::{
        CapacityPolicy, ClassOptions, CostOptions, DeploymentOptions, EncoderSplit, Engine,
        ImageSize, LengthShape, LoadOptions, LoraOptions, OffloadOptions, OverLength,
        ParallelOptions, PerformanceMode, PolicyName, PoolOptions, RouterName, RoutingOptions,
        Runner, ScalingMetricName, ScalingOptions, SchedulerOptions, SglangOptions,
        SpeculationOptions, SpeculativeMethod, TableOptions,
    };
}

/// The parts of a [`Summary`], a [`TimeSeries`], a [`Plan`], [`Fits`] and a [`Comparison`].
pub mod results {
    pub use servesim_sim::{
        Bottleneck, ClassSummary, Conversations, DeploymentSummary, Energy, FleetSummary,
        Intervals, Makespan, MissingPoint, PoolSeries, PoolSummary, Role, SeriesPoint, TierName,
        TierSummary, TtftSplit,
    };
    pub use servesim_study::{
        Change, Changes, ComparedRun, FailureReason, Fit, Misfit, ParetoPoint, PlannedPool,
        RunKind, SloStatus,
    };
}

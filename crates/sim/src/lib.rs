//! The scenario, and running one.
//!
//! What the user wrote is an [`Options`]. It resolves once into a checked [`Scenario`], whose run
//! gives a [`Summary`].

mod bench_dataset;
mod budget;
mod cache;
mod cost;
mod deployment;
mod distinct;
mod figures;
mod fleet;
mod interval;
mod launch;
mod load;
mod metrics;
mod options;
mod out;
mod profile;
mod recording;
mod run;
mod scenario;
mod series;
mod serve_args;
mod serving_engine;
mod stability;
mod step;
mod support;
mod text;
mod timeline;

pub use bench_dataset::BenchDataset;
pub use cache::LoadCache;
pub use deployment::{Deployment, DeploymentSummary, Hardware};
pub use distinct::distinct;
pub use figures::{Figures, PerFigure};
pub use fleet::{
    Bottleneck, Energy, Fleet, FleetSummary, PoolSummary, ServerFacts, TierName, TierSummary,
    TtftSplit,
};
pub use interval::{Doubts, Intervals, Width};
pub use launch::{Launch, MANIFEST, manifest};
pub use load::{LoadTraits, MeanLengths};
pub use metrics::{
    ClassSummary, Conversations, Distribution, Latencies, Makespan, Stability, Summary,
};
#[doc(hidden)]
pub use options::seconds;
pub use options::{
    CapacityPolicy, ClassOptions, CostOptions, DeploymentOptions, EncoderSplit, Engine, Goodput,
    ImageSize, LengthShape, LoadOptions, LoraOptions, OffloadOptions, Options, OverLength,
    Overrides, ParallelOptions, PerformanceMode, PolicyName, PoolOptions, Price, Role, RouterName,
    RoutingOptions, Runner, ScalingMetricName, ScalingOptions, SchedulerOptions, SglangOptions,
    SpeculationOptions, SpeculativeMethod, TableOptions, Unbounded, normalise_flags,
};
pub use out::OutFolder;
pub use profile::{Embedded, FitErrors, InputFile, LoggedKv, Narrowing, Part, Profile, Target};
pub use recording::{Recording, Spread};
pub use run::Simulation;
pub use scenario::{Given, Scenario};
pub use series::{PoolSeries, SeriesPoint, TimeSeries};
pub use servesim_cost::{Activity, Constants, CurveUsage, MissingPoint, Parameter, PowerModel};
pub use servesim_files::FORMAT_VERSION;
pub use servesim_measure::StepKind;
pub use serving_engine::{Command, Version};
#[doc(hidden)]
pub use stability::Depth;
pub use step::{StepShape, StepSummary};
pub use support::{Backing, KernelSource, Scored, Support};
pub use timeline::Timeline;

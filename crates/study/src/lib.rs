//! Studies: the commands that take many runs.

mod benchmarks;
mod calibrate;
mod compare;
mod fit;
mod fits;
mod inputs;
mod jobs;
mod named;
mod plan;
mod predict;
mod probe;
mod sweep;
mod text;
mod validate;

pub use benchmarks::{Benchmark, Measured, read_benchmarks};
pub use calibrate::{Advice, CalibratedRun, Calibration, calibrate};
pub use compare::{Change, Changes, ComparedRun, Comparison, RunKind, compare};
pub use fit::{Linearised, Predictor, Prior, fit};
pub use fits::{Fit, Fits, FitsOptions, Misfit, fits};
pub use inputs::Inputs;
pub use jobs::{
    Executor, FailureReason, Job, JobResult, Metric, RunResult, Statistic, Target, Threads,
    identify_build,
};
pub use plan::{
    Candidate, Disaggregation, Goal, GpuLimit, ParetoPoint, Plan, PlanOptions, PlannedPool,
    SloStatus, Space, plan, retain_pareto_front,
};
pub use predict::{Prediction, predict_with};
pub use probe::{Probe, ProbeOptions, ProbedRun, probe};
pub use sweep::{Sweep, SweepOptions, SweepPoint, Vary, sweep};
pub use validate::{
    Errors, Group, Picks, Point, Ranking, Score, Validation, ValidationSummary, validate,
};

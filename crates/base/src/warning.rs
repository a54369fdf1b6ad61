//! Doubts about a result. They travel with it, the same in the terminal and in JSON.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a [`Warning`] is about, for programs to match on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningKind {
    /// Requests arrive faster than they finish.
    Overloaded,
    /// Requests met a full queue or timed out.
    Dropped,
    /// A run does not show the steady state of its load.
    Unsettled,
    /// The KV cache ran out, and requests were recomputed.
    Preemptions,
    /// A plan meets a target by less than it can be sure of.
    ThinMargin,
    /// Requests were too long for the server.
    OverLength,
    /// A benchmark computed wrong values, and its times were used anyway.
    WrongResults,
    /// Part of an input was left out.
    SkippedInput,
    /// Part of an output was left out.
    OutputCut,
    /// An input can be taken in more than one way.
    Ambiguous,
    /// A setting was unknown or unworkable, and another stands in for it.
    Substituted,
    /// A supplied measurement was used for nothing.
    UnusedMeasurement,
    /// The real engine would refuse this, or need more flags.
    EngineLimit,
    /// Something that the deployment does is left out of the model.
    NotModelled,
    /// A trace has no step markers.
    NoSteps,
    /// Much of a trace's kernel time matches no rule.
    Unclassified,
    /// A profile is used for another model, GPU, engine or version than its own.
    ProfileMismatch,
    /// A plan rests on a part of the model that no real run has been compared with.
    Unvalidated,
    /// The host cannot keep up with simulated time.
    Lagging,
}

/// A doubt about a result, and what to try next.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Warning {
    /// What it is about.
    pub kind: WarningKind,
    /// What happened, then what to try.
    pub message: String,
}

impl Warning {
    /// A warning of this kind.
    pub fn new(kind: WarningKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

//! The words in which an engine's metrics are listed.

/// What a metric counts or observes. Times are in simulated seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Quantity {
    PromptTokens,
    OutputTokens,
    QueriedTokens,
    CachedTokens,
    Preemptions,
    Stopped,
    CutAtLength,
    Aborted,
    Drafts,
    DraftTokens,
    AcceptedTokens,
    Ttft,
    Itl,
    Tpot,
    E2e,
    QueueTime,
    PrefillTime,
    DecodeTime,
    InferenceTime,
    MaxTokens,
    PromptLength,
    OutputLength,
}

/// What a gauge shows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Level {
    Running,
    Waiting,
    KvUse,
    KvTokens,
    /// Since the start.
    HitRate,
    /// Likewise.
    AcceptanceLength,
    UnixTime,
    Fixed(f64),
}

#[derive(Debug, Clone)]
pub enum Kind {
    Counter(Quantity),
    Histogram(Quantity, Vec<f64>),
    Gauge(Level),
}

#[derive(Debug, Clone)]
pub enum Label {
    Text(String),
    /// Without this, the engines behind a port count together.
    Engine,
    IsStreaming,
    RunningAdapters,
    WaitingAdapters,
}

pub type Labels = Vec<(&'static str, Label)>;

#[derive(Debug, Clone)]
pub struct Series {
    pub name: String,
    pub kind: Kind,
    pub labels: Labels,
}

impl Label {
    pub fn text(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }
}

impl Series {
    /// Those of `list`, each with a `prefix` and the same `labels`.
    pub fn all<'a>(
        prefix: &str,
        labels: &[(&'static str, Label)],
        list: impl IntoIterator<Item = (&'a str, Kind)>,
    ) -> Vec<Self> {
        let series =
            |(name, kind)| Self { name: format!("{prefix}{name}"), kind, labels: labels.to_vec() };
        list.into_iter().map(series).collect()
    }

    pub fn with(mut self, label: &'static str, value: Label) -> Self {
        self.labels.push((label, value));
        self
    }
}

pub fn histogram(of: Quantity, buckets: &[f64]) -> Kind {
    Kind::Histogram(of, buckets.to_vec())
}

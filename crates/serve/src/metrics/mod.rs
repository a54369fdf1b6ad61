//! The metrics of one server, under the names that its frontend lists.

mod series;

use std::collections::{BTreeSet, HashMap};

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Gauge, Histogram, HistogramOpts, Opts, Registry};
use rustc_hash::FxHashMap;
use servesim_base::Nanos;
use servesim_engine::{Dropped, EngineState, FrontEnd, Outcome};

use self::Quantity::*;
pub use self::series::{Kind, Label, Labels, Level, Quantity, Series, histogram};
use crate::driver::InFlight;
use crate::settings::Settings;

const HELP: &str = "Simulated by servesim.";
const VALID: &str = "a test scrapes each engine's series";

/// An engine, and whether a request streams.
type Source = (u32, bool);

pub struct Metrics<'a> {
    settings: &'a Settings,
    series: Vec<Series>,
    /// Has the counters and the histograms. Gauges are made for each scrape.
    registry: Registry,
    /// By name and the values of the labels.
    registered: HashMap<(String, Vec<String>), Cell>,
    tallies: FxHashMap<(Quantity, Source), Tally>,
}

#[derive(Clone)]
enum Cell {
    Counter(Counter),
    Histogram(Histogram),
}

#[derive(Default)]
struct Tally {
    sum: f64,
    cells: Vec<Cell>,
}

impl<'a> Metrics<'a> {
    pub fn new(settings: &'a Settings, engines: impl Iterator<Item = EngineState>) -> Self {
        let series = settings.frontend.series(settings);
        let (registry, registered, tallies) = Default::default();
        let mut metrics = Self { settings, series, registry, registered, tallies };
        engines.for_each(|it| metrics.add_engine(it.engine));
        metrics
    }

    pub fn admitted(&mut self, request: &InFlight, cached_tokens: u32) {
        if self.settings.facts.scheduler.kv.prefix_caching {
            let prompt = request.choice.prompt.length().into();
            self.record(request, [(QueriedTokens, prompt), (CachedTokens, cached_tokens.into())]);
        }
    }

    /// `request` does not count these tokens yet.
    pub fn got_tokens(&mut self, request: &InFlight, count: u32, time: Nanos) {
        let (count, drafts) = (f64::from(count), self.settings.facts.scheduler.drafts());
        self.record(request, [(OutputTokens, count)]);
        if request.generated == 0 {
            return self.prefilled(request, time);
        }
        self.record(request, [(Itl, (time - request.last_token).secs())]);
        if drafts > 0 {
            self.record(
                request,
                [(Drafts, 1.0), (DraftTokens, drafts.into()), (AcceptedTokens, count - 1.0)],
            );
        }
    }

    pub fn preempted(&mut self, request: &InFlight) {
        self.record(request, [(Preemptions, 1.0)]);
    }

    pub fn finished(&mut self, request: &InFlight, outcome: &Outcome) {
        let Outcome { arrival, admitted, first_token, finish, .. } = *outcome;
        if request.generated == 0 {
            self.prefilled(request, first_token);
        }
        // The engines' queues start behind the API server.
        let FrontEnd { per_request, per_prompt_token, latency, .. } = self.settings.facts.front_end;
        let queued =
            arrival + per_request + per_prompt_token * outcome.input_tokens.into() + latency;
        let reason = if request.choice.ends_at_max_tokens() { CutAtLength } else { Stopped };
        self.record(request, outcome.tpot_ms().map(|millis| (Tpot, millis / 1e3)));
        self.record(
            request,
            [
                (reason, 1.0),
                (E2e, outcome.e2e().secs()),
                (QueueTime, admitted.excess_over(queued).secs()),
                (PrefillTime, (first_token - admitted).secs()),
                (DecodeTime, (finish - first_token).secs()),
                (InferenceTime, (finish - admitted).secs()),
                (PromptLength, outcome.input_tokens.into()),
                (OutputLength, outcome.output_tokens.into()),
                (MaxTokens, request.choice.max_tokens.into()),
            ],
        );
    }

    pub fn dropped(&mut self, request: &InFlight, why: Dropped) {
        self.record(request, (why == Dropped::Aborted).then_some((Aborted, 1.0)));
    }

    /// All series, given the server's `engines` and its `requests` as they are now.
    pub fn gather<'r>(
        &mut self,
        engines: impl Iterator<Item = EngineState>,
        requests: impl Iterator<Item = &'r InFlight>,
        unix_seconds: f64,
    ) -> Vec<MetricFamily> {
        let mut adapters = [BTreeSet::new(), BTreeSet::new()];
        for request in requests {
            let name = request.sender.adapter.map(|it| &*self.settings.adapters[usize::from(it)]);
            adapters[usize::from(request.engine.is_some())].extend(name);
        }
        let adapters = adapters.map(|names| Vec::from_iter(names).join(","));
        let gauges = Registry::new();
        for state in engines {
            self.add_engine(state.engine);
            for series in &self.series {
                let Kind::Gauge(level) = series.kind else { continue };
                let options = options(series, (state.engine, false), &adapters);
                let gauge = Gauge::with_opts(options).expect(VALID);
                gauge.set(self.level(level, state, unix_seconds));
                // One without an engine's label is there already.
                _ = gauges.register(Box::new(gauge));
            }
        }
        [gauges.gather(), self.registry.gather()].concat()
    }

    fn level(&self, level: Level, state: EngineState, unix_seconds: f64) -> f64 {
        let sum = |of| -> f64 {
            let tallies = [false, true].map(|it| self.tallies.get(&(of, (state.engine, it))));
            tallies.into_iter().flatten().map(|it| it.sum).sum()
        };
        match level {
            Level::Running => state.running as f64,
            Level::Waiting => state.waiting as f64,
            Level::KvUse => state.kv_use,
            Level::KvTokens => (state.kv_use * self.settings.facts.kv_cache_tokens as f64).round(),
            Level::HitRate => sum(CachedTokens) / sum(QueriedTokens).max(1.0),
            Level::AcceptanceLength => (sum(AcceptedTokens) + sum(Drafts)) / sum(Drafts).max(1.0),
            Level::UnixTime => unix_seconds,
            Level::Fixed(value) => value,
        }
    }

    fn prefilled(&mut self, request: &InFlight, time: Nanos) {
        let prompt = request.choice.prompt.length().into();
        self.record(request, [(PromptTokens, prompt), (Ttft, (time - request.arrival).secs())]);
    }

    #[inline]
    fn record(&mut self, request: &InFlight, values: impl IntoIterator<Item = (Quantity, f64)>) {
        let source = (request.engine.unwrap_or(0), request.sender.is_streaming);
        self.add_engine(source.0);
        for (quantity, value) in values {
            let tally = self.tallies.entry((quantity, source)).or_default();
            tally.sum += value;
            for cell in &tally.cells {
                match cell {
                    Cell::Counter(counter) => counter.inc_by(value),
                    Cell::Histogram(histogram) => histogram.observe(value),
                }
            }
        }
    }

    /// Starts an engine's series at zero, unless it has them. An autoscaler adds engines as it goes.
    #[inline]
    fn add_engine(&mut self, engine: u32) {
        if self.tallies.contains_key(&(Ttft, (engine, true))) {
            return;
        }
        for (series, is_streaming) in self.series.iter().flat_map(|it| [(it, false), (it, true)]) {
            let (Kind::Counter(quantity) | Kind::Histogram(quantity, _)) = series.kind else {
                continue;
            };
            let options = options(series, (engine, is_streaming), &Default::default());
            let values =
                series.labels.iter().map(|it| options.const_labels[it.0].clone()).collect();
            let cell = self.registered.entry((series.name.clone(), values));
            let cell =
                cell.or_insert_with(|| Cell::register(&series.kind, options, &self.registry));
            self.tallies
                .entry((quantity, (engine, is_streaming)))
                .or_default()
                .cells
                .push(cell.clone());
        }
    }
}

impl Cell {
    fn register(kind: &Kind, options: Opts, registry: &Registry) -> Self {
        let cell = match kind {
            Kind::Histogram(_, buckets) => {
                Histogram::with_opts(HistogramOpts::from(options).buckets(buckets.clone()))
                    .map(Self::Histogram)
            }
            _ => Counter::with_opts(options).map(Self::Counter),
        };
        let cell = cell.expect(VALID);
        let collector: Box<dyn Collector> = match cell.clone() {
            Self::Counter(it) => Box::new(it),
            Self::Histogram(it) => Box::new(it),
        };
        registry.register(collector).expect(VALID);
        cell
    }
}

/// `adapters` has the names of those that wait, then of those that run.
fn options(series: &Series, (engine, is_streaming): Source, adapters: &[String; 2]) -> Opts {
    series.labels.iter().fold(Opts::new(&series.name, HELP), |options, (name, label)| {
        let value = match label {
            Label::Text(text) => text.clone(),
            Label::Engine => engine.to_string(),
            Label::IsStreaming => is_streaming.to_string(),
            Label::WaitingAdapters => adapters[0].clone(),
            Label::RunningAdapters => adapters[1].clone(),
        };
        options.const_label(*name, value)
    })
}

//! Prometheus's text format, as vLLM serves it at `/metrics`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::UNIX_EPOCH;

use servesim_base::{Error, Result};
use servesim_files::{Lines, Timestamp, at_most, excerpt};

const PREFIX: &str = "vllm:";
const MAX_SCRAPES: usize = 10_000;
/// Over all the scrapes of a file.
const MAX_SAMPLES: usize = 5_000_000;

/// Whether `line` is a sample of one of vLLM's metrics.
pub fn is_metric(line: &str) -> bool {
    let name = line.trim_start().strip_prefix(PREFIX).unwrap_or_default();
    name.split(['{', ' ']).next().is_some_and(|name| name.contains('_'))
}

/// The value of a label, among those that follow a metric's `{`.
pub fn label_in<'a>(labels: &'a str, name: &str) -> Option<&'a str> {
    let pairs = Vec::from_iter(labels.split('"'));
    let is_it = |key: &str| key.trim_matches([',', ' ', '=']) == name;
    pairs.chunks_exact(2).find(|pair| is_it(pair[0])).map(|pair| pair[1])
}

/// One reading of a server's metrics, each summed over its engines.
#[derive(Debug, Default)]
pub(super) struct Scrape {
    /// By name, without the prefix.
    values: BTreeMap<String, f64>,
    /// The cumulative counts of histograms, by name and whole upper bound.
    pub buckets: BTreeMap<(String, u64), f64>,
    pub models: BTreeSet<String>,
    /// The labels of its DP ranks.
    pub engines: BTreeSet<String>,
    /// The blocks of all their KV caches together, and the tokens in each.
    pub kv_blocks: Option<(u64, u64)>,
    /// The tokens of one rank's, which recent releases state.
    pub kv_tokens: Option<u64>,
    /// When it was taken, in seconds since 1970, if it says.
    pub time: Option<f64>,
    /// When its server started, as written.
    pub started: Option<String>,
    /// When its file was written.
    pub modified: Option<f64>,
}

impl Scrape {
    /// The scrapes of a file. A series that comes a second time opens the next one.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let mut lines = Lines::open(path)?;
        let (mut scrapes, mut seen, mut time) = (Vec::<Self>::new(), BTreeSet::new(), None);
        let (mut started, mut samples) = (None, 0);
        while let Some(line) = lines.next_line()? {
            let line = line.trim();
            if !is_metric(line) {
                started = start_time(line).or(started);
                time = stated_time(line).or(time);
                continue;
            }
            let end = line.rfind('}').map(|brace| brace + 1).or(line.find([' ', '\t']));
            let (series, rest) = line.split_at(end.unwrap_or(line.len()));
            if !seen.insert(series.to_owned()) || scrapes.is_empty() {
                seen = BTreeSet::from([series.to_owned()]);
                scrapes.push(Self {
                    time: time.take(),
                    started: started.take(),
                    ..Self::default()
                });
            }
            let added = scrapes.last_mut().map_or(Ok(()), |scrape| scrape.add(series, rest));
            samples += 1;
            added
                .and(at_most(scrapes.len(), MAX_SCRAPES, "scrapes"))
                .and(at_most(samples, MAX_SAMPLES, "samples"))
                .map_err(|error| lines.locate(error))?;
        }
        if let [only] = &mut scrapes[..] {
            let written = path.metadata().and_then(|it| it.modified()).ok();
            let since = written.and_then(|it| it.duration_since(UNIX_EPOCH).ok());
            only.modified = since.map(|it| it.as_secs_f64());
        }
        Ok(scrapes)
    }

    fn add(&mut self, series: &str, rest: &str) -> Result<()> {
        let (name, labels) =
            series[PREFIX.len()..].split_once('{').unwrap_or((&series[PREFIX.len()..], ""));
        let label = |name| label_in(labels, name);
        let mut numbers = rest.split_whitespace().map(str::parse::<f64>);
        let Some(Ok(value)) = numbers.next() else {
            let error = Error::new(format!("`{}` has no value", excerpt(name)));
            return Err(error.fix("save the whole of /metrics, as the server sends it"));
        };
        let is_counter =
            ["_sum", "_count", "_bucket", "_total"].iter().any(|it| name.ends_with(it));
        if is_counter && !(0.0..1e19).contains(&value) {
            let error = Error::new(format!("`{}` cannot have counted {value:e}", excerpt(name)));
            return Err(error.fix("save the whole of /metrics, as the server sends it"));
        }
        let millis = numbers.next().and_then(Result::ok).filter(|it| it.is_finite());
        self.time = millis.map(|millis| millis / 1e3).or(self.time);
        self.models.extend(label("model_name").map(str::to_owned));
        let whole = |name| label(name).and_then(|it| it.parse::<u64>().ok());
        self.kv_blocks = whole("num_gpu_blocks").zip(whole("block_size")).or(self.kv_blocks);
        self.kv_tokens = whole("kv_cache_size_tokens").or(self.kv_tokens);
        self.engines.extend(label("engine").filter(|it| !it.is_empty()).map(str::to_owned));
        let bound = label("le").and_then(|it| it.parse::<f64>().ok());
        let sum = match name.strip_suffix("_bucket").zip(bound) {
            Some((name, bound)) => self.buckets.entry((name.to_owned(), bound as u64)).or_default(),
            None => self.values.entry(name.to_owned()).or_default(),
        };
        *sum += if value.is_finite() { value } else { 0.0 };
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        self.values.get(name).copied()
    }
}

/// The time on a line that `date +%s` or `date -Iseconds` wrote, perhaps as a comment.
fn stated_time(line: &str) -> Option<f64> {
    let text = line.trim_start_matches('#').trim();
    let seconds = text.parse().ok().filter(|it| (1e9..1e10).contains(it));
    seconds.or_else(|| Some(text.parse::<Timestamp>().ok()?.as_millisecond() as f64 / 1e3))
}

fn start_time(line: &str) -> Option<String> {
    line.strip_prefix("process_start_time_seconds ")?.split_whitespace().next().map(String::from)
}

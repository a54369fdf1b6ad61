//! The traffic between two scrapes of a vLLM server's `/metrics`, and requests that resemble it.

mod parse;

use std::path::{Path, PathBuf};

use servesim_base::{Draws, Error, Nanos, Purpose, Result, Warning, WarningKind};
use servesim_engine::{MAX_TOKENS, Request, SharedSpan};
use servesim_files::{Lines, excerpt};

use self::parse::Scrape;
pub use self::parse::{is_metric, label_in};

const PROMPTS: &str = "request_prompt_tokens";
const OUTPUTS: &str = "request_generation_tokens";
const FINISHED: &str = "request_prompt_tokens_count";
const HOW: &str = "run `(date +%s; curl -s HOST/metrics) >> scrapes.txt` twice, minutes apart";
/// Files' times are believed if they give within this factor of the requests seen in flight.
const PLAUSIBLE: f64 = 4.0;
/// The requests are alike, so more would show nothing new.
const MOST_REQUESTS: u64 = 100_000;
/// In requests per second. It keeps the last of them within the clock's range.
const SLOWEST: f64 = 1e-4;

/// What a server did between two scrapes.
#[derive(Debug, Clone)]
pub struct Window {
    /// The name that the model was served under.
    pub model: Option<String>,
    /// Its DP ranks.
    pub engines: u32,
    /// The blocks of one rank's KV cache.
    pub kv_blocks: Option<u64>,
    /// The same in tokens.
    pub kv_tokens: Option<u64>,
    /// As the server measured it.
    pub mean_ttft_ms: Option<f64>,
    /// Likewise.
    pub mean_tpot_ms: Option<f64>,
    /// Guesses that were made.
    pub warnings: Vec<Warning>,
    count: u64,
    /// Requests per second.
    rate: f64,
    hit_rate: f64,
    prompts: Histogram,
    outputs: Histogram,
}

/// Lengths: each bucket's upper bound with the share of requests up to it, and their mean.
#[derive(Debug, Clone)]
struct Histogram {
    shares: Vec<(f64, f64)>,
    mean: f64,
}

/// The first scrape and the last.
#[derive(Clone, Copy)]
struct Ends<'a>(&'a Scrape, &'a Scrape);

impl Window {
    /// The files that `path` stands for if it names scrapes: one file, a folder, or `A,B`.
    pub(crate) fn files_at(path: &Path) -> Option<Vec<PathBuf>> {
        let mut files = match (path.read_dir(), path.to_str()?.split_once(',')) {
            (Ok(folder), _) => folder.flatten().map(|entry| entry.path()).collect(),
            (_, Some((first, second))) if !path.exists() => vec![first.into(), second.into()],
            _ => vec![path.to_owned()],
        };
        let is_scrape = |it: Lines| it.peek_lines().any(is_metric);
        files.retain(|file| file.is_file() && Lines::open(file).is_ok_and(is_scrape));
        files.sort();
        (!files.is_empty()).then_some(files)
    }

    /// Reads two scrapes or more, in any order, from at least one file.
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let scrapes: Vec<_> = files.iter().map(|it| Scrape::read_all(it)).collect::<Result<_>>()?;
        let mut scrapes = Vec::from_iter(scrapes.into_iter().flatten());
        let order = |it: &Scrape| (it.time.unwrap_or(0.0), it.get(FINISHED).unwrap_or(0.0));
        scrapes.sort_by(|a, b| {
            order(a).0.total_cmp(&order(b).0).then(order(a).1.total_cmp(&order(b).1))
        });
        let window = match &scrapes[..] {
            [first, .., last] => Self::between(Ends(first, last)),
            _ => Err(Error::new("one scrape does not show a rate").fix(HOW)),
        };
        window.map_err(|error| error.at(files[0].display()))
    }

    fn between(ends: Ends<'_>) -> Result<Self> {
        let Ends(first, last) = ends;
        if let [one, other, ..] = Vec::from_iter(first.models.union(&last.models))[..] {
            let cause = format!("the scrapes are of {} and of {}", excerpt(one), excerpt(other));
            return Err(Error::new(cause).fix("scrape one server twice"));
        }
        let count = ends.rise(FINISHED).unwrap_or(0.0);
        if count < 1.0 || first.started != last.started {
            let cause = format!(
                "by vllm:{FINISHED} no request finished between them, or the server restarted"
            );
            return Err(Error::new(cause).fix(HOW));
        }
        let mut warnings = Vec::new();
        let millis = |name| ends.mean(name).map(|seconds| seconds * 1e3);
        let share = |kind: &str| {
            let rise = |what| ends.rise(&format!("{kind}_{what}_total"));
            Some(rise("hits")? / rise("queries")?.max(1.0))
        };
        let per_token = [
            "request_time_per_output_token_seconds",
            "inter_token_latency_seconds",
            "time_per_output_token_seconds",
        ];
        let engines = last.engines.len().max(1) as u32;
        let kv = last.kv_blocks.map(|(all, size)| (all / u64::from(engines), size));
        Ok(Self {
            model: last.models.first().cloned(),
            engines,
            kv_blocks: kv.map(|it| it.0),
            kv_tokens: last.kv_tokens.or(kv.and_then(|(blocks, size)| blocks.checked_mul(size))),
            mean_ttft_ms: millis("time_to_first_token_seconds"),
            mean_tpot_ms: per_token.into_iter().find_map(millis),
            count: count as u64,
            rate: ends.rate(count, &mut warnings)?,
            hit_rate: share("prefix_cache")
                .or(share("gpu_prefix_cache"))
                .unwrap_or(0.0)
                .clamp(0.0, 1.0),
            prompts: ends.histogram(PROMPTS)?,
            outputs: ends.histogram(OUTPUTS)?,
            warnings,
        })
    }

    pub(crate) fn replay(&mut self, speedup: f64) -> Vec<Request> {
        self.rate = (self.rate * speedup).max(SLOWEST);
        self.requests(MOST_REQUESTS)
    }

    /// At most `most` requests with the window's rate, lengths and hit rate. They arrive at random,
    /// and each starts with its share of one common prefix.
    pub fn requests(&self, most: u64) -> Vec<Request> {
        let count = self.count.min(most);
        let gap = |id| -libm::log(Draws::new(0, Purpose::Arrival, id).unit());
        let stretch = count as f64 / self.rate / (0..count).map(gap).sum::<f64>();
        let inputs = self.prompts.draw(count, Purpose::InputLength);
        let outputs = self.outputs.draw(count, Purpose::OutputLength);
        let (mut seconds, mut prefix) = (0.0, Vec::<SharedSpan>::new());
        let request = |(id, (input, output)): (u64, (u32, u32))| {
            let mut request = Request::new(id, Nanos::from_secs(seconds), input, output);
            seconds += gap(id) * stretch;
            let (common, mut known) = ((f64::from(input) * self.hit_rate) as u32, 0);
            for span in &prefix {
                if known < common {
                    request.shared.push(SharedSpan { end: span.end.min(common), ..*span });
                }
                known = span.end;
            }
            prefix.extend((common > known).then_some(SharedSpan { origin: id, end: common }));
            request
        };
        (0..).zip(inputs.into_iter().zip(outputs)).map(request).collect()
    }
}

impl Ends<'_> {
    fn rise(self, name: &str) -> Option<f64> {
        Some(self.1.get(name)? - self.0.get(name).unwrap_or(0.0))
    }

    fn mean(self, histogram: &str) -> Option<f64> {
        let rise = |part| self.rise(&format!("{histogram}_{part}")).filter(|&it| it > 0.0);
        Some(rise("sum")? / rise("count")?)
    }

    /// Requests per second: by the scrapes' own times, their files' times, or Little's law.
    fn rate(self, count: f64, warnings: &mut Vec<Warning>) -> Result<f64> {
        let by = |time: fn(&Scrape) -> Option<f64>| {
            let seconds = time(self.1)? - time(self.0)?;
            (1.0..1e8).contains(&seconds).then(|| count / seconds)
        };
        if let Some(rate) = by(|it| it.time) {
            return Ok(rate);
        }
        let gauges = ["num_requests_running", "num_requests_waiting"];
        let seen = [self.0, self.1].into_iter().flat_map(|it| gauges.map(|name| it.get(name)));
        let in_flight = seen.flatten().sum::<f64>() / 2.0;
        let latency = self.mean("e2e_request_latency_seconds");
        let little = latency.map(|it| in_flight / it).filter(|rate| (1e-3..1e6).contains(rate));
        let agrees = |rate: &f64| little.is_none_or(|it| (rate / it).max(it / rate) < PLAUSIBLE);
        let (rate, source) = match (by(|it| it.modified).filter(agrees), little) {
            (Some(rate), _) => (rate, "when their files were written"),
            (_, Some(rate)) => (rate, "the requests in flight at each"),
            _ => return Err(Error::new("the time between the scrapes is not known").fix(HOW)),
        };
        let message = format!(
            "the scrapes carry no time, so {rate:.2} requests a second is taken from {source}; \
             to be sure, {HOW}"
        );
        warnings.push(Warning::new(WarningKind::Ambiguous, message));
        Ok(rate)
    }

    fn histogram(self, name: &str) -> Result<Histogram> {
        let missing = || Error::new(format!("vllm:{name} is missing, or did not rise")).fix(HOW);
        let mean = self.mean(name).ok_or_else(missing)?;
        let count = self.rise(&format!("{name}_count")).unwrap_or(1.0);
        let buckets = self.1.buckets.iter().filter(|(key, _)| key.0 == name && key.1 < u64::MAX);
        let share = |(key, last): (&(String, u64), &f64)| {
            (key.1 as f64, (last - self.0.buckets.get(key).unwrap_or(&0.0)) / count)
        };
        Ok(Histogram { shares: buckets.map(share).collect(), mean })
    }
}

impl Histogram {
    /// Lengths that fall in the buckets in the right shares, and within them where the mean needs.
    fn draw(&self, count: u64, purpose: Purpose) -> Vec<u32> {
        let bucket = |id| {
            let mut draws = Draws::new(0, purpose, id);
            let share = draws.unit();
            let index = self.shares.iter().take_while(|it| it.1 < share).count();
            let low = index.checked_sub(1).map_or(0.0, |below| self.shares[below].0);
            let high = self.shares.get(index).map_or(2.0 * low.max(self.mean), |it| it.0);
            (low, high - low, draws.unit())
        };
        let drawn = Vec::from_iter((0..count).map(bucket));
        let total = |part: fn(&(f64, f64, f64)) -> f64| drawn.iter().map(part).sum::<f64>();
        let wanted = self.mean * count as f64;
        let centre = ((wanted - total(|it| it.0)) / total(|it| it.1).max(1.0)).clamp(0.0, 1.0);
        let reach = centre.min(1.0 - centre);
        let within = |&(low, width, unit): &(f64, f64, f64)| {
            low + width * (centre + reach * (2.0 * unit - 1.0))
        };
        let scale = wanted / drawn.iter().map(within).sum::<f64>();
        drawn.iter().map(|it| ((within(it) * scale).round() as u32).clamp(1, MAX_TOKENS)).collect()
    }
}

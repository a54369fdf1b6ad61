//! The columns that say what the client sent.

use servesim_base::{Error, Result};
use servesim_files::excerpt;
use servesim_sim::{LengthShape, LoadOptions, Options, Unbounded};
use servesim_workload::Lengths;

use super::{Cells, ROUNDS};

pub const COLUMNS: [&[&str]; 3] = [
    &["input_min", "input_max", "output_min", "output_max", "input_mean", "output_mean"],
    &["length_kind", "prefix_len", "distinct_prompts", "vision_tokens", "lora_adapters"],
    &["max_concurrency", "num_prompts", "request_rate", "burstiness"],
];

/// How far either way the lengths of a data set are taken to reach, as a share of their mean.
const USUAL_SPREAD: f64 = 0.25;

/// Requests that are out of step end up to one part in this many sooner or later.
const DRIFT_PARTS: u32 = 50;

impl Cells<'_> {
    pub(super) fn load(&mut self) -> Result<LoadOptions> {
        let mut load = LoadOptions::default();
        load.image_tokens = self.count("vision_tokens")?;
        load.images = load.image_tokens.map(|_| 1);
        let lengths =
            [self.lengths("input", load.image_tokens.unwrap_or(0))?, self.lengths("output", 0)?];
        [load.input_len, load.output_len] = lengths.map(Some);
        let kind = self.text("length_kind").unwrap_or_default().to_lowercase();
        match kind.as_str() {
            "" | "fixed" | "uniform" => {}
            "sharegpt" => load.length_shape = Some(LengthShape::Sharegpt),
            _ if kind.starts_with("file:") => {
                let spread = |it: Lengths, is_set: bool| match it.min() == it.max() && !is_set {
                    true => Lengths::with_range_ratio(it.min(), USUAL_SPREAD).map(Some),
                    false => Ok(Some(it)),
                };
                let mean = lengths[1].min();
                load.input_len = spread(lengths[0], false)?;
                // No data set has so round a mean, unless the client sets every length.
                load.output_len =
                    spread(lengths[1], mean.is_power_of_two() || mean.is_multiple_of(100))?;
                self.assumptions
                    .push("a data set's lengths reach a quarter of their mean either way".into());
            }
            _ => {
                let known = ["fixed", "uniform", "sharegpt", "file:NAME"];
                return Err(
                    self.locate("length_kind", Error::unknown("kind", &excerpt(&kind), known))
                );
            }
        }
        load.prefix_len = self.count("prefix_len")?;
        if load.prefix_len.is_none() && self.count("distinct_prompts")?.is_some() {
            self.assumptions.push("no prompt repeats; give what is cached as prefix_len".into());
        }
        load.lora_adapters = self.count("lora_adapters")?;
        load.max_concurrency = self.get("max_concurrency")?;
        let usual = load.max_concurrency.map(|clients| clients.saturating_mul(ROUNDS));
        load.num_prompts = self.get("num_prompts")?.or(usual);
        load.request_rate = self.unbounded("request_rate")?.filter(|it| it.0.is_finite());
        load.burstiness = self.unbounded("burstiness")?.filter(|_| load.request_rate.is_some());
        Ok(load)
    }

    /// Equal requests from a closed loop come back in groups as large as the token budget. Public
    /// runs that record neither that nor their count show much smaller groups than the default gives.
    pub(super) fn put_out_of_step(&mut self, options: &mut Options) -> Result<()> {
        let recorded = ["num_prompts", "max_num_batched_tokens", "server_flags"];
        let is_unrecorded = recorded.iter().all(|name| self.text(name).is_none());
        let (load, engine) = (&mut options.load, options.deployment.engine.unwrap_or_default());
        let drifts = is_unrecorded && load.max_concurrency > Some(1) && !engine.prefills_first();
        let tokens = load.output_len.filter(|it| it.min() == it.max()).map_or(0, Lengths::min);
        let reach = tokens / DRIFT_PARTS;
        if drifts && reach > 0 {
            load.output_len = Some(Lengths::new(tokens - reach, tokens.saturating_add(reach))?);
            self.assumptions.push("without num_prompts, equal outputs differ by up to 2%".into());
        }
        Ok(())
    }

    fn unbounded(&self, name: &str) -> Result<Option<Unbounded>> {
        match self.text(name) {
            Some(text) if text.eq_ignore_ascii_case("inf") => Ok(Some(Unbounded(f64::INFINITY))),
            _ => Ok(self.get(name)?.map(Unbounded)),
        }
    }

    /// The lengths of the `input` or the `output`, without so many tokens of `images`.
    fn lengths(&self, kind: &str, images: u32) -> Result<Lengths> {
        let [min, max, mean] = ["min", "max", "mean"].map(|end| format!("{kind}_{end}"));
        let (low, high): (Option<u32>, Option<u32>) = (self.get(&min)?, self.get(&max)?);
        let mean = self.get::<f64>(&mean)?.map(|it| it.round() as u32);
        let missing = || Error::new("no length is given").fix(format!("fill in {min} or {max}"));
        let range = low.or(high).or(mean).zip(high.or(low).or(mean)).ok_or_else(missing);
        let lengths = range.and_then(|(mut low, mut high)| {
            // A few draws from a range may be off its middle, so it is cut to the mean that they had.
            if let Some(mean) = mean.filter(|it| (low..=high).contains(it)) {
                let reach = (mean - low).min(high - mean);
                (low, high) = (mean - reach, mean + reach);
            }
            let text = |tokens: u32| {
                if images > 0 { tokens.saturating_sub(images).max(1) } else { tokens }
            };
            Lengths::new(text(low), text(high))
        });
        lengths.map_err(|error| self.locate(&min, error))
    }
}

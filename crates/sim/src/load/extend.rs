//! A load's pace, and more of the same load: for asking what would happen if it went on.

use std::sync::Arc;

use servesim_base::{Error, Nanos, Result};
use servesim_engine::{Image, Request};
use servesim_workload::{MAX_REQUESTS, Rate, Trace};

use super::{Load, is_opening};

/// How often a trace or a schedule is played, end to end, and how much faster.
#[derive(Debug, Clone, Copy)]
pub struct Repetition {
    passes: u64,
    speedup: f64,
    /// From the start of one pass to that of the next, as recorded.
    period: Nanos,
}

impl Repetition {
    fn time(self, pass: u64, recorded: Nanos) -> Nanos {
        Nanos::from_micros((self.period * pass + recorded).micros() / self.speedup)
    }

    /// `request` in a later pass, in which it shares no tokens with earlier ones.
    pub(super) fn apply(self, pass: u64, per_pass: u64, mut request: Request) -> Request {
        let shift = pass * per_pass;
        (request.id, request.session) = (request.id + shift, request.session + shift);
        request.shared.iter_mut().for_each(|span| span.origin += shift);
        let images = request.images.iter().map(|&it| Image { origin: it.origin + shift, ..it });
        request.images = images.collect();
        Request { arrival: self.time(pass, request.arrival), ..request }
    }
}

impl Load {
    /// Whether requests are drawn at a steady rate, so that there could be any number of them.
    pub fn is_endless(&self) -> bool {
        self.trace.is_none() && matches!(self.generated.arrivals.rate, Rate::Steady(_))
    }

    /// Whether first turns arrive over time, and not all at once.
    pub fn is_paced(&self) -> bool {
        let start = self.kept_trace().map_or(Nanos::ZERO, |it| it.requests[0].arrival);
        self.last_in_one_pass() > start
    }

    pub fn passes(&self) -> u64 {
        self.repetition.map_or(1, |it| it.passes)
    }

    /// The prompts that are due at a time of their own.
    pub fn openings(&self) -> u64 {
        self.generated.arrivals.count * self.passes()
    }

    /// When a trace begins. Drawn arrivals begin with a gap, at zero.
    pub fn first_arrival(&self) -> Nanos {
        let first = self.kept_trace().map_or(Nanos::ZERO, |it| it.requests[0].arrival);
        self.repetition.map_or(first, |it| it.time(0, first))
    }

    /// When the last first turn is due.
    pub fn last_arrival(&self) -> Nanos {
        let last = self.last_in_one_pass();
        self.repetition.map_or(last, |it| it.time(it.passes - 1, last))
    }

    fn last_in_one_pass(&self) -> Nanos {
        let last = self.kept_trace().and_then(|it| it.requests.iter().rfind(|it| is_opening(it)));
        last.map_or_else(|| self.generated.arrivals.last(), |request| request.arrival)
    }

    /// The time over which its requests come: their count over their mean rate.
    pub fn period(&self) -> Nanos {
        match (self.repetition, self.kept_trace()) {
            (Some(it), _) => it.time(it.passes, Nanos::ZERO),
            (None, None) => self.generated.arrivals.end(),
            (None, Some(trace)) => {
                let last = trace.requests.iter().map(|it| it.arrival).max().unwrap_or_default();
                let span = last - trace.requests[0].arrival;
                span + Nanos(span.0 / (self.generated.arrivals.count - 1).max(1))
            }
        }
    }

    /// As many requests, at the pace of one in `parts`, if they have nothing to do with each other.
    pub fn thinned(&self, parts: u32) -> Option<Self> {
        if self.has_conversations || self.has_samples() || self.max_concurrency.is_some() {
            return None;
        }
        if let Some(trace) = self.kept_trace().filter(|_| !self.shares_prefixes()) {
            let trace = Some(Arc::new(dealt_in_turn(trace, parts, self.period())?));
            return Some(Self { trace, ..self.clone() });
        }
        let mut part = Some(self.clone()).filter(Self::is_endless)?;
        let (arrivals, parts) = (&mut part.generated.arrivals, f64::from(parts));
        if let Rate::Steady(rate) = &mut arrivals.rate {
            *rate /= parts;
        }
        // N gamma gaps add up to one gamma gap.
        arrivals.burstiness *= parts;
        arrivals.check().is_ok().then_some(part)
    }

    /// This `share` of an endless load's first turns, over the same time.
    pub fn share(&self, share: f64) -> Option<Self> {
        let mut part = Some(self.clone()).filter(|it| it.max_concurrency.is_none())?;
        let arrivals = &mut part.generated.arrivals;
        let Rate::Steady(rate) = &mut arrivals.rate else { return None };
        *rate *= share;
        arrivals.count = (arrivals.count as f64 * share).ceil() as u64;
        arrivals.check().ok()?;
        part.count = part.generated.count().ok()?;
        Some(part)
    }

    /// At least `openings` first turns of this load, `speedup` times as fast, from a client that
    /// never gives up. Bursts are smoothed to Poisson's, as they do not change the work; but
    /// conversations get twice the variance, to meet sooner the burst that evicts their histories.
    pub fn extended(&self, openings: u64, speedup: f64) -> Result<Self> {
        let mut longer = Self { timeout: None, ..self.clone() };
        if self.is_endless() {
            let arrivals = &mut longer.generated.arrivals;
            if let Rate::Steady(rate) = &mut arrivals.rate {
                *rate *= speedup;
            }
            arrivals.count = openings;
            arrivals.burstiness = match self.has_conversations {
                true => arrivals.burstiness.max(0.5) / 2.0,
                false => arrivals.burstiness.max(1.0),
            };
            arrivals.check()?;
            longer.count = longer.generated.count()?;
        } else {
            let passes = openings.div_ceil(self.openings());
            longer.repetition = Some(Repetition { passes, speedup, period: self.period() });
            longer.count = self.count.saturating_mul(passes);
        }
        if longer.count > MAX_REQUESTS {
            return Err(Error::new(format!("it would have over {MAX_REQUESTS} requests")));
        }
        Ok(longer)
    }
}

/// What each of `parts` replicas gets of a trace that lasts a `period`, one replica's after another's.
/// None, if some get more work than others.
fn dealt_in_turn(trace: &Trace, parts: u32, period: Nanos) -> Option<Trace> {
    const UNEVEN: f64 = 1.02;
    let dealt = |part: u32| trace.requests.iter().skip(part as usize).step_by(parts as usize);
    let is_uneven = |tokens: fn(&Request) -> u32| {
        let sums = (0..parts).map(|part| dealt(part).map(tokens).map(f64::from).sum::<f64>());
        let most = UNEVEN * (sums.clone().sum::<f64>() / f64::from(parts));
        sums.fold(0.0, f64::max) > most
    };
    if is_uneven(|it| it.input_tokens) || is_uneven(|it| it.output_tokens) {
        return None;
    }
    period.0.checked_mul(parts.into()).filter(|&whole| whole < u64::MAX / 2)?;
    let in_turn = (0..parts).flat_map(|part| {
        dealt(part)
            .map(move |it| Request { arrival: it.arrival + period * u64::from(part), ..it.clone() })
    });
    let requests = (0..).zip(in_turn).map(|(id, it)| Request { id, session: id, ..it });
    Some(Trace { requests: requests.collect(), ..trace.clone() })
}

//! Measures whether a deployment sustains a load, by sending more of it a little faster.
//!
//! A deployment that serves the load's own rate for many lifetimes on end can sustain it, whatever
//! luck the arrivals had. One that serves less while its queue grows cannot. Some do both: they
//! serve less when full, as a cache thrashes or batches outgrow the CUDA graphs, and then stay full.

use servesim_base::{Interrupt, Nanos, Result};
use servesim_engine::{Observer, Outcome};

use crate::load::Load;
use crate::metrics::Flow;
use crate::{RouterName, Scenario, Summary};

/// Multiples of the load: one that a long run reaches by chance, and one that lets a deployment
/// with capacity to spare show it.
const SURGE: f64 = 1.15;
const NUDGE: f64 = 1.05;
/// First turns in the first probe, and in one that may find a slight overload.
const LEAST_OPENINGS: u64 = 500;
const SURE_OPENINGS: u64 = 2000;
/// A probe of conversations is three times as long, up to this many, to meet what makes a cache thrash.
const ENOUGH_CONVERSATIONS: u64 = 3000;
/// Each probe is at least this many times as long as the last. So much of it, too, is warm-up.
const GROWTH: u64 = 4;
/// The lifetimes that the measured part must last, and that a whole probe is sized for.
const MEASURED_LIFETIMES: f64 = 6.0;
const AIMED_LIFETIMES: f64 = 10.0;
/// One pass of a trace has no warm-up to leave out, so it must last this many.
const LIFETIMES_IN_ONE_PASS: f64 = 40.0;
/// Standard errors of the served rate: that of the first probe, and the least there is.
const FIRST_NOISE: f64 = 0.015;
const LEAST_NOISE: f64 = 0.004;
/// Shares of a probe's length by which its last request starts late: a queue, and a long one.
const QUEUED: f64 = 0.025;
const SWAMPED: f64 = 0.3;
/// A probe may always take this much, or else [`MOST_TIMES_THE_RUN`] what the run took.
const MOST_REQUESTS: f64 = 1e6;
const MOST_STEPS: f64 = 5e7;
const MOST_TIMES_THE_RUN: f64 = 16.0;

/// From so many replicas, a sample of them is probed first.
const LARGE_FLEET: u32 = 256;
const SAMPLE: u32 = 32;

/// How far a verdict is pursued.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only as far as the first probe that lasts long enough and ends with a queue, or in which a
    /// cache gives way. It may stay unsure.
    Brief,
    /// Only until it is known whether it is steady. What fails after a surge counts as overloaded.
    SteadyOrNot,
    /// To the end.
    Whole,
}

#[derive(Clone, Copy)]
pub enum Finding {
    /// With how long a request or a conversation takes in the steady state.
    Sustained {
        lifetime_s: f64,
    },
    /// With the share of the load that is served.
    Overloaded {
        sustained: f64,
    },
    AtCapacity,
    /// It keeps up until a surge fills it, and from then on serves only this share of the load.
    Metastable {
        sustained: f64,
    },
    /// No probe within the limits was long enough.
    OutOfReach,
}

impl Scenario {
    /// What this scenario's deployment sustains, starting from what its `run` showed.
    pub(super) fn probe(&self, run: &Summary, depth: Depth) -> Result<Finding> {
        // A trace brings its own surges, and an autoscaler would answer one.
        if !self.load.is_endless() || self.fleet.is_autoscaled() {
            return self.probe_at(NUDGE, run, depth);
        }
        // A part of a fleet has less to fall back on, so what it sustains the whole does.
        if let Some(part) = self.some_replicas()
            && let sustained @ Finding::Sustained { .. } =
                part.probe_at(SURGE, run, Depth::Brief)?
        {
            return Ok(sustained);
        }
        Ok(match self.probe_at(SURGE, run, depth)? {
            Finding::Overloaded { sustained } if depth == Depth::Whole && self.has_lasted(run) => {
                Finding::Metastable { sustained }
            }
            surged @ Finding::Overloaded { sustained } if depth == Depth::Whole => {
                match self.probe_at(NUDGE, run, depth)? {
                    Finding::Sustained { .. } => Finding::Metastable { sustained },
                    Finding::Overloaded { .. } => surged,
                    unclear => unclear,
                }
            }
            other => other,
        })
    }

    /// Whether the `run` itself kept up with conversations for as long as a probe would go on.
    fn has_lasted(&self, run: &Summary) -> bool {
        let (load, span_s) = (&self.load, self.load.period().secs());
        let is_long = load.openings() >= ENOUGH_CONVERSATIONS
            && span_s >= 3.0 * AIMED_LIFETIMES * run.lifetime_s();
        let has_queued = run.flow.last_wait_s(load) > run.lifetime_s();
        load.has_conversations && is_long && !has_queued && run.flow.lost == 0
    }

    /// Probes ever longer, with `speedup` times the load, until there is a finding.
    fn probe_at(&self, speedup: f64, run: &Summary, depth: Depth) -> Result<Finding> {
        let lifetimes = self.load.period().secs() / run.lifetime_s();
        let takes_one_pass = !self.load.is_endless() && lifetimes >= LIFETIMES_IN_ONE_PASS;
        let one_replica = if takes_one_pass { None } else { self.one_replica() };
        let (probed, flow) = (one_replica.as_ref().unwrap_or(self), run.flow);
        let load = &probed.load;
        let openings = load.openings();
        let needed = |lifetime_s: f64| {
            let lifetimes = AIMED_LIFETIMES * lifetime_s.max(self.fleet.scaling_time().secs());
            (speedup * lifetimes / load.period().secs() * openings as f64) as u64
        };
        let variation = flow.variation(load);
        let mut least = LEAST_OPENINGS.max((variation / FIRST_NOISE).powi(2) as u64 * 4 / 3);
        if load.has_conversations {
            least = least.max(ENOUGH_CONVERSATIONS.min(3 * needed(run.lifetime_s())));
        }
        // A cache can hold for a long time and then collapse, which a shorter probe would miss.
        if flow.last_wait_s(&self.load) > QUEUED * self.load.period().secs() {
            least = least.max(openings);
        }
        let mut size = needed(run.lifetime_s()).min(GROWTH * openings).max(least);
        if !load.is_endless() {
            size = if takes_one_pass { openings } else { GROWTH * openings };
        }
        let mut cost = (openings, run.num_prompts, run.steps);
        let most_requests = MOST_REQUESTS.max(MOST_TIMES_THE_RUN * run.num_prompts as f64);
        let most_steps = MOST_STEPS.max(MOST_TIMES_THE_RUN * run.steps as f64);
        loop {
            let times = size as f64 / cost.0 as f64;
            if times * cost.1 as f64 > most_requests || times * cost.2 as f64 > most_steps {
                return Ok(Finding::OutOfReach);
            }
            // A longer load can pass limits that the user's did not, which is no fault of theirs.
            let Ok(probe) = Probe::run(probed, size, speedup) else {
                return Interrupt::check().map(|()| Finding::OutOfReach);
            };
            if let Some(finding) = probe.finding() {
                return Ok(finding);
            }
            let has_queued = probe.is_mixed || probe.is_long && probe.lateness >= QUEUED;
            if depth == Depth::Brief && has_queued {
                return Ok(Finding::OutOfReach);
            }
            cost = (probe.openings, probe.summary.num_prompts, probe.summary.steps);
            size = needed(probe.lifetime_s).clamp(GROWTH * cost.0, GROWTH * GROWTH * cost.0);
        }
    }

    /// A few replicas of a large pool with their share of its conversations, if it has those.
    fn some_replicas(&self) -> Option<Self> {
        let mut fleet = self.fleet.clone();
        let [pool] = &mut fleet.pools[..] else { return None };
        let replicas = std::mem::replace(&mut pool.deployment.replicas, SAMPLE);
        // A turn finds its history by luck more often among a few.
        let follows_history = match pool.router {
            RouterName::PrefixAware => pool.cache_weight.is_none(),
            router => router == RouterName::Session,
        };
        if !follows_history {
            (pool.deployment.scheduler.kv.prefix_caching, pool.offload) = (false, None);
        }
        // Old news sends more requests the wrong way in a larger pool.
        let scales = pool.router_delay == Nanos::ZERO && self.load.has_conversations;
        let load = (scales && replicas >= LARGE_FLEET)
            .then(|| self.load.share(f64::from(SAMPLE) / f64::from(replicas)))??;
        Some(Self { options: self.options.clone(), fleet, load })
    }

    /// Replicas that take turns at independent requests all fare alike, so one stands for all.
    fn one_replica(&self) -> Option<Self> {
        let mut fleet = self.fleet.clone();
        let [pool] = &mut fleet.pools[..] else { return None };
        let replicas = std::mem::replace(&mut pool.deployment.replicas, 1);
        let takes_turns = pool.router == RouterName::RoundRobin && !fleet.is_autoscaled();
        let load = (takes_turns && replicas > 1).then(|| self.load.thinned(replicas))??;
        Some(Self { options: self.options.clone(), fleet, load })
    }
}

/// What one probe measured.
struct Probe {
    summary: Summary,
    openings: u64,
    speedup: f64,
    lifetime_s: f64,
    /// The rate served after the warm-up, over that of the user's load.
    served: f64,
    /// Its standard error.
    noise: f64,
    /// How late the last first turn started, as a share of the probe's length.
    lateness: f64,
    /// Whether a queue of conversations formed only after the warm-up, so that `served` mixes the
    /// times before and after their cache gave way.
    is_mixed: bool,
    /// Whether the measured part was long enough for the deployment to settle.
    is_long: bool,
    /// Whether a late end can only be overload, and not a burst in the traffic.
    is_conclusive: bool,
}

impl Probe {
    fn run(scenario: &Scenario, openings: u64, speedup: f64) -> Result<Self> {
        let (options, fleet) = (scenario.options.clone(), scenario.fleet.without_queue_caps());
        let longer = Scenario { options, fleet, load: scenario.load.extended(openings, speedup)? };
        let load = &longer.load;
        let mut services = Services::new(load);
        let summary = longer.simulation().observer(&mut services).run_unsettled()?;

        let (flow, span_s, first) = (summary.flow, load.period().secs(), load.first_arrival());
        let (lifetime_s, lateness) = (summary.lifetime_s(), flow.last_wait_s(load) / span_s);
        let (from, to) = (services.warmed_up.max(first), flow.last_start.max(load.last_arrival()));
        // Under priorities, early requests can wait to the very end.
        let is_starved = from - first > Nanos((to - first).0 / 2);
        let window_s = (to - if is_starved { first } else { from }).secs();
        let nominal = summary.completed as f64 / span_s / speedup;
        let served = match is_starved {
            true => speedup / (1.0 + lateness),
            false => services.served_between(from, to) / window_s / nominal,
        };
        let openings = load.openings();
        let variation = flow.variation(load);
        let has_samples = openings >= SURE_OPENINGS || lateness > SWAMPED || !load.is_endless();
        Ok(Self {
            openings,
            speedup,
            lifetime_s,
            served,
            noise: libm::hypot(variation / libm::sqrt(0.75 * openings as f64), LEAST_NOISE),
            lateness,
            is_mixed: load.has_conversations
                && load.is_endless()
                && lateness >= QUEUED
                && services.warm_up_wait.secs() < lateness * span_s / (GROWTH * GROWTH) as f64,
            is_long: window_s >= MEASURED_LIFETIMES * lifetime_s,
            is_conclusive: has_samples
                && services.warm_up > 0
                && span_s >= MEASURED_LIFETIMES * longer.fleet.scaling_time().secs(),
            summary,
        })
    }

    fn finding(&self) -> Option<Finding> {
        let &Self { served, noise, lateness, lifetime_s, speedup, .. } = self;
        if !self.is_long {
            return None;
        }
        if served >= 1.0 + 2.0 * noise && 1.0 + lateness <= speedup && !self.is_mixed {
            return Some(Finding::Sustained { lifetime_s });
        }
        if !self.is_conclusive || lateness < QUEUED {
            return None;
        }
        if served <= 1.0 - 2.0 * noise {
            return Some(Finding::Overloaded { sustained: served });
        }
        let is_sharp = noise < 1.6 * LEAST_NOISE && served < 1.0 + 2.0 * noise;
        is_sharp.then_some(Finding::AtCapacity)
    }
}

/// When each request of a probe was being served.
struct Services<'a> {
    load: &'a Load,
    spans: Vec<(Nanos, Nanos)>,
    /// The requests with lower ids are the warm-up.
    warm_up: u64,
    /// When the last of its first turns had started.
    warmed_up: Nanos,
    /// How long that one had waited.
    warm_up_wait: Nanos,
}

impl<'a> Services<'a> {
    fn new(load: &'a Load) -> Self {
        // Whole passes of a trace, so that the rest begins and ends at the same point of it.
        let warm_up = match load.is_endless() {
            true => load.count() / GROWTH,
            false => load.count() / load.passes() * (load.passes() / GROWTH),
        };
        Self { load, spans: Vec::new(), warm_up, warmed_up: Nanos::ZERO, warm_up_wait: Nanos::ZERO }
    }

    /// The requests served, each by the share of its time that lies in between. Counting finishes
    /// would depend on where a wave of equal lengths happens to end.
    fn served_between(&self, from: Nanos, to: Nanos) -> f64 {
        let share = |&(start, finish): &(Nanos, Nanos)| {
            finish.min(to).excess_over(start.max(from)).secs() / (finish - start).secs().max(1e-9)
        };
        self.spans.iter().map(share).sum()
    }
}

impl Observer for Services<'_> {
    fn finished(&mut self, outcome: &Outcome) -> Result<()> {
        let start = Flow::start_of(outcome);
        self.spans.push((start, outcome.finish));
        if outcome.id < self.warm_up && self.load.is_first_turn(outcome) && start > self.warmed_up {
            (self.warmed_up, self.warm_up_wait) = (start, start - outcome.arrival);
        }
        Ok(())
    }
}

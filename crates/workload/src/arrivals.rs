//! When generated requests arrive, shaped as `vllm bench serve` shapes it.

use servesim_base::{Draws, Error, Nanos, Purpose, Result};

use crate::{LAST_ARRIVAL, MAX_REQUESTS, RateSchedule};

/// Arrivals per second.
#[derive(Debug, Clone, PartialEq)]
pub enum Rate {
    /// The same throughout. Infinity sends everything at once.
    Steady(f64),
    /// Varying over time.
    Scheduled(RateSchedule),
}

/// A recipe for arrival times.
#[derive(Debug, Clone, PartialEq)]
pub struct Arrivals {
    /// How many.
    pub count: u64,
    /// How fast.
    pub rate: Rate,
    /// The gamma shape of the gaps: 1 is Poisson, less is burstier, infinity is evenly spaced.
    pub burstiness: f64,
    /// Picks the draws.
    pub seed: u64,
}

impl Arrivals {
    /// Refuses a recipe that is out of range, naming the flag.
    pub fn check(&self) -> Result<()> {
        let refuse = |flag, cause: String, fix: &str| Err(Error::new(cause).at(flag).fix(fix));
        let Self { count, burstiness, .. } = *self;
        let (count_flag, rate_flag) = match &self.rate {
            &Rate::Steady(rate) if rate.is_nan() || rate <= 0.0 => {
                let fix = "give requests per second, or inf to send them all at once";
                return refuse("--request-rate", format!("{rate} is not above 0"), fix);
            }
            Rate::Scheduled(schedule) if count > schedule.requests() => {
                let cause = format!("--rate-schedule ends after {} requests", schedule.requests());
                return refuse("--num-prompts", cause, "remove it, or lengthen the schedule");
            }
            Rate::Scheduled(_) if count > 0 => ("--rate-schedule", "--rate-schedule"),
            _ => ("--num-prompts", "--request-rate"),
        };
        if !(1..=MAX_REQUESTS).contains(&count) {
            let fix = format!("use 1 to {MAX_REQUESTS} requests");
            return refuse(count_flag, format!("{count} is out of range"), &fix);
        }
        if self.last() > LAST_ARRIVAL {
            let cause = format!("{count} requests at this rate would take over ten years to send");
            return refuse(rate_flag, cause, "raise the rate");
        }
        if burstiness.is_nan() || burstiness <= 0.0 {
            let fix = "use 1 for Poisson arrivals, less for bursts, or inf for even spacing";
            return refuse("--burstiness", format!("{burstiness} is not above 0"), fix);
        }
        Ok(())
    }

    /// The times in order, drawn as they are taken. Call [`check`](Self::check) first.
    pub fn times(&self) -> impl Iterator<Item = Nanos> {
        // Times are rescaled by the sum of all gaps. Drawing each twice saves storing them.
        let total: f64 = (0..self.count).map(|index| self.gap(index)).sum();
        let last = self.last().0 as f64;
        (0..self.count).scan(0.0, move |elapsed, index| {
            *elapsed += self.gap(index);
            let share = if *elapsed < total { *elapsed / total } else { 1.0 };
            Some(match &self.rate {
                Rate::Steady(_) => Nanos((share * last).round() as u64),
                Rate::Scheduled(schedule) => schedule.time_of(share * self.count as f64),
            })
        })
    }

    /// The last of the times.
    pub fn last(&self) -> Nanos {
        match &self.rate {
            Rate::Steady(rate) => Nanos::from_secs(self.count as f64 / rate),
            Rate::Scheduled(schedule) => schedule.time_of(self.count as f64),
        }
    }

    /// When the load is over: after any lull that a whole schedule ends with.
    pub fn end(&self) -> Nanos {
        match &self.rate {
            Rate::Scheduled(it) if self.count == it.requests() => it.end().max(self.last()),
            _ => self.last(),
        }
    }

    /// The wait before an arrival, in units that the rescaling cancels.
    fn gap(&self, index: u64) -> f64 {
        if matches!(self.rate, Rate::Steady(f64::INFINITY)) || self.burstiness.is_infinite() {
            return 1.0;
        }
        unit_gamma(self.burstiness, &mut Draws::new(self.seed, Purpose::Arrival, index))
    }
}

/// A gamma variate with mean 1 (Marsaglia and Tsang, 2000).
fn unit_gamma(shape: f64, draws: &mut Draws) -> f64 {
    if shape == 1.0 {
        return -libm::log(draws.unit());
    }
    // The method needs a shape of at least 1; a power of a uniform draw brings it back down.
    let (raised, damping) = if shape < 1.0 {
        (shape + 1.0, libm::pow(draws.unit(), 1.0 / shape))
    } else {
        (shape, 1.0)
    };
    let scale = raised - 1.0 / 3.0;
    loop {
        let normal = draws.normal();
        let root = 1.0 + normal / libm::sqrt(9.0 * scale);
        let cube = root * root * root;
        let log_odds = 0.5 * normal * normal + scale * (1.0 - cube + libm::log(cube));
        if cube > 0.0 && libm::log(draws.unit()) < log_odds {
            return damping * scale / shape * cube;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recipe(count: u64, rate: f64, burstiness: f64) -> Arrivals {
        Arrivals { count, rate: Rate::Steady(rate), burstiness, seed: 0 }
    }

    fn arrivals(recipe: Arrivals) -> Vec<f64> {
        recipe.times().map(Nanos::secs).collect()
    }

    #[test]
    fn the_first_request_waits_a_gap_and_the_last_comes_at_count_over_rate() {
        assert_eq!(arrivals(recipe(4, 2.0, f64::INFINITY)), [0.5, 1.0, 1.5, 2.0]);
        assert_eq!(arrivals(recipe(3, f64::INFINITY, 1.0)), [0.0; 3]);
        assert!(arrivals(recipe(50, 4.0, 1.0))[0] > 0.0);
        for burstiness in [1e-320, 1e-3, 0.3, 1.0, 7.0, 1e308] {
            let times = arrivals(recipe(50, 4.0, burstiness));
            assert!(times.is_sorted() && times[49] == 12.5, "{burstiness}");
        }
    }

    #[test]
    fn gaps_have_the_variance_of_a_gamma_distribution() {
        for burstiness in [0.25, 1.0, 4.0] {
            let times = arrivals(recipe(50_000, 1.0, burstiness));
            let squares: f64 = times.windows(2).map(|pair| (pair[1] - pair[0] - 1.0).powi(2)).sum();
            // With a mean of 1, the variance is 1 / shape.
            assert!((squares / 50_000.0 * burstiness - 1.0).abs() < 0.06, "{burstiness}");
        }
    }

    #[test]
    fn a_recipe_out_of_range_is_refused_by_flag() {
        assert_eq!(recipe(1, f64::INFINITY, f64::INFINITY).check(), Ok(()));
        for (recipe, flag) in [
            (recipe(0, 1.0, 1.0), "--num-prompts"),
            (recipe(9, f64::NAN, 1.0), "--request-rate"),
            (recipe(9, 1e-12, 1.0), "--request-rate"),
            (recipe(9, 1.0, 0.0), "--burstiness"),
        ] {
            assert!(recipe.check().unwrap_err().brief().starts_with(flag), "{flag}");
        }
    }
}

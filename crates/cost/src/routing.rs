//! Which experts a step's tokens are routed to, and how much of that falls on the busiest rank.

use crate::balance::balanced;

/// The classes of equally popular experts that stand for all of them.
const CLASSES: usize = 32;

/// How popular each routed expert is.
#[derive(Debug, Clone, PartialEq)]
pub enum ExpertLoad {
    /// Popularity is log-normal with this standard deviation, and unrelated to an expert's rank.
    /// Zero is uniform.
    Spread(f64),
    /// Routed tokens by layer and expert. Each rank holds consecutive experts.
    Counts(Vec<Vec<f64>>),
}

impl Default for ExpertLoad {
    fn default() -> Self {
        Self::Spread(0.0)
    }
}

/// The work of one rank's experts in one layer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Share {
    /// Tokens at an expert.
    pub routed_tokens: f64,
    /// Experts with at least one.
    pub touched: f64,
}

/// The routing of one kind of layer.
#[derive(Debug, Clone, PartialEq)]
pub struct Routing {
    active: f64,
    ranks: f64,
    /// The most experts on one rank.
    held: f64,
    /// Numbers of experts, each with the chance that a token is routed to one of them.
    classes: Vec<(f64, f64)>,
    /// How many standard deviations the largest of `ranks` normal draws is expected to be.
    largest: f64,
    /// By how many routed tokens the favourite rank leads the mean, for each token of a step, if
    /// placement is known.
    lead: Option<f64>,
}

impl Routing {
    /// For `count` experts on `ranks` ranks, with `active` for each token. With so many `redundant`
    /// copies, EPLB places them.
    pub fn new(
        load: &ExpertLoad,
        [count, active, ranks]: [u32; 3],
        redundant: Option<u32>,
    ) -> Self {
        let held = (count + redundant.unwrap_or(0)).div_ceil(ranks);
        let (count, active) = (count as usize, f64::from(active));
        let mut layers: Vec<_> = match load {
            ExpertLoad::Spread(spread) => {
                let at = |expert| normal_quantile((expert as f64 + 0.5) / count as f64);
                let weights = (0..count).map(|expert| libm::exp(spread * at(expert)));
                vec![chances(&Vec::from_iter(weights), active)]
            }
            ExpertLoad::Counts(layers) => layers.iter().map(|it| chances(it, active)).collect(),
        };
        if let Some(copies) = redundant {
            layers.iter_mut().for_each(|layer| *layer = balanced(layer, copies, ranks));
        }
        let is_placed = redundant.is_some() || matches!(load, ExpertLoad::Counts(_));
        let lead = is_placed.then(|| {
            let favourite = |layer: &Vec<f64>| {
                layer.chunks(held as usize).map(|rank| rank.iter().sum()).fold(0.0, f64::max)
            };
            layers.iter().map(favourite).sum::<f64>() / layers.len() as f64
                - active / f64::from(ranks)
        });
        let ranks = f64::from(ranks);
        // Blom's approximation of the expected maximum.
        let largest = normal_quantile((ranks - 0.375) / (ranks + 0.25));
        Self { active, ranks, held: held.into(), classes: classes(layers), largest, lead }
    }

    /// What the busiest rank can expect from `tokens` tokens.
    pub fn busiest(&self, tokens: f64) -> Share {
        let routed_tokens = self.most(self.lead.map(|lead| lead * tokens), |chance| {
            (tokens * chance, tokens * chance * (1.0 - chance))
        });
        let routed_tokens = routed_tokens.min(tokens * self.active.min(self.held));
        let touched = self.most(None, |chance| {
            let missed = libm::pow(1.0 - chance, tokens);
            (1.0 - missed, missed * (1.0 - missed))
        });
        Share { routed_tokens, touched: touched.min(self.held).min(routed_tokens) }
    }

    /// The expected maximum over ranks of a sum over a rank's experts. `of_expert` gives the mean
    /// and the variance of one term. Ranks differ by luck, and by which experts they hold.
    fn most(&self, lead: Option<f64>, of_expert: impl Fn(f64) -> (f64, f64)) -> f64 {
        let (mut count, mut sum, mut squares, mut luck) = (0.0, 0.0, 0.0, 0.0);
        for &(experts, chance) in &self.classes {
            let (mean, variance) = of_expert(chance);
            count += experts;
            sum += experts * mean;
            squares += experts * mean * mean;
            luck += experts * variance;
        }
        let excess = |variance: f64| self.largest * (variance.max(0.0) / self.ranks).sqrt();
        let lead = lead.unwrap_or_else(|| excess(squares - sum * sum / count));
        sum / self.ranks + libm::hypot(lead, excess(luck))
    }
}

/// The chance that a token is routed to each expert: in proportion to `weights`, but never over 1.
fn chances(weights: &[f64], active: f64) -> Vec<f64> {
    let mut falling = weights.to_vec();
    falling.sort_by(|a, b| b.total_cmp(a));
    let scales = (0..falling.len()).map(|certain| {
        let scale = (active - certain as f64) / falling[certain..].iter().sum::<f64>();
        (scale, scale * falling[certain])
    });
    let scale = scales.into_iter().find(|it| it.1 <= 1.0).map_or(f64::MAX, |it| it.0);
    weights.iter().map(|weight| (weight * scale).min(1.0)).collect()
}

/// Groups experts by their place in each layer's order of popularity.
fn classes(mut layers: Vec<Vec<f64>>) -> Vec<(f64, f64)> {
    layers.iter_mut().for_each(|layer| layer.sort_by(f64::total_cmp));
    let mean_at = |place| layers.iter().map(|it| it[place]).sum::<f64>() / layers.len() as f64;
    let rising: Vec<f64> = (0..layers[0].len()).map(mean_at).collect();
    let is_uniform = rising.first() == rising.last();
    let size = rising.len().div_ceil(if is_uniform { 1 } else { CLASSES });
    let class = |it: &[f64]| (it.len() as f64, it.iter().sum::<f64>() / it.len() as f64);
    rising.chunks(size).map(class).collect()
}

/// Tukey's approximation, which is within 1% from the 0.001 to the 0.999 quantile.
fn normal_quantile(share: f64) -> f64 {
    4.91 * (libm::pow(share, 0.14) - libm::pow(1.0 - share, 0.14))
}

#[cfg(test)]
mod tests {
    use servesim_base::{Draws, Purpose};

    use super::*;

    fn busiest(load: ExpertLoad, sizes: [u32; 3], tokens: u32) -> Share {
        Routing::new(&load, sizes, None).busiest(tokens.into())
    }

    #[test]
    fn each_token_finds_its_share_of_the_experts_still_untouched() {
        let touched = |tokens| busiest(ExpertLoad::default(), [8, 2, 1], tokens).touched;
        // 2, then a quarter of the other 6, then a quarter of the other 4.5.
        assert_eq!([1, 2, 3].map(touched), [2.0, 3.5, 4.625]);
    }

    #[test]
    fn the_busiest_rank_is_as_busy_as_when_tokens_are_dealt_at_random() {
        const STEPS: u64 = 400;
        for tokens in [4, 32, 256] {
            let (mut routed_tokens, mut touched) = (0, 0);
            for step in 0..STEPS {
                let mut draws = Draws::new(1, Purpose::Acceptance, step);
                let (mut seen, mut deck) = ([0_usize; 128], Vec::from_iter(0..128));
                for pick in (0..tokens).flat_map(|_| 0..8) {
                    deck.swap(pick, pick + (draws.unit() * (128 - pick) as f64) as usize);
                    seen[deck[pick]] += 1;
                }
                let most = |of: fn(&[usize]) -> usize| seen.chunks(16).map(of).max().unwrap();
                routed_tokens += most(|rank| rank.iter().sum());
                touched += most(|rank| rank.iter().filter(|&&it| it > 0).count());
            }
            let expected = busiest(ExpertLoad::default(), [128, 8, 8], tokens);
            for (ours, dealt) in
                [(expected.routed_tokens, routed_tokens), (expected.touched, touched)]
            {
                assert!((ours * STEPS as f64 / dealt as f64 - 1.0).abs() < 0.05, "{expected:?}");
            }
        }
    }

    #[test]
    fn skew_touches_fewer_experts_and_loads_one_rank_more() {
        let spreads = [0.0, 0.01, 0.5, 1.0, 3.0].map(ExpertLoad::Spread);
        let touched = spreads.clone().map(|load| busiest(load, [128, 8, 1], 32).touched);
        let routed_tokens = spreads.map(|load| busiest(load, [128, 8, 8], 4096).routed_tokens);
        assert!(touched.is_sorted_by(|a, b| a > b) && routed_tokens.is_sorted_by(|a, b| a < b));
        assert!(touched[0] - touched[1] < 0.01);
    }

    #[test]
    fn counts_put_the_load_on_the_rank_that_holds_the_favourites() {
        let counts = |layer: [f64; 4]| ExpertLoad::Counts(vec![layer.to_vec()]);
        let together = busiest(counts([9.0, 9.0, 0.0, 0.0]), [4, 2, 2], 1000);
        assert_eq!(together.routed_tokens, 2000.0);
        let apart = busiest(counts([9.0, 0.0, 9.0, 0.0]), [4, 2, 2], 1000);
        assert_eq!(apart.routed_tokens, 1000.0);
    }
}

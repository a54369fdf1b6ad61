//! What the scenarios of one study need not each work out anew.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use servesim_base::Result;
use servesim_cost::CostModel;
use servesim_files::Dialect;

use crate::cost::Cost;
use crate::load::Load;
use crate::{LoadOptions, Options, Scenario};

const LOADS_KEPT: usize = 8;
/// The estimates of each take a few MB.
const MODELS_KEPT: usize = 16;

/// The latest few loads and cost models, so that many scenarios read a trace once, and estimate
/// each size of step once. No result depends on it.
#[derive(Debug, Default)]
pub struct LoadCache {
    loads: Mutex<VecDeque<(LoadOptions, Dialect, Load)>>,
    /// The latest in use first.
    models: Mutex<VecDeque<CostModel>>,
}

impl LoadCache {
    /// As [`Scenario::new`].
    pub fn scenario(&self, options: &Options) -> Result<Scenario> {
        let mut scenario = Scenario::with(options, None, &|it, dialect| self.load(it, dialect))?;
        for pool in &mut scenario.fleet.pools {
            if let Cost::Model(model) = &mut pool.deployment.cost {
                self.share_estimates(model);
            }
        }
        Ok(scenario)
    }

    fn load(&self, options: &LoadOptions, dialect: &Dialect) -> Result<Load> {
        let is_it = |it: &&(LoadOptions, Dialect, Load)| it.0 == *options && it.1 == *dialect;
        if let Some((.., load)) = locked(&self.loads).iter().find(is_it) {
            return Ok(load.clone());
        }
        let load = Load::new(options, dialect, None)?;
        let mut kept = locked(&self.loads);
        kept.truncate(LOADS_KEPT - 1);
        kept.push_front((options.clone(), dialect.clone(), load.clone()));
        Ok(load)
    }

    fn share_estimates(&self, model: &mut CostModel) {
        let mut kept = locked(&self.models);
        let place = kept.iter().position(|it| model.share_estimates(it));
        let latest = place.and_then(|it| kept.remove(it)).unwrap_or_else(|| model.clone());
        kept.truncate(MODELS_KEPT - 1);
        kept.push_front(latest);
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

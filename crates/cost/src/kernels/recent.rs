//! The tables that were last cut from the built-in times. Cutting them takes as long as a short
//! run, and a study has hundreds of deployments with the same shapes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use servesim_model::{Gpu, KvDtype, Shard};

use super::{Backends, KernelTables};
use crate::operator::Operator;

const KEPT: usize = 32;

/// All that [`KernelTables::new`] reads: the last is whether there are several DP ranks.
type Inputs = (Vec<Operator>, Gpu, Backends, KvDtype, bool);

static RECENT: Mutex<VecDeque<(Inputs, Arc<KernelTables>)>> = Mutex::new(VecDeque::new());

impl KernelTables {
    /// [`KernelTables::new`] without files of the user's.
    pub fn built_in(
        operators: &[Operator],
        shard: &Shard,
        gpu: &Gpu,
        backends: Backends,
    ) -> Arc<Self> {
        let inputs =
            (operators.to_vec(), gpu.clone(), backends, shard.kv_dtype, shard.layout.dp > 1);
        let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, tables)) = recent().iter().find(|it| it.0 == inputs) {
            return tables.clone();
        }
        let tables = Arc::new(Self::new(operators, shard, (gpu, backends), &[]));
        let mut recent = recent();
        recent.truncate(KEPT - 1);
        recent.push_front((inputs, tables.clone()));
        tables
    }
}

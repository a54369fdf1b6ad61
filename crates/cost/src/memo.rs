//! Estimates that are worked out once for many cost models, on any thread.

use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

/// The values of a pure function. Its clones hold the same ones.
#[derive(Debug, Clone)]
pub struct Memo<K, V>(Arc<Mutex<FxHashMap<K, V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    pub fn get_or(&self, key: K, estimate: impl FnOnce() -> V) -> V {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = known().get(&key) {
            return value.clone();
        }
        let value = estimate();
        known().insert(key, value.clone());
        value
    }
}

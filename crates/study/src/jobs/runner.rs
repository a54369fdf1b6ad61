//! Gives an executor only the jobs whose results are not known yet.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use servesim_base::{Error, Result};

use super::fingerprint::{Fingerprints, digest};
use super::journal::Journal;
use super::{Executor, Job, JobResult};

pub struct Runner<'a> {
    executor: &'a dyn Executor,
    fingerprints: Fingerprints,
    journal: Option<Journal>,
    results: HashMap<String, JobResult>,
    asked: HashSet<String>,
}

impl<'a> Runner<'a> {
    /// Resumes from `journal`, or else from the one that this `study` left in the cache.
    pub fn new(
        executor: &'a dyn Executor,
        journal: Option<&Path>,
        study: &impl Serialize,
    ) -> Result<Self> {
        let named = journal.map(Journal::open).transpose()?;
        let (journal, saved) = named.or_else(|| Journal::in_cache(&digest(study))).unzip();
        let results = saved.into_iter().flatten().map(|(key, it)| (key, Ok(it))).collect();
        Ok(Self { executor, fingerprints: Fingerprints::new(), journal, results, asked: [].into() })
    }

    /// The results of `jobs`, in their order.
    pub fn run(&mut self, jobs: impl IntoIterator<Item = Job>) -> Result<Vec<JobResult>> {
        let (mut keys, mut new_keys, mut new_jobs) = (Vec::new(), Vec::new(), Vec::new());
        for job in jobs {
            let key = self.fingerprints.of(&job)?;
            if self.asked.insert(key.clone()) && !self.results.contains_key(&key) {
                new_keys.push(key.clone());
                new_jobs.push(job);
            }
            keys.push(key);
        }
        if !new_jobs.is_empty() {
            self.execute(&new_jobs, &new_keys)?;
        }
        let lost = || Error::new("the executor lost a job").fix("repeat the command");
        keys.iter().map(|key| self.results.get(key).cloned().ok_or_else(lost)).collect()
    }

    /// The same for several groups of jobs, in one batch.
    pub fn run_groups(&mut self, groups: Vec<Vec<Job>>) -> Result<Vec<Vec<JobResult>>> {
        let counts = Vec::from_iter(groups.iter().map(Vec::len));
        let mut results = self.run(groups.into_iter().flatten())?.into_iter();
        Ok(counts.into_iter().map(|count| results.by_ref().take(count).collect()).collect())
    }

    fn execute(&mut self, jobs: &[Job], keys: &[String]) -> Result<()> {
        let state = Mutex::new((&mut self.results, &mut self.journal, Ok(())));
        self.executor.run(jobs, &|index, result| {
            let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
            let (results, journal, written) = &mut *state;
            // A refusal is quick to repeat, and its cause may be gone by then.
            if let (Some(journal), Ok(found), true) = (journal, &result, written.is_ok()) {
                *written = journal.record(&keys[index], found);
            }
            results.insert(keys[index].clone(), result);
        })?;
        state.into_inner().unwrap_or_else(PoisonError::into_inner).2
    }

    pub fn progress(&self, status: &str) {
        self.executor.progress(status);
    }

    /// Ends the study, and says how many different jobs it took.
    pub fn finish(self) -> usize {
        self.journal.into_iter().for_each(Journal::close);
        self.asked.len()
    }
}

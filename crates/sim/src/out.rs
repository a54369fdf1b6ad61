//! The `--out` folder: the summary, the resolved scenario, its manifest, a row per request and time series.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use servesim_base::{Error, Nanos, Result};
use servesim_engine::{Dropped, Observer, Outcome, PoolState, Request};
use servesim_files::{AtomicFile, FileSet, create_folder, csv_cell};

use crate::{MANIFEST, Scenario, Summary, TimeSeries, manifest};

const SUMMARY: &str = "summary.json";
const SCENARIO: &str = "scenario.toml";
const REQUESTS: &str = "requests.csv";
const SERIES: &str = "series.csv";
const HEADER: &str = "id,arrival_s,input_tokens,output_tokens,ttft_ms,e2e_ms,preemptions,cached_tokens,queue_ms,status,session,class";

/// Observes a run and writes its files. None appears until [`OutFolder::finish`].
pub struct OutFolder<'a> {
    scenario: &'a Scenario,
    requests: AtomicFile,
    /// Rows from `next_id` on, waiting for those before them.
    early: VecDeque<Option<Row>>,
    next_id: u64,
    series: TimeSeries,
    // Last, so that it is dropped after the unfinished file inside it.
    folder: Folder,
}

enum Row {
    Finished(Outcome),
    Dropped(Request, Dropped),
}

impl<'a> OutFolder<'a> {
    /// The files that it writes in the folder at `path`.
    pub fn files(path: &Path) -> [PathBuf; 5] {
        [SUMMARY, SCENARIO, REQUESTS, SERIES, MANIFEST].map(|name| path.join(name))
    }

    /// Makes the folder if need be, and starts the table of requests.
    pub fn create(path: &Path, scenario: &'a Scenario) -> Result<Self> {
        let is_new = !path.exists();
        create_folder(path)?;
        let folder = Folder { path: path.to_owned(), is_new };
        let mut requests = AtomicFile::create(path.join(REQUESTS))?;
        writeln!(requests, "{HEADER}").map_err(|error| requests.error(&error))?;
        let series = TimeSeries::new(scenario);
        Ok(Self { scenario, requests, early: VecDeque::new(), next_id: 0, series, folder })
    }

    /// Puts the files in place.
    pub fn finish(self, summary: &Summary) -> Result<()> {
        let folder = &self.folder.path;
        FileSet::default()
            .file(self.requests)?
            .with(folder.join(SERIES), |out| self.series.write_csv(out))?
            .text(folder.join(SCENARIO), &self.scenario.options.to_toml())?
            .json(folder.join(SUMMARY), summary)?
            .text(folder.join(MANIFEST), &manifest(&self.scenario.fleet, 0))?
            .commit()
    }

    fn add(&mut self, id: u64, row: Row) -> Result<()> {
        let place = (id - self.next_id) as usize;
        if self.early.len() <= place {
            self.early.try_reserve(place + 1 - self.early.len()).map_err(|_| {
                Error::new("not enough memory for the rows that wait for an earlier request's")
                    .fix("leave out --out, or lower --num-prompts")
            })?;
            self.early.resize_with(place + 1, || None);
        }
        self.early[place] = Some(row);
        while let Some(Some(row)) = self.early.pop_front_if(|row| row.is_some()) {
            self.write(&row).map_err(|error| self.requests.error(&error))?;
            self.next_id += 1;
        }
        Ok(())
    }

    fn write(&mut self, row: &Row) -> io::Result<()> {
        let out = &mut self.requests;
        match self.scenario.load.file_ids() {
            Some(ids) => write!(out, "{}", csv_cell(&ids[self.next_id as usize]))?,
            None => write!(out, "{}", self.next_id)?,
        }
        match row {
            Row::Finished(it) => write!(
                out,
                ",{},{},{},{},{},{},{},{},completed",
                exact::<9>(it.arrival),
                it.input_tokens,
                it.output_tokens,
                exact::<6>(it.ttft()),
                exact::<6>(it.e2e()),
                it.preemptions,
                it.cached_tokens,
                exact::<6>(it.admitted - it.arrival),
            ),
            Row::Dropped(it, reason) => {
                let status = status(*reason);
                let (arrival, input, output) =
                    (exact::<9>(it.arrival), it.input_tokens, it.output_tokens);
                write!(out, ",{arrival},{input},{output},,,0,0,,{status}")
            }
        }?;
        let (session, class) = match row {
            Row::Finished(it) => (it.session, it.class),
            Row::Dropped(it, _) => (it.session, it.class),
        };
        writeln!(out, ",{session},{}", csv_cell(self.scenario.load.class_name(class).unwrap_or("")))
    }
}

impl Observer for OutFolder<'_> {
    fn finished(&mut self, outcome: &Outcome) -> Result<()> {
        self.add(outcome.id, Row::Finished(*outcome))
    }

    fn dropped(&mut self, request: &Request, reason: Dropped) -> Result<()> {
        self.add(request.id, Row::Dropped(request.clone(), reason))
    }

    fn next_sample(&self) -> Nanos {
        self.series.next_sample()
    }

    fn sample_after(&self, time: Nanos) -> Option<Nanos> {
        self.series.sample_after(time)
    }

    fn sample(&mut self, time: Nanos, pools: &[PoolState]) -> Result<()> {
        self.series.sample(time, pools)
    }
}

pub(crate) fn status(reason: Dropped) -> &'static str {
    if reason == Dropped::TimedOut { "aborted" } else { "rejected" }
}

/// A time with no rounding, in units of ten to the `DECIMALS` nanoseconds.
pub(crate) fn exact<const DECIMALS: usize>(time: Nanos) -> impl std::fmt::Display {
    let unit = 10u64.pow(DECIMALS as u32);
    std::fmt::from_fn(move |f| write!(f, "{}.{:0DECIMALS$}", time.0 / unit, time.0 % unit))
}

/// A folder that is removed again if it was made for a run that wrote nothing.
struct Folder {
    path: PathBuf,
    is_new: bool,
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_new {
            // Fails, as it should, once there are files in it.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

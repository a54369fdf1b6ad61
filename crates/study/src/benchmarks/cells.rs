//! One row of the table.

use std::collections::HashMap;

use servesim_base::{Error, Result};
use servesim_files::{Cell, Column, Row};
use servesim_sim::Options;

use super::{FURTHER, MEASURED, Measured};

pub struct Cells<'a> {
    pub row: Row<'a>,
    pub columns: &'a HashMap<&'static str, Option<Column>>,
    /// What stands in for something that the row leaves open.
    pub assumptions: Vec<String>,
}

impl Cells<'_> {
    pub fn get<T: Cell>(&self, name: &str) -> Result<Option<T>> {
        self.row.optional(self.columns[name])
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).ok().flatten()
    }

    /// A count that some tables give as 0 where a feature is off.
    pub fn count(&self, name: &str) -> Result<Option<u32>> {
        Ok(self.get(name)?.filter(|&count: &u32| count > 0))
    }

    pub fn locate(&self, name: &str, error: Error) -> Error {
        self.row.locate(error.at(format!("`{name}`")))
    }

    pub fn measured(&self) -> Result<Measured> {
        let figure = |name| match self.get(name)? {
            Some(value) if value <= 0.0 => {
                let error = Error::new(format!("{value} cannot have been measured"));
                Err(self.locate(name, error.fix("leave the cell empty if it is unknown")))
            }
            value => Ok(value),
        };
        let [ttft_ms, tpot_ms, output_throughput] = MEASURED.map(figure);
        // Tools write zero for what they did not work out.
        let [median_ttft, median_tpot, p99_ttft, p99_tpot, power] =
            FURTHER.map(|name| self.get::<f64>(name).map(|it| it.filter(|&value| value > 0.0)));
        Ok(Measured {
            ttft_ms: ttft_ms?,
            tpot_ms: tpot_ms?,
            output_throughput: output_throughput?,
            median_ttft_ms: median_ttft?,
            median_tpot_ms: median_tpot?,
            p99_ttft_ms: p99_ttft?,
            p99_tpot_ms: p99_tpot?,
            mean_power_w: power?,
        })
    }

    pub fn options(&mut self) -> Result<Options> {
        let mut options = Options::from(self.server()?);
        options.load = self.load()?;
        self.put_out_of_step(&mut options)?;
        let Some(flags) = self.text("simulate_args") else { return Ok(options) };
        // A cell that starts with a dash is saved behind an apostrophe, so as not to be a formula.
        let flags = flags.strip_prefix("'-").map_or(flags.clone(), |rest| format!("-{rest}"));
        let words =
            shlex::split(&flags).ok_or_else(|| Error::new("a quote is not closed").fix("close it"));
        let flagged =
            words.and_then(Options::from_flags).map_err(|it| self.locate("simulate_args", it))?;
        Ok(flagged.overridden_by(&options))
    }
}

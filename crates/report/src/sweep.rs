//! A grid of runs as a table, and as a curve if it is along one number.

use std::collections::BTreeSet;

use serde_json::Value;
use servesim_base::WarningKind;
use servesim_study::{Sweep, SweepPoint};

use crate::plot::{Axis, Scale, Series, plot};
use crate::text::{figure, plain, row, table};
use crate::{Report, printable};

const COLUMNS: [(&str, &str); 7] = [
    ("request_throughput", "requests/s"),
    ("output_throughput", "tokens/s"),
    ("mean_ttft_ms", "TTFT, ms"),
    ("p99_ttft_ms", "p99"),
    ("mean_tpot_ms", "TPOT, ms"),
    ("p99_tpot_ms", "p99"),
    ("cost_per_million_output_tokens", "per M tokens"),
];

impl Report for Sweep {
    fn terminal(&self) -> String {
        let (alignment, rows) = rows(self);
        let errors = BTreeSet::from_iter(self.points.iter().filter_map(|it| it.error.as_deref()));
        let errors = errors.into_iter().map(|error| format!("\nNot run: {}\n", printable(error)));
        table(&alignment, rows) + &curve(self).unwrap_or_default() + &String::from_iter(errors)
    }
}

/// The alignment and the rows of the table of runs.
pub fn rows(sweep: &Sweep) -> (String, Vec<Vec<String>>) {
    let is_known = |key: &str| sweep.points.iter().any(|it| it.figures.contains_key(key));
    let columns = Vec::from_iter(COLUMNS.into_iter().filter(|(key, _)| is_known(key)));
    let titles = sweep.varied.iter().cloned().chain(columns.iter().map(|it| it.1.to_owned()));
    let titles = titles.chain(row!["stability", "support"]);
    let rows = sweep.points.iter().map(|point| {
        let figures = columns.iter().map(|(key, _)| number(point, key).map_or("-".into(), figure));
        let own = point.warnings.iter().filter(|it| !sweep.warnings.contains(it));
        let own = own.filter(|it| it.kind != WarningKind::Overloaded);
        let kinds = BTreeSet::from_iter(own.map(|it| plain(&serde_json::json!(it.kind))));
        let verdicts =
            [point.stability.map(|it| it.to_string()), point.support.map(|it| it.to_string())];
        let figures = figures.chain(verdicts.map(|it| it.unwrap_or_else(|| "-".to_owned())));
        let note = if point.error.is_some() { row!["not run"] } else { Vec::from_iter(kinds) };
        Vec::from_iter(point.values.values().map(plain).chain(figures).chain([note.join(", ")]))
    });
    let alignment = ">".repeat(sweep.varied.len() + columns.len()) + "<<<";
    (alignment, [titles.collect()].into_iter().chain(rows).collect())
}

pub fn number(point: &SweepPoint, key: &str) -> Option<f64> {
    point.figures.get(key).and_then(Value::as_f64)
}

fn curve(sweep: &Sweep) -> Option<String> {
    let ([name], 3..) = (&sweep.varied[..], sweep.points.len()) else { return None };
    let series = [("p99 TTFT", "p99_ttft_ms"), ("p99 TPOT", "p99_tpot_ms")].map(|(title, key)| {
        let point = |it: &SweepPoint| it.values[name].as_f64().zip(number(it, key));
        let points = sweep.points.iter().filter_map(point).collect();
        Series { name: title.to_owned(), points, joined: false }
    });
    let x = Axis { title: name, scale: Scale::Linear, label: figure };
    let y = Axis { title: "ms", scale: Scale::Log(10.0), label: figure };
    Some(plot(&x, &y, &series)).filter(|it| !it.is_empty()).map(|plot| format!("\n{plot}"))
}

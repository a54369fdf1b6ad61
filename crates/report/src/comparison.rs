//! Runs side by side, with each one's changes against the first.

use serde_json::Value;
use servesim_study::{Change, ComparedRun, Comparison, RunKind};

use crate::plan::title;
use crate::text::{counted, figure, percent, row, table};
use crate::{Report, printable};

impl Report for Comparison {
    fn terminal(&self) -> String {
        let (alignment, rows) = rows(self);
        printable(&format!("{}\n\n{}{}\n", answer(self), table(&alignment, rows), note(self)))
    }
}

pub fn answer(Comparison { runs, changes, .. }: &Comparison) -> String {
    let sentences = changes.iter().map(|changes| {
        let real =
            changes.figures.iter().filter(|it| it.exceeds_noise.unwrap_or(it.percent != 0.0));
        let (worse, better): (Vec<_>, Vec<_>) = real.partition(|it| it.is_worse);
        let name = &runs[changes.run].name;
        let loses_more = runs[changes.run].unfinished_share > runs[0].unfinished_share;
        match (better.len(), worse.len() + usize::from(loses_more)) {
            (0, 0) => format!("{name} is no different"),
            (better, 0) => format!("{name} is better in {}", counted(better, "figure")),
            (0, worse) => format!("{name} is worse in {}", counted(worse, "figure")),
            (better, worse) => {
                format!("{name} is better in {} and worse in {worse}", counted(better, "figure"))
            }
        }
    });
    format!("Against {}, {}.", runs[0].name, Vec::from_iter(sentences).join("; "))
}

/// A figure's name, with its unit.
pub fn name(key: &str) -> String {
    match key {
        "output_throughput" => "Output, tokens/s".to_owned(),
        "request_goodput" => "Goodput, requests/s".to_owned(),
        "cost_per_million_output_tokens" => "Cost per M tokens".to_owned(),
        latency => format!("{}, ms", title(latency)),
    }
}

/// The alignment and the rows of the table: a column for the first run, and two for each other.
pub fn rows(Comparison { runs, changes, .. }: &Comparison) -> (String, Vec<Vec<String>>) {
    let line = |label: String, cell: &dyn Fn(&ComparedRun) -> Option<String>, key: &str| {
        let cell = |run| cell(run).unwrap_or_else(|| "-".to_owned());
        let others = changes.iter().flat_map(|changes| {
            let change = changes.figures.iter().find(|it| it.figure == key);
            [cell(&runs[changes.run]), change.map(described).unwrap_or_default()]
        });
        Vec::from_iter(row![label, cell(&runs[0])].into_iter().chain(others))
    };
    let mut rows = vec![line(String::new(), &|run| Some(run.name.clone()), "")];
    for key in runs[0].figures.keys() {
        rows.push(line(
            name(key),
            &|run| run.figures.get(key).and_then(Value::as_f64).map(figure),
            key,
        ));
    }
    if runs.iter().any(|run| run.unfinished_share > 0.0) {
        rows.push(line("Unfinished".to_owned(), &|run| Some(percent(run.unfinished_share)), ""));
    }
    if runs.iter().any(|run| run.stability.is_some()) {
        rows.push(line("Stability".to_owned(), &|run| run.stability.map(|it| it.to_string()), ""));
        rows.push(line("Support".to_owned(), &|run| run.support.map(|it| it.to_string()), ""));
    }
    (format!("<>{}", "><".repeat(changes.len())), rows)
}

fn described(change: &Change) -> String {
    let verdict = match (change.exceeds_noise, change.is_worse) {
        _ if change.percent.abs() < 0.05 => return "same".to_owned(),
        (Some(false), _) => "noise",
        (_, true) => "worse",
        (_, false) => "better",
    };
    format!("{:+.1}% {verdict}", change.percent)
}

pub fn note(Comparison { runs, changes, .. }: &Comparison) -> String {
    let mut figures = changes.iter().flat_map(|it| &it.figures);
    let notes = [
        (
            runs.iter().any(|it| it.kind == RunKind::Scenario),
            "A scenario's figures are means over 8 seeds.",
        ),
        (
            figures.clone().any(|it| it.exceeds_noise.is_some()),
            "`noise` is a change that another seed could explain.",
        ),
        (
            figures.any(|it| it.exceeds_noise.is_none()),
            "Between results without a scenario, the noise is unknown.",
        ),
    ];
    Vec::from_iter(notes.into_iter().filter(|it| it.0).map(|it| it.1)).join(" ")
}

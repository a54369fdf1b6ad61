//! What a calibration read, what it changed, how well it predicts, and what to measure next.

use servesim_sim::{Parameter, Part, PerFigure, Target};
use servesim_study::{Advice, Calibration};

use crate::Report;
use crate::page::{Block, Page};
use crate::text::{count, figure, or_dash, row};

/// Constants that moved by less than this share are not shown.
const NOTABLE: f64 = 0.02;

impl Report for Calibration {
    fn page(&self) -> Page {
        let mut page = Page::of([read(self)]);
        fit(&mut page, self);
        page
    }
}

/// Adds the errors, the constants that moved, and the advice.
pub(crate) fn fit(page: &mut Page, it: &Calibration) {
    page.add(errors(it));
    page.add_each(constants(it).if_filled().into_iter().chain([next(it)]));
}

fn read(calibration: &Calibration) -> Block {
    let describe = |it: &Target| {
        format!("{} on {}, {} {}, TP {}", it.model, it.gpu, it.engine, it.engine_version, it.tp)
    };
    let mut rows =
        Vec::from_iter(calibration.valid_for.iter().map(|it| row!["Valid for", describe(it)]));
    rows.extend(calibration.inputs.chunk_by(|a, b| a.kind == b.kind).map(|same| match same {
        [only] => row!["Read", format!("{}: {}", only.kind, only.name)],
        _ => {
            row!["Read", format!("{}: {} and {} more", same[0].kind, same[0].name, same.len() - 1)]
        }
    }));
    for embedded in &calibration.profile.measurements {
        if let Part::KvCache { tokens, .. } = embedded.data {
            rows.push(row![
                "KV cache",
                format!("{} tokens at TP {}", count(tokens), embedded.measured_on.tp)
            ]);
        }
    }
    Block::facts(rows)
}

fn errors(calibration: &Calibration) -> Vec<Block> {
    let Some(medians) = calibration.errors else {
        return vec![Block::text(
            "No benchmark run was given, so the constants stay as they were.",
        )];
    };
    type Stages = [Option<PerFigure<Option<f64>>>; 3];
    let line = |name: &str, stages: Stages, show: fn(f64) -> String| {
        let tpot = stages.map(|it| or_dash(it.and_then(|it| it.tpot).map(show)));
        let ttft = stages.map(|it| or_dash(it.and_then(|it| it.ttft).map(show)));
        [&row![name][..], &tpot, &ttft].concat()
    };
    let header =
        row!["Error", "TPOT before", "left out", "fitted", "TTFT before", "left out", "fitted"];
    let runs = calibration.runs.iter().map(|run| {
        line(&run.name, [Some(run.before), run.left_out, Some(run.fitted)], |it| {
            format!("{it:+.1}%")
        })
    });
    let stages = [Some(medians.before), medians.left_out, Some(medians.fitted)];
    let median = line("Median", stages, |it| format!("{it:.1}%"));
    let note = match medians.left_out {
        Some(_) => "\"Left out\" is each run's error after calibrating on the others.",
        None => "A lone run cannot be left out, so nothing tests this fit.",
    };
    vec![Block::table("<>>>>>>", header, runs.chain([median])), Block::text(note)]
}

fn constants(calibration: &Calibration) -> Block {
    let moved = Parameter::ALL.into_iter().filter_map(|parameter| {
        let (before, after) =
            (calibration.constants_before[parameter], calibration.constants[parameter]);
        ((after / before - 1.0).abs() >= NOTABLE)
            .then(|| row![parameter, figure(before), figure(after)])
    });
    Block::table("<>>", row!["Constant", "before", "after"], moved)
}

fn next(calibration: &Calibration) -> Block {
    let Advice { tp, max_concurrency, input_len, output_len, doubt_percent, .. } =
        calibration.measure_next;
    // With the seed of an earlier run, the prompts would be found in the prefix cache.
    let seed = 1000 + calibration.inputs.len();
    let server = tp.map(|tp| format!(" at TP {tp}")).unwrap_or_default();
    let why = doubt_percent.map(|it| format!(", where TPOT is least sure (±{it:.1}%)"));
    let line = format!(
        "vllm bench serve --dataset-name random --random-input-len {input_len} \
         --random-output-len {output_len} --max-concurrency {max_concurrency} --num-prompts {} \
         --seed {seed} --ignore-eos --save-result",
        10 * max_concurrency
    );
    Block::command(format!("Measure next{server}{}:", why.unwrap_or_default()), line)
}

//! Where a model fits, GPU by GPU.

use servesim_study::{Fit, Fits};

use crate::plan::settings;
use crate::text::{count, counted, row, table};
use crate::{Report, printable};

/// With several types of GPU, the terminal shows so many sizes of each.
const SIZES_SHOWN: usize = 2;

impl Report for Fits {
    fn terminal(&self) -> String {
        let (shown, first) = (shortlist(self), &self.layouts[0]);
        let mut text = format!("{}\n\n{}{NOTE}\n", answer(self), table(ALIGNMENT, rows(&shown)));
        if shown.len() < self.layouts.len() {
            text += &format!(
                "--gpu NAME or --json lists all {}.\n",
                counted(self.layouts.len(), "layout")
            );
        }
        text.extend(misfits(self).map(|line| line + "\n"));
        printable(&format!("{text}\nStart the first:\n  {}\n", first.serve_command))
    }
}

pub const ALIGNMENT: &str = "<><>>>><";
pub const NOTE: &str = "Sizes are per GPU, and KV tokens per DP rank.";

pub fn answer(Fits { model, max_model_len, layouts, .. }: &Fits) -> String {
    let on = |it: &Fit| format!("{} x {}", it.gpus, it.gpu);
    let (first, context) = (&layouts[0], count((*max_model_len).into()));
    match layouts.iter().find(|it| it.max_model_len >= *max_model_len) {
        Some(whole) if whole.gpus == first.gpus => {
            format!("{model} fits on as few as {}, with a context of {context} tokens.", on(whole))
        }
        whole => format!(
            "{model} fits on as few as {}, with a context of {} tokens.{}",
            on(first),
            count(first.max_model_len.into()),
            whole.map(|it| format!(" All {context} take {}.", on(it))).unwrap_or_default()
        ),
    }
}

/// All the layouts of one type of GPU, or else the first at each type's smallest sizes.
pub fn shortlist(Fits { layouts, .. }: &Fits) -> Vec<&Fit> {
    let is_one_type = layouts.iter().all(|it| it.gpu == layouts[0].gpu);
    let mut shown: Vec<&Fit> = Vec::new();
    for fit in layouts {
        let sizes = Vec::from_iter(shown.iter().filter(|it| it.gpu == fit.gpu).map(|it| it.gpus));
        if is_one_type || sizes.len() < SIZES_SHOWN && !sizes.contains(&fit.gpus) {
            shown.push(fit);
        }
    }
    shown
}

pub fn rows(layouts: &[&Fit]) -> Vec<Vec<String>> {
    let header =
        row!["GPU", "GPUs", "Layout", "weights", "KV cache", "KV tokens", "context", "support"];
    let rows = layouts.iter().map(|it| {
        let layout = [vec![it.layout.to_string()], settings(it.engine, &it.settings)].concat();
        let (tokens, context) = (count(it.kv_cache_tokens), count(it.max_model_len.into()));
        let (weights, kv) = (it.weight_bytes, it.kv_cache_bytes);
        row![it.gpu, it.gpus, layout.join(", "), weights, kv, tokens, context, it.support]
    });
    [header].into_iter().chain(rows).collect()
}

pub fn misfits(fits: &Fits) -> impl Iterator<Item = String> {
    fits.misfits.iter().map(|it| format!("Not on {}: {}.", it.gpu, it.reason))
}

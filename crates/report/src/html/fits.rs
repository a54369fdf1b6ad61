//! Where a model fits: the smallest layouts with their KV caches, and then all.

use servesim_study::Fits;

use super::chart::{Chart, Series};
use super::page::{Figure, Section};
use super::{Html, Page};
use crate::fits::{ALIGNMENT, NOTE, answer, misfits, rows, shortlist};
use crate::text::count;

impl Html for Fits {
    fn page(&self) -> Page {
        let (shown, first) = (shortlist(self), &self.layouts[0]);
        let names =
            (1..).zip(&shown).map(|(rank, it)| format!("#{rank}: {} x {}", it.gpus, it.gpu));
        let tokens = Series::bars("", shown.iter().map(|it| it.kv_cache_tokens as f64));
        let layouts = Section::new("The smallest layouts", NOTE)
            .table(ALIGNMENT, rows(&shown))
            .remarks(misfits(self))
            .charts([Chart::bars("KV cache", "Tokens", names.collect()).series([tokens])])
            .folded_table("All layouts", ALIGNMENT, rows(&Vec::from_iter(&self.layouts)))
            .command("Start the first:", &first.serve_command);
        Page::new("fits", answer(self))
            .figures([
                Figure::new("Fewest GPUs", first.gpus, "")
                    .note(format!("{}, {}", first.gpu, first.layout)),
                Figure::new("KV cache", count(first.kv_cache_tokens), "tokens"),
                Figure::new("Context", count(first.max_model_len.into()), "tokens"),
            ])
            .sections([layouts])
            .warnings(&self.warnings)
    }
}

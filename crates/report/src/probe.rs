//! What a probe measured, and the fit if there was one.

use servesim_study::Probe;

use crate::Report;
use crate::calibration::fit;
use crate::page::{Block, Page};
use crate::text::{count, figure, or_dash, row};

impl Report for Probe {
    fn page(&self) -> Page {
        let flags = shlex::try_join(self.simulate_args.iter().map(String::as_str));
        let mut facts = vec![
            row!["Served as", self.served_model_name],
            row!["Deployment", flags.unwrap_or_default()],
        ];
        facts.extend(
            self.kv_cache_tokens.map(|it| row!["KV cache", format!("{} tokens", count(it))]),
        );
        let header = row![
            "At a time",
            "requests",
            "tokens in",
            "tokens out",
            "TTFT ms",
            "TPOT ms",
            "tokens/s"
        ];
        let runs = self.runs.iter().map(|it| {
            row![
                it.max_concurrency,
                it.num_prompts,
                format!("{}..{}", it.input_min, it.input_max),
                format!("{}..{}", it.output_min, it.output_max),
                figure(it.mean_ttft_ms),
                or_dash(it.mean_tpot_ms.map(figure)),
                figure(it.output_throughput)
            ]
        });
        let mut page = Page::of([Block::facts(facts)]);
        page.add_each(Block::table(">>>>>>>", header, runs).if_filled());
        self.calibration.iter().for_each(|calibration| fit(&mut page, calibration));
        page
    }
}

//! The names of a checkpoint's modules, and the patterns with which quantisers pick them.

use memchr::memmem::Finder;
use regex_lite::Regex;
use servesim_base::{Error, Result};
use servesim_files::excerpt;

use crate::{Attention, FeedForward, Layer};

/// A class of weights inside the layers.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Attention,
    Dense,
    SharedExperts,
    RoutedExperts,
    /// Routed experts that are not inside `mlp`, because a plain MLP has that name.
    ExpertsBesideMlp,
}

impl Class {
    /// Matrices that stand for this class in `layer`, each under the names that families give it.
    fn samples(self, layer: &Layer) -> &'static [&'static [&'static str]] {
        match (self, layer.feed_forward) {
            (Self::Attention, _) => match layer.attention {
                Attention::Grouped(_) => &[
                    &["self_attn.q_proj", "self_attn.qkv_proj", "mixer.q_proj"],
                    &["self_attn.o_proj", "mixer.o_proj"],
                ],
                Attention::Latent(_) => &[&["self_attn.kv_b_proj"], &["self_attn.o_proj"]],
                Attention::Compressed(_) => &[&["attn.wq_b", "self_attn.q_b_proj"]],
                Attention::Convolution(_) => &[&["conv.out_proj"]],
                Attention::Linear(_) => &[&["linear_attn.out_proj", "self_attn.o_proj"]],
                Attention::Mamba(_) => &[&["mixer.out_proj", "mamba.out_proj"]],
                Attention::None => &[],
            },
            (Self::Dense, FeedForward::Dense(_)) => {
                &[&["mlp.down_proj", "mlp.c_proj", "mixer.down_proj", "feed_forward.down_proj"]]
            }
            (Self::SharedExperts, FeedForward::Experts(experts)) if experts.shared_width > 0 => {
                &[&[
                    "mlp.shared_experts.down_proj",
                    "mlp.shared_expert.down_proj",
                    "mixer.shared_experts.down_proj",
                    "feed_forward.shared_expert.down_proj",
                    "block_sparse_moe.shared_experts.down_proj",
                    "ffn.shared_experts.w2",
                    "shared_mlp.output_linear",
                ]]
            }
            (Self::RoutedExperts, FeedForward::Experts(_)) => &[&[
                "mlp.experts.0.down_proj",
                "block_sparse_moe.experts.0.w2",
                "mixer.experts.0.down_proj",
                "feed_forward.experts.0.down_proj",
                "moe.experts.0.down_proj",
                "ffn.experts.0.w2",
            ]],
            (Self::ExpertsBesideMlp, FeedForward::Experts(_)) => {
                &[&["experts.0.down_proj", "moe.experts.0.down_proj"]]
            }
            _ => &[],
        }
    }

    /// Modules that stand for this class in all `layers`.
    pub fn modules(self, layers: &[Layer]) -> impl Iterator<Item = Module> {
        layers.iter().enumerate().flat_map(move |(index, layer)| {
            self.samples(layer).iter().map(move |names| {
                Module(names.iter().map(|name| format!(".layers.{index}.{name}.")).collect())
            })
        })
    }
}

/// The names that one matrix may have below the decoder, with a dot at each end.
pub struct Module(Vec<String>);

impl Module {
    pub fn lm_head() -> Self {
        Self(vec![".lm_head.".to_owned()])
    }

    pub fn matches_any(&self, patterns: &[Pattern]) -> bool {
        patterns.iter().any(|pattern| self.0.iter().any(|name| pattern.matches(name)))
    }
}

/// An entry of an ignore list or of a list of targets.
pub enum Pattern {
    /// Whole parts of a name, cut at each `*`: `gate` picks a router, but no `gate_proj`.
    Parts(Vec<Finder<'static>>),
    /// `re:` and a regular expression, which must match from the start of a name.
    Regex(Regex),
}

impl Pattern {
    /// What may come before a module's name, with and without a vision encoder.
    const ROOTS: [&str; 6] = [
        "backbone.",
        "language_model.model.",
        "model.language_model.",
        "language_model.",
        "model.",
        "",
    ];

    pub fn new(text: &str) -> Result<Self> {
        if let Some(expression) = text.strip_prefix("re:") {
            return Regex::new(&format!("^(?:{expression})")).map(Self::Regex).map_err(|error| {
                Error::new(format!("cannot read the pattern `{}`: {error}", excerpt(text)))
                    .fix("in a copy of the config, list the modules or write them with `*`")
            });
        }
        let below = Self::ROOTS.iter().find_map(|root| text.strip_prefix(root)).unwrap_or(text);
        let dotted = format!(".{}.", below.trim_end_matches(".weight").trim_matches('.'));
        Ok(Self::Parts(dotted.split('*').map(|it| Finder::new(it).into_owned()).collect()))
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Parts(parts) => {
                let past = |at: usize, part: &Finder| {
                    Some(at + part.find(&name.as_bytes()[at..])? + part.needle().len())
                };
                parts.iter().try_fold(0, past).is_some()
            }
            Self::Regex(regex) => {
                let name = name.trim_matches('.');
                Self::ROOTS.iter().any(|root| regex.is_match(&format!("{root}{name}")))
            }
        }
    }
}

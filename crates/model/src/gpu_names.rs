//! From what follows `--gpu` to a checked value.

use std::path::Path;
use std::sync::LazyLock;

use servesim_base::{Error, Result};
use servesim_files::{excerpt, read_versioned};

use crate::builtin::{Catalog, catalog};
use crate::load::{is_file, label, plain};
use crate::{Architecture, Gpu};

static GPUS: LazyLock<Catalog<Gpu>> = catalog!("gpus":
    "a100", "a100-40gb", "a100-pcie", "a100-pcie-40gb", "a800", "h100", "h100-pcie", "h100-nvl",
    "h800", "h20", "h20-141gb", "h200", "h200-nvl", "gh200", "b200", "b300", "gb200", "gb300",
    "t4", "a10", "a10g", "l4", "l40", "l40s", "rtx-3090", "rtx-4090", "rtx-5090", "rtx-a6000",
    "rtx-6000-ada", "rtx-pro-6000", "rtx-pro-6000-workstation", "rtx-pro-6000-max-q", "gb10",
    "mi300x", "mi325x", "mi355x",
);

/// Words that tell no two cards apart. `Tesla` does: Google's `nvidia-tesla-a100` is the 40 GB one.
const BRAND_WORDS: [&str; 4] = ["nvidia", "geforce", "amd", "instinct"];
/// What drivers put before a card's name.
const BRANDS: [&str; 4] = ["", "NVIDIA", "NVIDIA GeForce", "AMD Instinct"];
/// What ROCm calls every card of CDNA 3.
const CDNA3_TARGET: &str = "gfx942";

impl Gpu {
    /// Loads a built-in GPU, by its name or by one that a driver or a cloud prints, or a GPU file.
    pub fn load(source: &str) -> Result<Self> {
        if let Some(gpu) = spelling(source).and_then(|name| GPUS.find(&name)) {
            return Ok(gpu);
        }
        let path = Path::new(source);
        if !is_file(path) && path.extension().is_none() && !source.contains(['/', '\\']) {
            return Err(not_built_in(source).at("--gpu"));
        }
        let mut gpu: Self = read_versioned(path)?;
        gpu.name = if gpu.name.is_empty() { label(path.file_stem()) } else { plain(&gpu.name) };
        gpu.check().map_err(|error| error.at(path.display()))?;
        Ok(gpu)
    }

    /// Whether `source` stands for a built-in GPU and not for a file.
    pub fn is_built_in(source: &str) -> bool {
        spelling(source).is_some()
    }

    /// The built-in GPUs: NVIDIA's large ones by generation, its smaller ones, then AMD's.
    pub fn built_in() -> Vec<Self> {
        GPUS.all()
    }
}

/// `source` as the catalog has it, whatever brand it was written with.
fn spelling(source: &str) -> Option<String> {
    let bare = words(source).join(" ");
    BRANDS.into_iter().map(|brand| format!("{brand} {bare}")).find(|name| GPUS.has(name))
}

/// Its words in lower case, but for the brand.
fn words(name: &str) -> Vec<String> {
    let words = name.split([' ', '-', '_']).map(str::to_ascii_lowercase);
    words.filter(|word| !word.is_empty() && !BRAND_WORDS.contains(&word.as_str())).collect()
}

/// Names one letter or digit apart are different cards (A10 and A100, L20 and H20), so the nearest
/// name is no hint. Only a name that is cut short or has two letters swapped gets one.
fn not_built_in(source: &str) -> Error {
    const FILE: &str = "a GPU file (docs/gpus.md)";
    let (given, name) = (words(source), excerpt(source));
    let meant = Gpu::built_in().into_iter().filter(|gpu| may_mean(&given, gpu));
    let meant = Vec::from_iter(meant.map(|gpu| gpu.name));
    let unknown = Error::new(format!("unknown GPU `{name}`"));
    match &meant[..] {
        [] => {
            let all = Vec::from_iter(GPUS.names()).join(", ");
            unknown.fix(format!("describe it in {FILE}, or use one of {all}"))
        }
        [one] => unknown.fix(format!("did you mean `{one}`? Any other card needs {FILE}")),
        several => Error::new(format!("`{name}` may be any of several GPUs"))
            .fix(format!("use one of {}, or {FILE}", several.join(", "))),
    }
}

fn may_mean(given: &[String], gpu: &Gpu) -> bool {
    let whole = given.concat();
    let has_number = whole.contains(|c: char| c.is_ascii_digit());
    let is_like = |name: Vec<String>| {
        // People leave the X off AMD's names.
        let has = |word: &String| name.contains(word) || name.contains(&format!("{word}x"));
        (has_number && given.iter().all(has)) || has_two_letters_swapped(&whole, &name.concat())
    };
    (whole == CDNA3_TARGET && gpu.architecture == Architecture::Cdna3)
        || gpu.aliases.iter().chain([&gpu.name]).map(|name| words(name)).any(is_like)
}

fn has_two_letters_swapped(given: &str, name: &str) -> bool {
    let (given, name) = (given.as_bytes(), name.as_bytes());
    let start = given.iter().zip(name).take_while(|(a, b)| a == b).count();
    match (&given[start..], &name[start..]) {
        ([a, b, rest @ ..], [c, d, others @ ..]) => {
            (a, b, rest) == (d, c, others) && a.is_ascii_alphabetic() && b.is_ascii_alphabetic()
        }
        _ => false,
    }
}

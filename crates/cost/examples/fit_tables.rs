//! Remakes the built-in kernel times from aisimulate's `systems/data` folder, the same bytes each
//! time. With no folder, it prints their errors on shapes left out. See docs/how-it-works.md.

use std::collections::BTreeMap;
use std::path::Path;

use servesim_base::Result;
use servesim_measure::{KernelTimes, SetAside};

/// Our name for each GPU, and their folder.
const GPUS: [(&str, &str); 9] = [
    ("a100", "a100_sxm"),
    ("b200", "b200_sxm"),
    ("b300", "b300_sxm"),
    ("gb200", "gb200"),
    ("gb300", "gb300"),
    ("h100", "h100_sxm"),
    ("h200", "h200_sxm"),
    ("l40s", "l40s"),
    ("rtx-pro-6000", "rtx_pro_6000_server"),
];

fn main() -> Result<()> {
    let Some(data) = std::env::args_os().nth(1) else {
        print_errors();
        return Ok(());
    };
    let folders = GPUS.map(|(gpu, folder)| (gpu, Path::new(&data).join(folder)));
    let (all, set_aside) = KernelTimes::fit(&folders)?;
    print_set_aside(&set_aside);
    all.into_iter().try_for_each(|(gpu, times)| {
        let (path, bytes) =
            (format!("{}/data/{gpu}.times", env!("CARGO_MANIFEST_DIR")), times.to_bytes());
        println!("{path}: {} bytes", bytes.len());
        servesim_files::write_atomic(&path, |out| out.write_all(&bytes))
    })
}

/// The sheets that lost a fifth or more to one law, and then the totals.
fn print_set_aside(all: &[SetAside]) {
    let mut totals = BTreeMap::<_, usize>::new();
    for SetAside { gpu, sheet, law, count, of } in all {
        *totals.entry(law).or_default() += count;
        if 5 * count >= *of {
            println!("{gpu} {sheet}: {count} of {of} set aside, as {law}");
        }
    }
    totals.iter().for_each(|(law, count)| println!("In all, {count} set aside as {law}"));
}

fn print_errors() {
    println!("| Family | Times | Dropped | Physics, median | Table, median | Table, p90 |");
    println!("|---|--:|--:|--:|--:|--:|");
    for it in servesim_cost::held_out_errors(29) {
        println!(
            "| {} | {} | {} | {:.1}% | {:.1}% | {:.0}% |",
            it.family, it.points, it.dropped, it.physics, it.median, it.p90
        );
    }
}

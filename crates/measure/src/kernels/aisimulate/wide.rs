//! The files of wide expert parallelism: sending tokens to their experts, and running them there.

use servesim_base::Result;

use super::plain::{are_experts, format};
use super::{Case, Columns, Kernel, row_by_row, rows};
use crate::AllToAll;

/// The tokens of a rank up to which SGLang's rows of decoding count, and above which its others do.
const MOST_DECODED: u32 = 256;
const MOST_IMBALANCE: f64 = 1.25;
/// The SMs that SGLang and vLLM give the high-throughput kernels.
const SMS: u32 = 20;

/// Experts that get only their own tokens. The even loads count, as the imbalance is ours to add.
pub fn experts(file: &Columns<'_>) -> Result<Vec<Case>> {
    let formats = file.labels("moe_dtype", format)?;
    let is_even =
        file.labels("distribution", |it| matches!(it, "uniform" | "power_law_1.01_eplb"))?;
    let decodes = file.labels("op_name", |name| match name {
        "moe_generation" => Some(true),
        "moe_context" => Some(false),
        _ => None,
    })?;
    let layouts = rows(file, ["num_tokens", "moe_ep_size"])?;
    let models = rows(file, ["hidden_size", "inter_size", "num_experts", "topk"])?;
    let slots = file.has("num_slots").then(|| file.counts("num_slots", 1)).transpose()?;
    let busiest =
        file.has("rank0_num_tokens").then(|| file.numbers("rank0_num_tokens")).transpose()?;
    row_by_row(file, |row| {
        let ([tokens, ep], [hidden, width, count, active]) = (layouts[row], models[row]);
        let has_no_copies = slots.as_ref().is_none_or(|slots| slots[row] == count);
        // Moving whole experts cannot always even the load out.
        let mean = f64::from(tokens) * f64::from(active) / f64::from(ep);
        let is_balanced = busiest.as_ref().is_none_or(|it| it[row] <= MOST_IMBALANCE * mean + 1.0);
        let is_in_turn = decodes[row].is_none_or(|it| it == (tokens / ep <= MOST_DECODED));
        let counts = is_even[row]
            && is_balanced
            && has_no_copies
            && is_in_turn
            && are_experts(count, active, ep);
        let kernel = Kernel::DispatchedExperts(formats[row].filter(|_| counts)?.0);
        Some((kernel, [hidden, width, count, active, ep], [tokens, 1], 0))
    })
}

pub fn low_latency(file: &Columns<'_>) -> Result<Vec<Case>> {
    let of = |phase: &str| {
        Ok(Vec::from_iter(file.numbers(&format!("{phase}_avg_t_us"))?.into_iter().map(Some)))
    };
    deepep(file, AllToAll::LowLatency, of)
}

/// A phase first tells each rank how many tokens will come.
pub fn high_throughput(file: &Columns<'_>) -> Result<Vec<Case>> {
    deepep(file, AllToAll::HighThroughput, |phase| {
        let column = |name| file.numbers(&format!("{phase}_{name}"));
        let times = column("notify_us")?.into_iter().zip(column("transmit_us")?);
        let is_usual = column("sms")?.into_iter().map(|sms| sms == f64::from(SMS));
        Ok(times.zip(is_usual).map(|((a, b), is_usual)| is_usual.then_some(a + b)).collect())
    })
}

/// `micros` gives each row's time in the phase so named.
fn deepep(
    file: &Columns<'_>,
    mode: AllToAll,
    micros: impl Fn(&str) -> Result<Vec<Option<f64>>>,
) -> Result<Vec<Case>> {
    let sizes = rows(file, ["hidden_size", "num_topk", "node_num", "num_token"])?;
    // A tray of Grace superchips has four GPUs.
    let per_node = file.labels("device", |name| if name.contains("GB") { 4 } else { 8 })?;
    let mut cases = Vec::new();
    for (phase, kernel) in
        [("dispatch", Kernel::Dispatch(mode)), ("combine", Kernel::Combine(mode))]
    {
        cases.extend(micros(phase)?.into_iter().enumerate().filter_map(|(row, micros)| {
            let [hidden, active, nodes, tokens] = sizes[row];
            let shape = [hidden, active, nodes.checked_mul(per_node[row])?, 1, 1];
            Some(Case { row, kernel, shape, extent: [tokens, 1], fallback: 0, micros: micros? })
        }));
    }
    Ok(cases)
}

/// TensorRT-LLM's kernels for an NVLink rack, which serve any size. As with DeepEP, the rows that
/// count send fp8.
pub fn over_nvlink(file: &Columns<'_>) -> Result<Vec<Case>> {
    let is_fp8 = file.labels("moe_dtype", |name| name == "fp8")?;
    let phases = file.labels("op_name", |name| -> Option<fn(AllToAll) -> Kernel> {
        match name {
            "alltoall_dispatch" => Some(Kernel::Dispatch),
            "alltoall_combine" => Some(Kernel::Combine),
            _ => None,
        }
    })?;
    let sizes = rows(file, ["hidden_size", "topk", "moe_ep_size", "num_tokens"])?;
    let of_mode = |mode| {
        row_by_row(file, |row| {
            let [hidden, active, ranks, tokens] = sizes[row];
            let kernel = phases[row].filter(|_| is_fp8[row])?(mode);
            Some((kernel, [hidden, active, ranks, 1, 1], [tokens, 1], 0))
        })
    };
    let mut cases = of_mode(AllToAll::LowLatency)?;
    cases.extend(of_mode(AllToAll::HighThroughput)?);
    Ok(cases)
}

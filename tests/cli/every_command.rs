//! A small made-up input of each kind, and a quick use of every command on them.

use crate::made_trace::MadeTrace;
use crate::support::Sandbox;
use crate::sweeps::all_reduce;

const SCENARIO: &str = "model = 'llama-3.1-8b'\ngpu = 'h100'\ninput_len = 20\noutput_len = 3\n";
const RUNS: &str = "model,gpu,input_max,output_max,max_concurrency,num_prompts,mean_ttft_ms,mean_tpot_ms,output_throughput\n\
    llama-3.1-8b,h100,20,3,1,2,25,7,80\nllama-3.1-8b,h100,20,3,2,4,30,7.5,140\n";

pub const SIMULATE: &str = "simulate in/scenario.toml --num-prompts 40";
pub const STEP: &str = "step --model llama-3.1-8b --gpu h100 --decode 2";
pub const SWEEP: &str = "sweep in/scenario.toml --num-prompts 2 --vary tp=1,3";
pub const PLAN: &str = "plan in/scenario.toml --workload in/load.csv --slo p99_ttft_ms=900 --tp 1 \
    --pp 1 --replicas 1 --max-num-seqs 2 --max-num-batched-tokens 512";
pub const FITS: &str = "fits --model qwen3-32b --gpu h100,l40s --max-gpus 1";
pub const COMPARE: &str = "compare in/few.toml in/few.toml --max-regression 5";
pub const VALIDATE: &str = "validate in/runs.csv";
pub const CALIBRATE: &str = "calibrate in/runs.csv";
pub const SET: &str = "--collective allreduce --size 1K --algorithm default_allreduce_packet";

/// A sandbox with those inputs in `in/`.
pub fn with_inputs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in/scenario.toml", SCENARIO);
    sandbox.write("in/few.toml", format!("{SCENARIO}num_prompts = 2"));
    sandbox.write("in/load.csv", "arrival_s,input_tokens,output_tokens\n0,5,3\n1,7,2\n");
    sandbox.write("in/runs.csv", RUNS);
    sandbox.write("in/slow.log", all_reduce(|_| 1.0));
    sandbox.write("in/fast.log", all_reduce(|_| 0.8));
    sandbox.write("in/rules.toml", "[[rule]]\ncomponent = 'norm'\npatterns = ['mine']\n");
    for rank in 0..2 {
        let kernels = [("flash_attn", 1000), ("gemm", 2000), ("allreduce", 500)];
        let trace = MadeTrace::new().steps(5, "step[DECODE bs=8]", &kernels);
        sandbox.write(&format!("in/traces/x-TP-{rank}.trace.json"), trace.text(rank, 2));
    }
    sandbox.text(&format!("tuned set in/tuned.json {SET}"));
    sandbox
}

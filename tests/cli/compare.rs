//! `compare`, on scenarios whose steps take a known time and on saved results.

use serde_json::Value;

use crate::support::{Sandbox, assert_near, number};

/// Scenarios with steps of 10 and of 12 ms.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, step_us) in [("old.toml", 10_000), ("slow.toml", 12_000)] {
        let load = "request_rate = 2\nnum_prompts = 40\ninput_len = 8\noutput_len = '5..15'";
        let server = format!("linear_cost = [{step_us}, 0]\nnum_gpu_blocks_override = 100");
        sandbox.write(name, format!("{load}\n{server}\nmax_model_len = 64"));
    }
    sandbox
}

fn change<'a>(comparison: &'a Value, figure: &str) -> &'a Value {
    let figures = comparison["changes"][0]["figures"].as_array().unwrap();
    figures.iter().find(|it| it["figure"] == figure).unwrap()
}

#[test]
fn slower_steps_exceed_the_noise_and_fail_a_limit_below_them() {
    let sandbox = sandbox();
    let comparison = sandbox.json("compare old.toml slow.toml --max-regression 35");
    let tpot = change(&comparison, "mean_tpot_ms");
    assert_near(number(&tpot["percent"]), 20.0, 1e-6);
    assert_eq!([&tpot["is_worse"], &tpot["exceeds_noise"]], [true, true]);

    let failed = sandbox.run("compare old.toml slow.toml --max-regression 10 --json");
    assert_eq!(failed.status.code(), Some(1));
    assert!(String::from_utf8(failed.stderr).unwrap().contains("mean_tpot_ms +20.0%"));
    assert!(serde_json::from_slice::<Value>(&failed.stdout).unwrap()["runs"].is_array());
    sandbox.text("compare slow.toml old.toml --max-regression 0");
}

#[test]
fn another_seed_is_noise_and_no_regression() {
    let sandbox = sandbox();
    sandbox.text("simulate old.toml --out first");
    sandbox.write("second.json", sandbox.text("simulate old.toml --seed 99 --json"));
    let comparison = sandbox.json("compare first second.json --max-regression 0");
    let e2el = change(&comparison, "mean_e2el_ms");
    assert!(number(&e2el["percent"]) != 0.0 && e2el["exceeds_noise"] == false, "{e2el}");
}

#[test]
fn benchmark_results_are_compared_with_no_noise_known() {
    let sandbox = Sandbox::new();
    for (name, ttft_ms, failed) in [("a.json", 100, 0), ("b.json", 150, 0), ("c.json", 100, 50)] {
        let result = serde_json::json!({
            "backend": "vllm", "model_id": "x", "completed": 100 - failed, "num_prompts": 100,
            "duration": 10, "total_input_tokens": 999, "total_output_tokens": 999,
            "mean_ttft_ms": ttft_ms, "mean_tpot_ms": 10, "output_throughput": 99.9,
        });
        sandbox.write(name, result.to_string());
    }
    let ttft = change(&sandbox.json("compare a.json b.json"), "mean_ttft_ms").clone();
    assert_eq!((number(&ttft["percent"]), &ttft["exceeds_noise"]), (50.0, &Value::Null));
    let lossy = sandbox.run("compare a.json c.json --max-regression 5");
    assert!(String::from_utf8(lossy.stderr).unwrap().contains("50.0% more requests are lost"));
}

#[test]
fn a_figure_that_falls_to_zero_is_no_noise() {
    let sandbox = sandbox();
    sandbox.write("before.json", sandbox.text("simulate old.toml --goodput tpot:11 --json"));
    sandbox.text("simulate old.toml --goodput tpot:9 --out after");
    let failed = sandbox.run("compare before.json after --max-regression 5");
    assert!(String::from_utf8(failed.stderr).unwrap().contains("request_goodput -100.0%"));
}

#[test]
fn what_is_no_run_is_refused() {
    let sandbox = sandbox();
    sandbox.write("notes.txt", "Dear reader");
    for (files, expected) in [
        ("old.toml", "only one run"),
        ("old.toml nowhere.json", "nowhere.json"),
        ("old.toml notes.txt", "notes.txt"),
    ] {
        let message = sandbox.refusal(&format!("compare {files}"));
        assert!(message.contains(expected), "{files}: {message}");
    }
}

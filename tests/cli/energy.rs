//! Power and energy.

use crate::support::{LLAMA, Sandbox, TEN_MS_STEPS, assert_near, json, number};

const LOAD: &str = "--num-prompts 60 --input-len 500 --output-len 50";

#[test]
fn watts_joules_and_kilowatt_hours_agree() {
    for (layout, gpus) in
        [("--tp 2 --replicas 2", 4.0), ("--pp 2", 2.0), ("--prefill-replicas 2", 3.0)]
    {
        let result = json(&format!("simulate {LLAMA} {LOAD} {layout}"));
        let figure = |key: &str| number(&result[key]);
        let joules = gpus * figure("mean_power_w") * figure("duration");
        assert_near(figure("total_power_w") * figure("duration"), joules, 1e-6);
        assert_near(figure("energy_kwh") * 3.6e6, joules, 1e-6);
        assert_near(figure("joules_per_output_token") * 60.0 * 50.0, joules, 1e-6);
        assert_near(figure("joules_per_request") * 60.0, joules, 1e-6);
    }
}

#[test]
fn more_load_draws_more_up_to_the_limit_and_takes_less_for_each_token() {
    let runs = ["0.01", "1", "30"]
        .map(|rate| json(&format!("simulate {LLAMA} {LOAD} --request-rate {rate}")));
    let of = |key: &str| runs.each_ref().map(|run| number(&run[key]));
    let (watts, joules) = (of("mean_power_w"), of("joules_per_output_token"));
    // An H100 may draw 700 W.
    assert!(watts.is_sorted() && watts[0] < 150.0 && watts[2] <= 700.0, "{watts:?}");
    assert!(joules.is_sorted_by(|a, b| a > b), "{joules:?}");
}

#[test]
fn a_linear_cost_says_nothing_of_power() {
    assert!(json(&format!("simulate {LLAMA} {TEN_MS_STEPS} {LOAD}"))["mean_power_w"].is_null());
}

#[test]
fn a_plan_stays_within_its_cap_on_power() {
    let question = format!(
        "plan {LLAMA} --input-len 100 --output-len 20 --tp 1 --pp 1 --disaggregation off \
         --max-num-seqs 64 --max-num-batched-tokens auto --max-gpus 4 --slo p99_tpot_ms=50"
    );
    // Two H100s at their limit stay within it, and three that are busy do not.
    let plan = json(&format!("{question} --max-power 1400"));
    assert_eq!(plan["candidates"][0]["gpus"], 2);
    assert!(number(&plan["candidates"][0]["total_power_w"]) <= 1400.0);
    assert!(Sandbox::new().refusal(&format!("{question} --max-power 100")).contains("--max-power"));
}

#[test]
fn settings_that_draw_different_power_have_different_sizes_under_a_cap() {
    let plan = json(
        "plan --model llama-3.1-8b --gpu h100 --tp 1 --request-rate 2 --max-num-seqs 1,256 \
         --max-power 9000 --slo p99_ttft_ms=10 --disaggregation off",
    );
    assert_eq!(plan["candidates"][0]["meets_slo"], false);
}

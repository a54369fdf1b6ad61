//! What saves time changes no result.

use servesim::{LoadCache, Options, Scenario};

use crate::support::{LLAMA, Sandbox, TEN_MS_STEPS};

const LOAD: &str = "--input-len 50..700 --output-len 20..90 --num-prompts 24 --request-rate 9";

#[test]
fn a_run_of_decode_steps_takes_as_long_as_its_steps_one_by_one() {
    for server in [
        "--model qwen3-30b-a3b --gpu h200 --dp 4 --ep 4".to_owned(),
        "--model gpt-oss-20b --gpu h100 --dp 2 --pp 2 --enforce-eager".to_owned(),
        "--model qwen3-30b-a3b --gpu h200 --tp 8 --decode-context-parallel-size 2".to_owned(),
        format!("{LLAMA} --enable-lora --max-loras 4 --lora-adapters 6"),
        format!("{TEN_MS_STEPS} --pp 2"),
    ] {
        // A timeline has every step planned and timed.
        let (sandbox, words) = (Sandbox::new(), format!("simulate {server} {LOAD}"));
        assert_eq!(sandbox.json(&words), sandbox.json(&format!("{words} --timeline t.json")));
    }
}

#[test]
fn a_scenario_that_shares_estimates_with_others_gives_its_own_result() {
    let cache = LoadCache::default();
    for flags in [
        "",
        "--enforce-eager",
        "--max-num-seqs 4",
        "--expert-load skewed",
        "--engine sglang",
        "--engine-version 0.20.2",
        "--gpu h100",
        "--kv-cache-dtype fp8",
        "--ep 2",
    ] {
        let flags = format!("--model qwen3-30b-a3b --gpu h200 --tp 2 {LOAD} {flags}");
        let options = Options::from_flags(flags.split_whitespace()).unwrap();
        let [shared, own] = [cache.scenario(&options), Scenario::new(&options)];
        assert!(shared.unwrap().run().unwrap() == own.unwrap().run().unwrap(), "{flags}");
    }
}

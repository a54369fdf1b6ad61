//! The files in `tests/formats/1` are as the first release wrote or read them, and never change.
//! Every later release must take them to mean the same.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use servesim::Options;
use servesim_files::read_document;
use servesim_sim::Profile;

use crate::every_command::{CALIBRATE, PLAN, SWEEP, VALIDATE, with_inputs};
use crate::promises::keys;
use crate::support::{LLAMA, Sandbox, assert_near, number};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1");

fn sandbox() -> Sandbox {
    with_inputs().linking("1", Path::new(FIXTURES))
}

fn fixture(name: &str) -> Value {
    read_document(Path::new(FIXTURES).join(name)).unwrap()
}

/// Everything in `old` is in `new`, which may have more keys.
#[track_caller]
fn assert_kept(old: &Value, new: &Value, path: &str) {
    match (old, new) {
        (Value::Object(old), _) => {
            old.iter().for_each(|(key, it)| assert_kept(it, &new[key], &format!("{path}.{key}")));
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_kept(old, new, path));
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

/// Removes the figures that follow from the run's duration.
fn forget_what_is_timed(value: &mut Value) {
    const ENDINGS: [&str; 6] =
        ["duration", "throughput", "goodput", "hours", "busy_share", "occupancy"];
    match value {
        Value::Object(table) => {
            table.retain(|key, _| !ENDINGS.iter().any(|ending| key.ends_with(ending)));
            table.values_mut().for_each(forget_what_is_timed);
        }
        Value::Array(list) => list.iter_mut().for_each(forget_what_is_timed),
        _ => {}
    }
}

/// The milliseconds of a component that `source` measured in a step.
fn priced(step: &Value, component: &str, source: &str) -> f64 {
    let ledger = step["ledger"].as_array().unwrap().iter();
    let lines = ledger.filter(|it| it["component"] == component && it["source"] == source);
    lines.filter(|it| it["evidence"] == "measured").map(|it| number(&it["ms"])).sum()
}

#[test]
fn a_stored_scenario_loads_whole_and_gives_its_stored_results() {
    let sandbox = sandbox();
    sandbox.write("again.toml", Options::read(sandbox.path("1/scenario.toml")).unwrap().to_toml());
    let again = read_document(sandbox.path("again.toml")).unwrap();
    assert_kept(&fixture("scenario.toml"), &again, "scenario");

    // Its steps have a linear cost, so a better cost model changes none of its figures.
    let mut stored = fixture("summary.json");
    stored.as_object_mut().unwrap().retain(|key, _| !["load", "warnings"].contains(&key.as_str()));
    let result = sandbox.json("simulate 1/scenario.toml --out out");
    // The stored run was timed from zero, and not from its first arrival.
    let (old, new) = (number(&stored["duration"]), number(&result["duration"]));
    assert_near(new, old - 0.025, 1e-9);
    assert_near(
        number(&result["output_throughput"]) * new,
        number(&stored["total_output_tokens"]),
        1e-9,
    );
    forget_what_is_timed(&mut stored);
    assert_kept(&stored, &result, "summary");
    assert_kept(
        &json!(sandbox.rows("1/requests.csv")),
        &json!(sandbox.rows("out/requests.csv")),
        "",
    );
}

#[test]
fn a_stored_profile_loads_whole_and_each_of_its_parts_applies() {
    let sandbox = sandbox();
    let profile = Profile::read(sandbox.path("1/profile.json")).unwrap();
    assert_kept(&fixture("profile.json"), &json!(profile), "profile");

    let flags = format!("{LLAMA} --tp 2 --engine-version 0.35.0 --profile 1/profile.json");
    let run = sandbox.json(&format!("simulate {flags} --num-prompts 1 --output-len 1"));
    assert_near(number(&run["kv_cache_tokens"]), 960_000.0, 0.001);
    let decode = sandbox.json(&format!("step {flags} --decode 8"));
    assert_near(priced(&decode, "linear", "x-TP-0.trace.json and 1 more"), 2.0, 1e-6);
    // What was measured, in each of 32 layers. The profile's constants move it a little.
    let prefill = sandbox.json(&format!("step {flags} --prefill 1024"));
    assert_near(priced(&prefill, "linear", "ops"), 32.0 * 0.2, 0.1);
    assert_near(priced(&prefill, "linear", "gemm_perf.parquet"), 32.0 * 0.25, 0.1);
    assert_near(priced(&prefill, "collective", "all_reduce.log"), 32.0 * 2.0 * 0.1, 0.1);
}

#[test]
fn stored_curves_give_the_times_of_their_traces() {
    let sandbox = sandbox();
    let step = |flags| sandbox.json(&format!("step --gpu h100 --tp 2 --decode 8 {flags}"));
    let all = step("--model qwen3-30b-a3b --curves 1/curves.json");
    let singles =
        step("--model qwen3-30b-a3b --collective-curve 1/collective.json --moe-curve 1/moe.json");
    for (component, ms) in [("attention", 1.0), ("linear", 2.0), ("moe", 0.7), ("collective", 0.5)]
    {
        assert_near(priced(&all, component, "curves.json"), ms, 1e-6);
    }
    assert_near(priced(&singles, "collective", "collective.json"), 0.5, 1e-6);
    assert_near(priced(&singles, "moe", "moe.json"), 0.7, 1e-6);
}

#[test]
fn a_curve_of_one_component_is_not_taken_for_the_other() {
    let sandbox = sandbox();
    sandbox.write("renamed.json", sandbox.read("1/collective.json"));
    sandbox.write("moe.json", r#"{"2": {"8": 0.7}}"#);
    for (flag, fix) in [
        ("--moe-curve renamed.json", "give it to --collective-curve"),
        ("--collective-curve 1/moe.json", "give it to --moe-curve"),
        ("--collective-curve moe.json", "or rename it"),
    ] {
        let step = format!("step --model qwen3-30b-a3b --gpu h100 --tp 2 --decode 8 {flag}");
        assert!(sandbox.refusal(&step).contains(fix), "{flag}");
    }
}

#[test]
fn stored_model_and_gpu_files_describe_the_same_hardware() {
    let step = sandbox().json("step --model 1/model.toml --gpu 1/gpu.toml --decode 1");
    let memory = &step["deployment"]["memory_bytes"];
    // Two embeddings; in each of two layers, four square projections and three of the MLP.
    let parameters = 2 * 8000 * 1024 + 2 * (4 * 1024 * 1024 + 3 * 1024 * 4096);
    assert_near(number(&memory["weights"]), 2.0 * f64::from(parameters), 0.01);
    assert_eq!(step["deployment"]["gpu"], "made-up");
}

#[test]
fn a_stored_journal_is_taken_up_and_keeps_what_it_holds() {
    let sandbox = sandbox();
    let stored = sandbox.read("1/journal.jsonl");
    sandbox.write("journal.jsonl", &stored);
    sandbox.text(&format!("{SWEEP} --journal journal.jsonl"));
    let added = sandbox.read("journal.jsonl").strip_prefix(&stored).unwrap().to_owned();
    assert_eq!(added.trim().lines().count(), 1);
}

#[test]
fn what_reads_a_stored_result_of_a_study_can_read_a_new_one() {
    let sandbox = sandbox();
    for words in [PLAN, SWEEP, VALIDATE, CALIBRATE] {
        let [mut old, mut new] = [BTreeSet::new(), BTreeSet::new()];
        keys("", &fixture(&format!("{}.json", words.split(' ').next().unwrap())), &mut old);
        keys("", &sandbox.json(words), &mut new);
        assert!(old.contains(".format_version: number"), "{words}");
        assert_eq!(Vec::from_iter(old.difference(&new)), [""; 0], "{words}");
    }
}

#[test]
fn a_file_from_a_newer_version_is_refused_as_such_whatever_it_holds() {
    let sandbox = sandbox();
    sandbox.write("new.json", r#"{"a_new_key": [1], "format_version": 2}"#);
    sandbox.write("new.toml", "a_new_key = [1]\nformat_version = 2");
    sandbox.write("new.jsonl", r#"{"format": "servesim journal", "format_version": 2}"#);
    let step = format!("step {LLAMA} --decode 1");
    for words in [
        "simulate new.toml".to_owned(),
        "plan new.json".to_owned(),
        format!("{step} --profile new.json"),
        format!("{step} --curves new.json"),
        format!("{step} --moe-curve new.json"),
        format!("{step} --model new.toml"),
        format!("{step} --model new.json"),
        format!("{step} --gpu new.toml"),
        format!("{SWEEP} --journal new.jsonl"),
    ] {
        let message = sandbox.refusal(&words);
        assert!(message.starts_with("error: new."), "{words}: {message}");
        assert!(
            message.contains("format_version is 2") && message.contains("upgrade"),
            "{message}"
        );
    }
}

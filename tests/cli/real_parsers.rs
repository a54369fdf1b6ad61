//! The commands of seeded plans, against what vLLM's and SGLang's own parsers made of them.
//! `tests/parsers/check.py` records that.

use serde_json::Value;
use servesim::{Fleet, Options, Scenario};

/// What a server's command does not say.
const BESIDE_THE_COMMAND: [&str; 9] = [
    "--gpu",
    "--prefill-gpu",
    "--decode-gpu",
    "--replicas",
    "--prefill-replicas",
    "--decode-replicas",
    "--acceptance-rate",
    "--lora-adapters",
    "--output-len",
];
const LOAD: [&str; 6] = ["--num-prompts", "6", "--input-len", "200..3000", "--request-rate", "50"];

fn plans() -> Vec<Value> {
    let plans = Vec::from_iter(
        include_str!("../parsers/plans.jsonl").lines().map(|it| it.parse().unwrap()),
    );
    assert!(plans.len() >= 200);
    plans
}

fn texts(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

fn run(flags: &[String]) -> Value {
    let options = Options::from_flags(flags.iter().map(String::as_str).chain(LOAD)).unwrap();
    let scenario = Scenario::new(&options).unwrap_or_else(|error| panic!("{flags:?}: {error}"));
    // Finding its stability would take a hundred times as long.
    serde_json::to_value(scenario.simulation().run_unsettled().unwrap()).unwrap()
}

fn servers(result: &Value) -> Vec<&Value> {
    match result["pools"].as_array() {
        Some(pools) => pools.iter().collect(),
        None => vec![&result["deployment"]],
    }
}

#[test]
fn the_real_parsers_accepted_the_commands_that_are_printed() {
    let mut faults = Vec::new();
    for plan in plans() {
        let options = Options::from_flags(texts(&plan["simulate_args"])).unwrap();
        let launch = Fleet::new(&options).unwrap().launch(0).unwrap();
        assert_eq!(Value::from(launch.node_commands().unwrap()), plan["commands"]);
        assert_eq!(Value::from(launch.router_command().unwrap()), plan["router"]);
        faults.extend(
            plan.get("refusal").map(|why| format!("{} {}: {why}", plan["gpu"], plan["commands"])),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_real_parsers_resolved_what_is_simulated_and_a_command_reads_back_as_it() {
    let mut faults = Vec::new();
    for plan in plans() {
        let flags = texts(&plan["simulate_args"]);
        let planned = run(&flags);
        let place = format!("{} {}", plan["gpu"], plan["commands"]);
        for (ours, theirs) in
            servers(&planned).iter().zip(plan["resolved"].as_array().into_iter().flatten())
        {
            for (key, value) in theirs.as_object().unwrap() {
                if !agrees(key, &ours[key], value, &planned) {
                    faults.push(format!("{key} is {value}, not {}: {place}", ours[key]));
                }
            }
        }
        let read = run(&read_back(&plan, &flags));
        for key in ["duration", "mean_ttft_ms", "mean_tpot_ms", "kv_cache_tokens"] {
            faults.extend(
                (read[key] != planned[key]).then(|| format!("{key} reads back otherwise: {place}")),
            );
        }
        faults.extend(
            (servers(&read) != servers(&planned)).then(|| format!("reads back otherwise: {place}")),
        );
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn agrees(key: &str, ours: &Value, theirs: &Value, result: &Value) -> bool {
    match (key, ours.as_f64().zip(theirs.as_f64())) {
        // SGLang divides its reserve by the memory that `nvidia-smi` reports, which is up to 1.5%
        // more than CUDA's, and rounds the share to three places.
        ("gpu_memory_utilization", Some((ours, theirs))) => {
            (ours - theirs).abs() <= 0.001 + 0.015 * (1.0 - ours)
        }
        // It lowers a hybrid's cap only once it has its cache.
        ("max_num_seqs", Some((ours, theirs)))
            if result["warnings"].to_string().contains("has states") =>
        {
            ours <= theirs
        }
        _ => ours == theirs,
    }
}

/// The plan's flags, with its commands in place of all that they can say.
fn read_back(plan: &Value, flags: &[String]) -> Vec<String> {
    let pairs = |words: &[String], names: &[&str]| {
        words
            .windows(2)
            .filter(|pair| names.contains(&pair[0].as_str()))
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
    };
    // A pool's own flags are in one word.
    let words = Vec::from_iter(flags.iter().flat_map(|it| it.split([' ', '='])).map(String::from));
    let mut kept = [pairs(flags, &BESIDE_THE_COMMAND), pairs(&words, &["--router"])].concat();
    let first_nodes = plan["commands"].as_array().unwrap().iter().map(|pool| texts(pool).remove(0));
    match &Vec::from_iter(first_nodes)[..] {
        [command] => kept.extend(["--serve-args".to_owned(), command.clone()]),
        pools => kept.extend(["prefill", "decode"].iter().zip(pools).map(|(role, command)| {
            format!("--{role}-args=--serve-args {}", shlex::try_quote(command).unwrap())
        })),
    }
    kept
}

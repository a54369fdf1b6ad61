//! `completions` and `schema`, and what the Rust program says of Ray. tests/python uses the first two.

use crate::support::{LLAMA, Sandbox, json};

#[test]
fn each_shell_is_told_of_commands_and_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = Sandbox::new().text(&format!("completions {shell}"));
        assert!(script.contains("calibrate") && script.contains("max-num-seqs"), "{shell}");
    }
}

#[test]
fn help_starts_with_the_flags_that_most_people_need() {
    let help = Sandbox::new().text("plan -h");
    let first = help.split("\n\n").find(|it| it.starts_with("Options:")).unwrap();
    assert!(
        ["--model ", "--gpu ", "--request-rate ", "--slo "].iter().all(|it| first.contains(it))
    );
    assert!(!first.contains("--block-size") && help.contains("--block-size"));
}

#[test]
fn the_schema_has_each_options_type_and_spellings() {
    let options = &json("schema")["properties"];
    assert_eq!(options["tp"]["type"], "integer");
    assert_eq!(options["enforce_eager"]["type"], "boolean");
    assert_eq!(options["tensor-parallel-size"]["$ref"], "#/properties/tp");
}

#[test]
fn the_rust_program_says_where_to_get_ray() {
    let message = Sandbox::new().refusal(&format!("sweep {LLAMA} --vary tp=1,2 --ray auto"));
    assert!(message.contains("pip install"), "{message}");
}

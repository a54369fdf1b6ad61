//! `fits`, checked by arithmetic and against `simulate`.

use crate::support::{Sandbox, json, number};

#[test]
fn the_fewest_gpus_come_first_with_the_kv_cache_that_a_run_has() {
    // 141 GB of weights need two GPUs of 80 GB or one of 288.
    let fits = json("fits --model llama-3.3-70b --gpu h100,b300 --max-model-len 4096");
    let layouts = fits["layouts"].as_array().unwrap();
    assert!(layouts.is_sorted_by_key(|it| it["gpus"].as_u64()));
    for (gpu, gpus) in [("b300", 1), ("h100", 2)] {
        let least = layouts.iter().find(|it| it["gpu"] == gpu).unwrap();
        assert_eq!([&least["gpus"], &least["tp"]], [gpus, gpus]);
        let run = json(&format!(
            "simulate --model llama-3.3-70b --gpu {gpu} --tp {gpus} --max-model-len 4096 \
             --num-prompts 1 --output-len 1"
        ));
        assert_eq!(least["kv_cache_tokens"], run["kv_cache_tokens"]);
    }
}

#[test]
fn a_layout_has_the_context_that_was_asked_for_or_says_how_much_it_has() {
    let least = |flags: &str| {
        json(&format!("fits --model llama-3.1-8b --gpu rtx-4090 {flags}"))["layouts"][0].clone()
    };
    // 131,072 tokens take 16 GiB, as do the weights, and the card has 24.
    let short = least("");
    assert!(short["gpus"] == 1 && number(&short["max_model_len"]) < 65_536.0);
    assert!(short["serve_command"].as_str().unwrap().contains("--max-model-len"));
    assert_eq!(least("--max-model-len 131072")["gpus"], 2);
    assert!(least("--max-model-len 200000")["warnings"].to_string().contains("RoPE scaling"));
}

#[test]
fn every_built_in_gpu_has_a_layout_or_a_reason() {
    let (fits, gpus) = (json("fits --model qwen3-32b --max-gpus 1"), json("list gpus"));
    let [layouts, misfits] = ["layouts", "misfits"].map(|it| fits[it].as_array().unwrap());
    assert_eq!(layouts.len() + misfits.len(), gpus.as_array().unwrap().len());
    assert!(misfits.iter().any(|it| it["gpu"] == "l40s"));
}

#[test]
fn a_question_that_cannot_be_answered_says_what_to_change() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--gpu h100", "--model"),
        ("--model deepseek-r1 --gpu h100 --max-gpus 4", "nothing within --max-gpus 4 fits"),
        ("--model qwen3-8b --request-rate 3", "depends on no load"),
    ] {
        let message = sandbox.refusal(&format!("fits {flags}"));
        assert!(message.contains(expected), "{flags}: {message}");
    }
}

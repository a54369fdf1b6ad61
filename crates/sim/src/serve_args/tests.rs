//! Server commands against the flags that say the same, in both directions.

use super::meaning::Meaning;
use super::*;
use crate::serving_engine::flag::{CONFIG_FILE, Form, Reader, Values};
use crate::{Engine, Version};

fn options(flags: &str) -> DeploymentOptions {
    Options::from_flags(flags.split_whitespace()).unwrap().deployment
}

fn apply(line: &str, flags: &str) -> Result<(DeploymentOptions, Vec<String>)> {
    let mut warnings = Vec::new();
    let given = DeploymentOptions { serve_args: Some(line.to_owned()), ..options(flags) };
    let applied = given.with_serve_args_applied(&mut warnings)?;
    Ok((applied, warnings.iter().map(Warning::to_string).collect()))
}

/// The line, and what is stored of it, both mean these flags.
#[track_caller]
fn assert_reads(line: &str, flags: &str) {
    let read = apply(line, "").unwrap_or_else(|error| panic!("{line}: {error}"));
    assert_eq!(apply(&allowed(line), "").as_ref(), Ok(&read), "{line} as {}", allowed(line));
    assert_eq!(DeploymentOptions { serve_args: None, ..read.0 }, options(flags), "{line}");
}

#[test]
fn the_server_is_found_inside_what_wraps_it() {
    for line in [
        "vllm serve a/b -tp 2",
        "a/b --tensor_parallel_size=2",
        "vllm serve --port 8000 a/b --tensor-parallel 2 --device cuda --max-num 4",
        "vllm serve --trust-remote-code a/b \\\r\n  -tp 2 \\\n",
        "vllm serve a/b \\ --served-model-name x y \\ -tp 2 > log 2>&1 &",
        "vllm serve a/b 2>&1 \\  \n  # two of them\n  -tp 2",
        "vllm\nserve\na/b\n-tp\n2",
        "vllm serve a/b --api-key <your key> -tp 2",
        "export A=1; CUDA_VISIBLE_DEVICES=0,1 nohup /opt/bin/vllm serve a/b -tp 2 | tee -a log",
        "pkill -f 'vllm serve'\nvllm serve a/b -tp 2 --host x\nvllm bench serve --model c -tp 4",
        "docker ps | grep 'vllm serve'; echo \"vllm serve is next\"\ndocker run vllm/vllm-openai a/b -tp 2",
        "[Service]\nExecStart=/usr/bin/vllm serve a/b -tp 2\nRestart=always",
        "vllm serve /no/hub/models--a--b/snapshots/12ab -tp 2",
        "python3 -m vllm.entrypoints.openai.api_server --model a/b -tp 2 # -tp 4",
        "docker pull vllm/vllm-openai\ndocker run --gpus all vllm/vllm-openai:latest --model a/b -tp 2",
        "docker run --entrypoint bash vllm/vllm-openai -c 'cd / && vllm serve a/b -tp 2; echo'",
    ] {
        assert_reads(line, "--engine vllm --model a/b --tp 2");
    }
    assert_reads(
        "docker run -e VLLM_PP_LAYER_PARTITION=3,5 vllm/vllm-openai:v0.11.0 /no/such/Qwen3-32B",
        "--engine vllm --engine-version 0.11.0 --model Qwen3-32B --pp-layer-partition 3,5",
    );
}

#[test]
fn variables_have_the_values_that_a_shell_would_give_them() {
    for line in [
        "TP=2\nM='a/b'\nvllm serve $M -tp \"$TP\"",
        "export tp=1; tp=2; vllm serve a/b -tp ${tp:-8}",
        "vllm serve ${MODEL:-a/b} -tp \"${TP:-${GPUS-2}}\" ${MORE:-} ${EAGER:+--enforce-eager}",
        ": \"${TP:=2}\"\nvllm serve a/b -tp $TP --port $PORT --api-key $(cat key)",
        "ARGS='-tp 4'\nARGS=\"$ARGS -tp 2\"\nvllm serve a/b $ARGS",
        "ARGS=(\n  a/b  # it\n)\nARGS+=(-tp 2)\nvllm serve \"${ARGS[@]}\"",
        "VLLM_TP=2; CMD=\"vllm serve a/b -tp $VLLM_TP\"; eval \"$CMD\"",
        "TP=2; echo TP=8; vllm serve a/b -tp $TP \"$@\"",
        "cd / && TP=2 && vllm serve a/b -tp $TP",
        "start() {\n  local tp=2\n  vllm serve a/b -tp $tp\n}\nstart",
        "TP=2\ncat > c.yaml <<EOF\n# it's this\ntensor-parallel-size: $TP\nEOF\nvllm serve a/b --config c.yaml",
        "docker run -e TP=2 mine bash -c 'vllm serve a/b -tp $TP'",
    ] {
        assert_reads(line, "--engine vllm --model a/b --tp 2");
        assert_eq!(apply(line, "").unwrap().1, [""; 0], "{line}");
    }
    let open = "vllm serve $MODEL -tp $TP --kv-cache-dtype ${KV}";
    let own = "--model a/m --tp 2 --kv-cache-dtype fp8";
    for line in [open, &allowed(open)] {
        assert_eq!(apply(line, own).unwrap().0, options(&format!("--engine vllm {own}")));
    }
}

#[test]
fn lists_and_containers_hold_commands_too() {
    for line in [
        r#"["vllm", "serve", "a/b", "-tp", "2"]"#,
        "['--model', 'a/b', '--tensor-parallel-size', 2]",
        "    - vllm\n    - serve\n    - a/b\n    - -tp\n    - \"2\"\n",
        "- --model=a/b\n- --tensor-parallel-size 2",
        "command: [/bin/sh, -c]\nargs:\n  - |\n    TP=2\n    vllm serve a/b \\\n      -tp ${TP:-4}\n",
        "- name: x\n  image: my/own\n  env: [{name: TP, value: '2'}]\n  args: [a/b, -tp, $(TP)]",
        "services:\n  llm:\n    image: vllm/vllm-openai:latest\n    command: >\n      --model a/b\n      \
         -tp ${TP:-2}\n  db:\n    command: [postgres, -N, 5]",
        "kind: ConfigMap\nmetadata: {name: c}\ndata: {TP: '2'}\n---\n- envFrom: [configMapRef: {name: c}]\n  \
         args: [--model, a/b, -tp, '${TP:-1}']\n- command: --port 3000",
        "kind: Service\n---\nspec:\n  containers:\n  - command: [vllm, serve]\n    args: [a/b, -tp, 2]",
    ] {
        assert_reads(line, "--engine vllm --model a/b --tp 2");
    }
}

#[test]
fn each_setting_is_modelled_carried_over_or_named_without_its_value() {
    let line = r#"VLLM_USE_DEEP_GEMM=1 vllm serve a/b -tp 2 -ep --api-key one two --max-model-len 32K
        --disable-prefix-caching --new-thing x --other=y --compilation-config '{"level": 3}' --dtype auto
        --hf-token z --trust_remote_code --no-enable-lora --cpu-offload-gb 0.0
        --speculative-config '{"method": "deepseek_mtp", "num_speculative_tokens": 2}'"#;
    let (applied, warnings) = apply(line, "--tp 4 --ep 1").unwrap();
    let mut expected = options(
        "--engine vllm --model a/b --tp 4 --ep 1 --max-model-len 32768 \
         --no-enable-prefix-caching --no-enable-lora --speculative-method mtp \
         --num-speculative-tokens 2",
    );
    let kept = "vllm serve --api-key REDACTED --dtype auto --trust-remote-code";
    expected.serve_args = Some(kept.to_owned());
    assert_eq!(applied, expected);
    let starts =
        ["--new-thing of", "--other of", "VLLM_USE_DEEP_GEMM, --compilation-config.level of"];
    assert_eq!(warnings.len(), starts.len());
    assert!(warnings.iter().zip(starts).all(|(it, start)| it.starts_with(start)), "{warnings:?}");
}

#[test]
fn the_flags_that_change_memory_or_graphs_are_modelled() {
    for (theirs, ours) in [
        ("--kv-cache-memory=1.5G", "--kv-cache-memory-bytes 1610612736"),
        (
            "--performance-mode throughput --language-model-only",
            "--performance-mode throughput --language-model-only",
        ),
        (r#"--limit-mm-per-prompt '{"image":0,"video":0,"audio":0}'"#, "--language-model-only"),
        ("-O0", "--enforce-eager"),
        (r#"-cc '{"cudagraph_mode": "NONE"}'"#, "--enforce-eager"),
        ("--cudagraph-capture-sizes 1 64 8", "--max-cudagraph-capture-size 64"),
        (
            "-cc.cudagraph_capture_sizes 32 -tp 16 --nnodes 4",
            "--max-cudagraph-capture-size 32 --tp 16 --nnodes 4",
        ),
        ("--kv-transfer-config.kv_connector NixlConnector", "--gpu-memory-utilization 0.92"),
        (
            r#"-sc '{"method": "eagle3", "model": "a/head"}'"#,
            "--speculative-method eagle3 --speculative-checkpoint a/head",
        ),
    ] {
        assert_reads(
            &format!("vllm serve a/m {theirs}"),
            &format!("--engine vllm --model a/m {ours}"),
        );
    }
    assert_reads(
        "sglang serve --model a/m --cuda-graph-max-bs 8 --speculative-algo NEXTN --speculative-num-steps 2 \
         --enable-priority-scheduling",
        "--engine sglang --model a/m --max-cudagraph-capture-size 24 --speculative-method mtp \
         --num-speculative-tokens 2 --scheduling-policy priority",
    );
}

#[test]
fn a_quantised_checkpoint_decides_its_own_format() {
    let format = |line: &str| apply(line, "").map(|it| it.0.quantization.map(|it| it.to_string()));
    assert_eq!(format("vllm serve deepseek-r1 -q fp8"), Ok(None));
    assert_eq!(format("vllm serve deepseek-r1 -q compressed-tensors"), Ok(None));
    assert_eq!(format("vllm serve deepseek-r1 -q modelopt_fp4"), Ok(Some("nvfp4".into())));
    assert_eq!(format("vllm serve qwen3-8b -q gptq"), Ok(Some("int4".into())));
    assert!(format("vllm serve qwen3-8b -q compressed-tensors").is_err());
}

#[test]
fn trtllm_s_file_wins_over_its_flags_up_to_1_2() {
    let line = "trtllm-serve a/m --max_batch_size 4 --config <(echo '{\"max_batch_size\": 8}')";
    for (version, seqs) in [("1.2.1", 8), ("1.3.0", 4)] {
        let (read, warnings) = apply(line, &format!("--engine-version {version}")).unwrap();
        assert_eq!((read.scheduler.max_num_seqs, warnings.len()), (Some(seqs), 1));
    }
}

#[test]
fn vllm_offloading_is_read() {
    let flags = "--engine vllm --model a/b --kv-offloading-size 64";
    assert_reads("vllm serve a/b --kv_offloading_size=64", flags);
}

#[test]
fn sglang_s_own_names_win_over_its_command_too() {
    let line = "sglang serve --model a/m --max-running-requests 256 --chunked-prefill-size -1";
    let own = "--max-running-requests 16 --chunked-prefill-size 512";
    assert_eq!(apply(line, own).unwrap().0, options(&format!("--engine sglang --model a/m {own}")));
}

#[test]
fn deepep_is_read_as_all_to_all() {
    assert_reads(
        "vllm serve a/m --all2all-backend deepep_low_latency",
        "--engine vllm --model a/m --all2all-backend all-to-all",
    );
    assert_reads(
        "sglang serve --model a/m --tp 8 --moe-a2a-backend deepep",
        "--engine sglang --model a/m --tp 8 --ep 8 --all2all-backend all-to-all",
    );
}

#[test]
fn other_engines_count_attention_ranks_inside_tp() {
    let sglang = "--engine sglang --model a/m --tp 2 --dp 4 --ep 8 --max-running-requests 256";
    let rest = "--model-path a/m --tp 8 --ep 8 --max-running-requests 256";
    assert_reads(
        &format!("python -m sglang.launch_server {rest} --dp 4 --enable-dp-attention"),
        sglang,
    );
    assert_reads(&format!("sglang serve {rest} --attn-dp-size 4"), sglang);
    assert_reads(
        "sglang serve --model a/m --tp 8 --dp 4",
        "--engine sglang --model a/m --tp 8 --replicas 4",
    );
    assert_reads(
        "mpirun -n 1 trtllm-serve a/m --tp_size 8 --ep_size 8 --enable_attention_dp",
        "--engine trtllm --model a/m --tp 1 --dp 8 --ep 8",
    );
}

#[test]
fn a_bad_command_is_refused_with_the_cause() {
    for (line, cause) in [
        ("vllm serve 'a/b", "a quote is never closed"),
        ("ollama run llama3", "follows no flag"),
        ("vllm serve a/b -tp", "-tp has no value"),
        ("vllm serve a/b -tp $TP", "-tp: it has a variable"),
        ("vllm serve a/b --kv-cache-dtype '$KV'", "--kv-cache-dtype: its value"),
        ("if x; then TP=2; else TP=4; fi; vllm serve a/b -tp $TP", "-tp: it has a variable"),
        ("TP=2; [ $TP -gt 8 ] && TP=8; vllm serve a/b -tp $TP", "-tp: it has a variable"),
        (
            "env: [{name: TP, valueFrom: {}}]\nargs: [a/b, -tp, '${TP:-1}']",
            "-tp: it has a variable",
        ),
        ("echo 'a: 1' > c\nvllm serve a/b --config c", "the script writes this file"),
        ("vllm serve a/b --served-model-name x $MORE", "it has a variable"),
        ("export VLLM_BATCH_INVARIANT=${VLLM_BATCH_INVARIANT:-1}; vllm serve a/b", "not simulated"),
        ("vllm serve a/b --load-format gguf", "not simulated"),
        ("repository: vllm/vllm-openai\ntag: v1\ntensorParallelSize: 4", "no command of a known"),
        ("python -m other.server --tp 2", "no command of a known"),
        ("docker run vllm/vllm-openai --model a/b\nbash -c 'vllm serve a/c'", "2 commands"),
        ("vllm serve a/b $MORE", "it has a variable"),
        ("vllm serve a/b --port 1\nvllm serve a/c", "2 commands"),
        ("vllm serve a/b --port 1 & sglang serve --model c", "2 commands"),
        ("bash -c 'vllm serve a/b'; bash -c 'vllm serve a/c'", "2 commands"),
        ("vllm serve a/b --host\nx y\n--tp 2", "flags after the end"),
        ("[\"vllm\", \"serve\"", "not valid YAML"),
        ("vllm serve a/b --cpu-offload-g 4", "not simulated"),
        ("vllm serve a/b --dtype float32", "not simulated"),
        ("vllm serve a/b -pcp 2", "not simulated"),
        ("vllm serve a/b -q gguf", "not simulated"),
        ("vllm serve a/b --hf-overrides '{\"num_experts_per_tok\": 2}'", "not simulated"),
        ("vllm serve a/b --kv-transfer-config.kv_connector LMCacheConnectorV1", "not simulated"),
        ("sglang serve --model a/m --speculative-eagle-topk 4", "not simulated"),
        ("sglang serve --model a/m --enable-hierarchical-cache", "ratio"),
        ("sglang serve --model a/m --disaggregation-mode decode", "half of"),
        ("vllm serve a/b --speculative-config {method:mtp}", "not a JSON object"),
        ("trtllm-serve a/m --config /no/such.yaml", "/no/such.yaml"),
        ("sglang serve --model a/m --tp 8 --attn-dp-size 3", "do not divide"),
        ("sglang serve --model a/m --attn-dp-size 0", "do not divide"),
    ] {
        let error = apply(line, "").unwrap_err().brief();
        assert!(error.contains("--serve-args") && error.contains(cause), "{line}: {error}");
        assert!(apply(&allowed(line), "").is_err(), "{line} as {}", allowed(line));
    }
}

#[test]
fn commands_are_written_as_each_engine_takes_them() {
    let shared = "--model qwen3-32b --dp 2 --ep 2 --max-num-seqs 8 --no-enable-prefix-caching";
    let line = |more| options(&format!("{shared} {more}")).serve_command().unwrap();
    assert_eq!(
        line("--speculative-method ngram --num-speculative-tokens 3"),
        "vllm serve Qwen/Qwen3-32B --data-parallel-size 2 --enable-expert-parallel \
         --all2all-backend allgather_reducescatter --max-num-seqs 8 --no-enable-prefix-caching \
         --speculative-config '{\"method\":\"ngram\",\"num_speculative_tokens\":3}'"
    );
    assert_eq!(
        line("--engine trtllm -q nvfp4"),
        "trtllm-serve Qwen/Qwen3-32B --tp_size 2 --ep_size 2 --max_batch_size 8 \
         --extra_llm_api_options <(echo '{\"enable_attention_dp\":true,\
         \"kv_cache_config\":{\"dtype\":\"fp8\",\"enable_block_reuse\":false},\
         \"cuda_graph_config\":{\"max_batch_size\":8,\"enable_padding\":true}}')  # needs a checkpoint in nvfp4"
    );
    assert!(line("--dp 16 --ep 16").contains("--all2all-backend deepep_v2 "));
    let ngrams = line("--engine trtllm --speculative-method ngram --num-speculative-tokens 3");
    assert!(ngrams.contains("max_matching_ngram_size"));
    assert!(line("--engine sglang --dp 16 --ep 16").contains("--moe-a2a-backend deepep"));
    assert!(options("--model a/m --tp 4 --ep 2").serve_command().is_err());
}

#[test]
fn what_clients_rely_on_is_carried_over() {
    let printed = |line: &str, flags| apply(line, flags).unwrap().0.serve_command().unwrap();
    let line = r#"docker run -e VLLM_API_KEY=$VLLM_API_KEY vllm/vllm-openai qwen3-8b --served-model-name x y
        --download-dir ~/m --task generate --rope-scaling '{"rope_type":"yarn","factor":4.0}'
        --default-chat-template-kwargs '{"enable_thinking":false}'"#;
    let shared = r#"--api-key "${API_KEY:?}" --served-model-name x"#;
    assert_eq!(
        printed(line, ""),
        format!(
            r#"vllm serve Qwen/Qwen3-8B {shared} y --download-dir "$HOME"/m --default-chat-template-kwargs '{{"enable_thinking":false}}' --hf-overrides '{{"rope_scaling":{{"rope_type":"yarn","factor":4.0}}}}'"#
        )
    );
    assert!(
        printed(line, "--engine sglang")
            .ends_with(&format!(r#"{shared} --download-dir "$HOME"/m"#))
    );
    assert!(
        printed(line, "--engine trtllm").ends_with("# needs a gateway that checks your API key")
    );
}

#[test]
fn sglang_s_block_drafters_take_one_step() {
    let flags =
        "--engine sglang --model a/m --speculative-method dflash --num-speculative-tokens 7";
    assert!(!options(flags).serve_command().unwrap().contains("--speculative-num-steps"));
    let theirs =
        "--speculative-algorithm DFLASH --speculative-num-steps 1 --speculative-num-draft-tokens 8";
    assert_reads(&format!("sglang serve --model a/m {theirs}"), flags);
}

#[test]
fn a_written_command_reads_back_as_the_same_options() {
    let shared = "--kv-cache-dtype fp8 --gpu-memory-utilization 0.85 \
        --max-model-len 9000 --max-num-batched-tokens 4096 --block-size 64 \
        --no-enable-prefix-caching --no-async-scheduling \
        --enforce-eager --num-speculative-tokens 3";
    for engine in [
        "--engine vllm --tp 2 --pp 2 --dp 4 --max-num-seqs 64 --enable-expert-parallel -q nvfp4 --pp-layer-partition 9,7 \
         --no-enable-chunked-prefill --scheduling-policy priority --num-gpu-blocks-override 500 \
         --all2all-backend deepep_high_throughput",
        "--engine sglang --max-running-requests 64 --tp 4 --ep 2 -q fp8 --max-total-tokens 32000 --schedule-policy lpm \
         --max-prefill-tokens 9000 --schedule-conservativeness 0.5 --enable-mixed-chunk",
        "--engine trtllm --tp 1 --pp 2 --dp 4 --max-num-seqs 64 --ep 2 --enable-chunked-prefill \
         --capacity-scheduler-policy max-utilization --num-gpu-blocks-override 500",
    ] {
        for method in ["ngram", "mtp", "draft-model --speculative-model a/small"] {
            let mut given = options(&format!("{shared} {engine} --speculative-method {method}"));
            given.model = Some("my models/it's $(here)".to_owned());
            let line = given.serve_command().unwrap();
            let (read, warnings) = apply(&line, "").unwrap();
            assert_eq!(
                (DeploymentOptions { serve_args: None, ..read }, warnings),
                (given, vec![]),
                "{line}"
            );
        }
    }
}

#[test]
fn every_name_in_a_table_is_an_option_or_is_converted_by_its_engine() {
    let own = &options("--kv-offloading-size 1");
    for engine in Engine::all().map(Engine::get) {
        for flag in engine.command_line().flags.iter().filter(|it| it.option != CONFIG_FILE) {
            let is_first = engine.command_line().flags.iter().find(|it| it.names == flag.names);
            let value = match flag.form {
                Form::Choice(pairs) => pairs[0].1,
                Form::Value | Form::Text | Form::Largest => "1",
                _ => "true",
            };
            let read = (engine.command_line().read)(
                Values::from([(flag.option, value.to_owned())]),
                &Reader { version: *engine.versions().end(), own, has_pools: true },
            );
            let read = read.map(drop);
            assert!(read.is_ok() || is_first.unwrap().option != flag.option, "{flag:?}: {read:?}");
        }
    }
}

/// Each engine with the flags of its newest release, as `tests/parsers/check.py` lists them.
fn real_flags() -> [(Engine, Version, Vec<&'static str>); 2] {
    [
        (Engine::Vllm, include_str!("../../../../tests/parsers/vllm_flags.txt")),
        (Engine::Sglang, include_str!("../../../../tests/parsers/sglang_flags.txt")),
    ]
    .map(|(engine, flags)| (engine, *engine.get().versions().end(), flags.lines().collect()))
}

#[test]
fn the_real_parsers_have_every_flag_that_is_written_or_carried_over() {
    for (engine, newest, real) in real_flags() {
        let line = engine.get().command_line();
        let is_written =
            |option| !["enable_expert_parallel"].contains(&option) || engine == Engine::Vllm;
        let written =
            line.flags.iter().filter(|it| it.versions.contains(&newest) && is_written(it.option));
        let carried = line
            .others
            .iter()
            .map(|it| it.1)
            .filter(|it| it.is_carried() && !it.name.starts_with("--rope"));
        let names = written.map(|it| it.name()).chain(carried.map(|it| it.name));
        let flags = names.filter(|it| it.starts_with('-')).filter_map(|it| it.split('.').next());
        assert_eq!(Vec::from_iter(flags.filter(|it| !real.contains(it))), [""; 0], "{engine}");
    }
}

#[test]
fn two_thirds_of_the_flags_of_the_real_parsers_are_known() {
    for (engine, _, real) in real_flags() {
        let line = engine.get().command_line();
        let is_unknown = |it: &&&str| {
            matches!(Meaning::of(line, it).0, Meaning::Unknown) && !meaning::has_keys(line, it)
        };
        let unknown = Vec::from_iter(real.iter().filter(is_unknown));
        assert!(
            3 * unknown.len() < real.len(),
            "{engine}: {} of {}: {unknown:?}",
            unknown.len(),
            real.len()
        );
    }
}

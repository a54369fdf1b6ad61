//! Reading aisimulate's Parquet files.
#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::path::Path;

use parquet::data_type::{ByteArrayType, DoubleType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use servesim_base::Collective;
use servesim_measure::{Kernel, KernelTimes};

/// A file of one all-reduce of 1,024 elements on two GPUs.
fn write(folder: &Path, millis: f64) {
    let texts = [
        ("framework", "vLLM"),
        ("op_name", "all_reduce"),
        ("kernel_source", "vLLM_custom_graph"),
        ("allreduce_dtype", "bfloat16"),
    ];
    let numbers = [("num_gpus", 2.0), ("message_size", 1024.0), ("latency", millis)];
    let fields = texts.map(|it| format!("required binary {};", it.0)).concat()
        + &numbers.map(|it| format!("required double {};", it.0)).concat();
    let schema = parse_message_type(&format!("message times {{ {fields} }}")).unwrap();
    fs::create_dir_all(folder).unwrap();
    let file = File::create(folder.join("custom_allreduce_perf.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for (_, text) in texts {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&[text.into()], None, None).unwrap();
        column.close().unwrap();
    }
    for (_, number) in numbers {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<DoubleType>().write_batch(&[number], None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    writer.close().unwrap();
}

#[test]
fn milliseconds_and_elements_are_stored_as_microseconds_and_bytes() {
    let gpu = tempfile::tempdir().unwrap();
    write(&gpu.path().join("comm/vllm/0.24.0"), 0.008);
    let stored = KernelTimes::read(gpu.path()).unwrap().to_bytes();
    let times = KernelTimes::from_bytes(stored.leak()).unwrap();
    let sheet = times.sheet("vllm", Kernel::Collective(Collective::AllReduce)).unwrap();
    assert_eq!((sheet.extents()[0][0], sheet.row(0).next()), (2048, Some(Some(8.0))));
}

#[test]
fn a_negative_time_and_a_mix_of_gpus_are_refused() {
    let root = tempfile::tempdir().unwrap();
    write(&root.path().join("one/comm/vllm/0.24.0"), -1.0);
    write(&root.path().join("two/comm/vllm/0.24.0"), 1.0);
    let refusal = |path: &Path| KernelTimes::read(path).unwrap_err().to_string();
    assert!(refusal(&root.path().join("one")).contains("row 1"));
    assert!(refusal(root.path()).contains("several GPUs"));
}

#[test]
fn damage_to_any_byte_is_harmless_or_refused() {
    let gpu = tempfile::tempdir().unwrap();
    write(&gpu.path().join("comm/vllm/0.24.0"), 0.008);
    let path = gpu.path().join("comm/vllm/0.24.0/custom_allreduce_perf.parquet");
    let (whole, mut refused) = (fs::read(&path).unwrap(), 0);
    for (at, bit) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 2)]) {
        let mut damaged = whole.clone();
        damaged[at] ^= bit;
        fs::write(&path, damaged).unwrap();
        refused += usize::from(KernelTimes::read(gpu.path()).is_err());
    }
    assert!(refused > whole.len() / 2, "{refused} of {}", 2 * whole.len());
}

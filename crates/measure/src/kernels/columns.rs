//! Whole columns of a flat Parquet file.

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use servesim_base::{Error, Result};
use servesim_files::read_error;

/// Rows decoded at a time, so that a false count in the file reserves no memory.
const BATCH: usize = 1 << 14;
/// No size of a kernel is larger, and a collective's bytes must fit 32 bits.
const MAX_COUNT: f64 = (1 << 30) as f64;

/// An open file. Every column that it gives has one value for each row.
pub struct Columns<'a> {
    path: &'a Path,
    reader: SerializedFileReader<File>,
}

impl<'a> Columns<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| read_error(path, &error))?;
        let reader = guarded(path, || SerializedFileReader::new(file))?;
        Ok(Self { path, reader })
    }

    pub fn path(&self) -> &Path {
        self.path
    }

    pub fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        self.read(name, "numbers", |column| match column {
            ColumnReader::Int32ColumnReader(it) => Some(values(it, |&value| value.into())),
            ColumnReader::Int64ColumnReader(it) => Some(values(it, |&value| value as f64)),
            ColumnReader::FloatColumnReader(it) => Some(values(it, |&value| value.into())),
            ColumnReader::DoubleColumnReader(it) => Some(values(it, |&value| value)),
            _ => None,
        })
    }

    /// Whole numbers, from `least` up.
    pub fn counts(&self, name: &str, least: u32) -> Result<Vec<u32>> {
        let count = |(row, value): (usize, f64)| {
            if value.fract() == 0.0 && (least.into()..=MAX_COUNT).contains(&value) {
                return Ok(value as u32);
            }
            Err(self.bad_row(row, format!("`{name}` is {value}, which is not a size")))
        };
        self.numbers(name)?.into_iter().enumerate().map(count).collect()
    }

    /// What `meaning` makes of each text.
    pub fn labels<T>(&self, name: &str, meaning: impl Fn(&str) -> T) -> Result<Vec<T>> {
        self.read(name, "text", |column| match column {
            ColumnReader::ByteArrayColumnReader(it) => {
                Some(values(it, |text| meaning(text.as_utf8().unwrap_or_default())))
            }
            _ => None,
        })
    }

    pub fn bad_row(&self, index: usize, cause: String) -> Error {
        let place = format!("{}, row {}", self.path.display(), index + 1);
        Error::new(cause).at(place).fix("remove the row")
    }

    fn index(&self, name: &str) -> Option<usize> {
        let columns = self.reader.metadata().file_metadata().schema_descr().columns();
        columns.iter().position(|column| column.name() == name && column.max_rep_level() == 0)
    }

    fn read<T>(
        &self,
        name: &str,
        kind: &str,
        decode: impl Fn(ColumnReader) -> Option<parquet::errors::Result<Vec<T>>>,
    ) -> Result<Vec<T>> {
        let refuse = |cause: String, fix| Error::new(cause).at(self.path.display()).fix(fix);
        let layout = "give timings in the layout of aisimulate's, under their file names";
        let index =
            self.index(name).ok_or_else(|| refuse(format!("it has no column `{name}`"), layout))?;
        let mut all = Vec::new();
        for group in 0..self.reader.num_row_groups() {
            let decoded = guarded(self.path, || {
                decode(self.reader.get_row_group(group)?.get_column_reader(index)?).transpose()
            })?;
            let mistyped = || refuse(format!("`{name}` does not hold {kind}"), layout);
            all.extend(decoded.ok_or_else(mistyped)?);
        }
        if all.len() as i64 != self.reader.metadata().file_metadata().num_rows() {
            return Err(refuse(format!("`{name}` has empty cells"), "remove their rows"));
        }
        Ok(all)
    }
}

/// The cells that are not empty.
fn values<D: DataType, T>(
    mut reader: ColumnReaderImpl<D>,
    convert: impl Fn(&D::T) -> T,
) -> parquet::errors::Result<Vec<T>> {
    let (mut all, mut batch, mut presence) = (Vec::new(), Vec::new(), Vec::new());
    while reader.read_records(BATCH, Some(&mut presence), None, &mut batch)?.0 > 0 {
        all.extend(batch.iter().map(&convert));
        batch.clear();
        presence.clear();
    }
    Ok(all)
}

/// The library panics on some damage, such as a negative offset.
fn guarded<T>(path: &Path, read: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    let read = catch_unwind(AssertUnwindSafe(read)).map_err(|_| damaged(path, "it is damaged"))?;
    read.map_err(|error| damaged(path, error))
}

fn damaged(path: &Path, error: impl Display) -> Error {
    Error::new(format!("it cannot be read as Parquet: {error}"))
        .at(path.display())
        .fix("copy it again, or write it with Snappy, Zstandard or no compression")
}

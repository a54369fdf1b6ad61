//! Results go to standard output, as text or JSON; everything else goes to standard error.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde_json::Value;
use servesim_base::{Error, Result, Warning};
use servesim_files::FORMAT_VERSION;
use servesim_report::{Report, printable};

use super::host::Host;

#[derive(Clone, Copy)]
pub struct Printer<'a> {
    pub json: bool,
    /// The command's arguments, which a report repeats.
    pub words: &'a [OsString],
    pub host: &'a dyn Host,
    /// If there is one, it gets everything instead.
    pub transcript: Option<&'a Mutex<Transcript>>,
}

/// All that a command said. One that checks something can both answer and fail.
#[derive(Default, Serialize)]
pub struct Transcript {
    pub(super) answer: Option<Answer>,
    /// What it said on the side, a line each.
    pub(super) notes: Vec<String>,
    pub(super) error: Option<String>,
    pub(super) is_bad_usage: bool,
}

#[derive(Serialize)]
pub(super) struct Answer {
    document: Value,
    text: String,
    warnings: Vec<Warning>,
}

/// A result that has no `format_version` of its own, with one.
#[derive(Serialize)]
pub struct Versioned<T> {
    format_version: u32,
    #[serde(flatten)]
    result: T,
}

impl<T> Versioned<T> {
    pub fn new(result: T) -> Self {
        Self { format_version: FORMAT_VERSION, result }
    }
}

impl<'a> Printer<'a> {
    /// Prints a result, then its warnings. A closed pipe ends quietly.
    pub fn print(self, result: &(impl Report + Serialize), warnings: &[Warning]) -> Result<()> {
        self.print_as(result, &|| result.page().terminal(), warnings)
    }

    /// Like [`print`](Self::print), for a result that has no `format_version` of its own.
    pub fn print_versioned(
        self,
        result: &(impl Report + Serialize),
        warnings: &[Warning],
    ) -> Result<()> {
        self.print_as(&Versioned::new(result), &|| result.page().terminal(), warnings)
    }

    /// Likewise, with `document` for JSON and `text` for people.
    pub fn print_as(
        self,
        document: &impl Serialize,
        text: &dyn Fn() -> String,
        warnings: &[Warning],
    ) -> Result<()> {
        self.emit(&|| serde_json::to_string_pretty(document).map_err(Error::new), text, warnings)
    }

    /// Not generic, so that it is compiled once.
    fn emit(
        self,
        json: &dyn Fn() -> Result<String>,
        text: &dyn Fn() -> String,
        warnings: &[Warning],
    ) -> Result<()> {
        if let Some(mut transcript) = self.transcript() {
            let document = serde_json::from_str(&json()?).map_err(Error::new)?;
            transcript.answer =
                Some(Answer { document, text: text(), warnings: warnings.to_vec() });
            return Ok(());
        }
        let text = if self.json { json()? + "\n" } else { text() };
        let mut stdout = io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(Error::new(error).at("standard output"));
            }
            _ => warnings.iter().for_each(|warning| self.note("warning", warning)),
        }
        Ok(())
    }

    /// Says something on the side.
    pub fn note(self, label: &str, message: impl Display) {
        let line = format!("{label}: {}", printable(&message.to_string()));
        match self.transcript() {
            Some(mut transcript) => transcript.notes.push(line),
            // If standard error is gone too, there is nobody left to tell.
            None => _ = writeln!(io::stderr(), "{line}"),
        }
    }

    fn transcript(self) -> Option<MutexGuard<'a, Transcript>> {
        self.transcript.map(|it| it.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

//! Whatever the user has, in any mix, sorted into measured runs and measurements of parts.

mod kind;
mod logs;
mod manifest;
mod python;
mod results;
pub(crate) mod server;
mod startup;

use std::path::{Path, PathBuf};

use servesim_base::{Error, Result, Warning, WarningKind};
use servesim_files::{Dialect, visible_entries};
use servesim_sim::{LoggedKv, Options};
use servesim_workload::Window;

pub(crate) use self::kind::Kind;
use self::results::requests::MOST_REQUESTS;
pub(crate) use self::results::serving::UNREAD_KEYS;
use self::results::{
    Run, aiperf, guidellm, inference_perf, metric_table, one_batch, printed, requests, serving,
};
use self::startup::StartUp;
use crate::benchmarks::read_table;
use crate::{Benchmark, Measured};

/// Folders and manifests may nest this deep, so that a loop of them ends.
const DEEPEST: u32 = 8;

/// What some files hold.
#[derive(Debug, Default)]
pub struct Inputs {
    /// The measured runs, in the order of the files.
    pub runs: Vec<Benchmark>,
    /// What was left out or guessed.
    pub warnings: Vec<Warning>,
    /// Every file or folder that was recognised.
    pub(crate) found: Vec<Found>,
    /// The sizes of KV caches that files state.
    pub(crate) kv_sizes: Vec<KvSize>,
    /// The start-up logs that supplied a run's settings.
    logs_used: Vec<PathBuf>,
}

/// The size of a server's KV cache.
#[derive(Debug, Clone)]
pub(crate) struct KvSize {
    pub found: Found,
    pub logged: LoggedKv,
    /// The server, if the file describes it.
    pub options: Option<Result<Options>>,
}

/// A start-up log, and what it says.
type Log = (Found, StartUp);

/// An input whose kind is known.
#[derive(Debug, Clone)]
pub(crate) struct Found {
    pub path: PathBuf,
    pub kind: Kind,
    /// What a manifest says that it ran under.
    pub entry: Options,
}

impl Inputs {
    /// Reads files, folders and manifests. `flags` supply what a file does not say.
    pub fn read(paths: &[PathBuf], flags: &Options) -> Result<Self> {
        let mut inputs = Self::default();
        for path in paths {
            inputs.find(path, flags, &Options::default(), 0, true)?;
        }
        let logs = inputs.read_logs()?;
        for found in inputs.found.clone() {
            inputs.read_runs(&found, flags, &logs)?;
        }
        for scrapes in inputs.grouped(Kind::Scrape) {
            inputs.read_scrapes(&scrapes, flags, &logs)?;
        }
        inputs.add_logged_sizes(logs, flags);
        let first = inputs.runs.iter().find_map(|run| run.options.as_ref().ok());
        if flags.deployment.serve_args.is_some() {
            // A fault in them shows in each run.
            _ = first.unwrap_or(flags).deployment.with_serve_args_applied(&mut inputs.warnings);
        }
        Ok(inputs)
    }

    /// Like [`Inputs::read`], for a command that takes runs alone.
    pub fn read_runs_only(paths: &[PathBuf], flags: &Options) -> Result<Self> {
        use Kind::{Collectives, Curves, Kernels, Operators, StartUpLog, Trace};
        let mut inputs = Self::read(paths, flags)?;
        let fix = "give it to `servesim calibrate`, and the result to --profile";
        for Found { path, kind, .. } in inputs.found.clone() {
            if matches!(kind, Trace | Curves | Operators | Kernels | Collectives | StartUpLog)
                && !inputs.logs_used.contains(&path)
            {
                let cause = format!("this {} is not a benchmark's result", kind.name());
                if inputs.runs.is_empty() {
                    return Err(Error::new(cause).at(path.display()).fix(fix));
                }
                inputs.warn(WarningKind::SkippedInput, &path, format!("{cause}; {fix}"));
            }
        }
        Ok(inputs)
    }

    /// The files and folders that were recognised.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.found.iter().map(|found| found.path.as_path())
    }

    /// The inputs of one kind, those with the same options together.
    pub(crate) fn grouped(&self, kind: Kind) -> Vec<Vec<Found>> {
        let mut groups = Vec::<Vec<Found>>::new();
        for found in self.found.iter().filter(|it| it.kind == kind).cloned() {
            match groups.iter_mut().find(|group| group[0].entry == found.entry) {
                Some(group) => group.push(found),
                None => groups.push(vec![found]),
            }
        }
        groups
    }

    /// An unknown file is an error if the user `named` it, and passed over in a folder. Says
    /// whether anything was recognised.
    fn find(
        &mut self,
        path: &Path,
        flags: &Options,
        entry: &Options,
        depth: u32,
        named: bool,
    ) -> Result<bool> {
        if depth > DEEPEST {
            let error = Error::new(format!("folders or manifests nest over {DEEPEST} deep"));
            return Err(error.at(path.display()).fix("name the files themselves"));
        }
        let (mut holds_any, dialect) = (false, dialect(flags, entry));
        let kinds = if path.is_dir() {
            let entries = visible_entries(path)?;
            let whole = Kind::of_folder(path, &entries, &dialect);
            for inside in entries.iter().filter(|_| whole.is_none()) {
                holds_any |= self.find(inside, flags, entry, depth + 1, false)?;
            }
            Vec::from_iter(whole)
        } else {
            Kind::of_file(path, &dialect)
                .or_else(|error| if named { Err(error) } else { Ok(Vec::new()) })?
        };
        if kinds.is_empty() && !holds_any {
            return self.pass_over(path, named).map(|()| false);
        }
        for kind in kinds {
            // A manifest's word on a file beats that of the folder that holds both.
            let is_same = |it: &Found| it.path == path && it.kind == kind;
            let adds_nothing = kind == Kind::Manifest || *entry == Options::default();
            if adds_nothing && self.found.iter().any(is_same) {
                continue;
            }
            self.found.retain(|it| !is_same(it));
            self.found.push(Found { path: path.to_owned(), kind, entry: entry.clone() });
            if kind == Kind::Manifest {
                for (file, options) in manifest::read(path)? {
                    self.find(&file, flags, &entry.overridden_by(&options), depth + 1, true)?;
                }
            }
        }
        Ok(true)
    }

    fn pass_over(&mut self, path: &Path, named: bool) -> Result<()> {
        let cause = "it holds no measurement in a known form";
        if named {
            return Err(Error::new(cause).at(path.display()).fix(
                "give a table with model, gpu, input_max, output_max and mean_tpot_ms \
                 (--column NAME=HEADER maps yours), a benchmark's result, or another input that \
                 docs/calibrating.md lists",
            ));
        }
        self.warn(WarningKind::SkippedInput, path, format!("left out: {cause}"));
        Ok(())
    }

    fn read_runs(&mut self, found: &Found, flags: &Options, logs: &[Log]) -> Result<()> {
        let Found { path, kind, entry } = found;
        let runs = match kind {
            Kind::Table => {
                let (rows, doubt) = read_table(path, &dialect(flags, entry))?;
                rows.into_iter().for_each(|row| self.add_row(found, row.under(flags, entry)));
                doubt.iter().for_each(|doubt| self.warn(WarningKind::SkippedInput, path, doubt));
                return Ok(());
            }
            Kind::InferencePerf if inference_perf::sums_up(path, self.paths()) => {
                self.warn(WarningKind::SkippedInput, path, "left out: its stages are read instead");
                return Ok(());
            }
            Kind::InferencePerf => inference_perf::read(path)?,
            Kind::OneBatch => one_batch::read(path)?,
            Kind::SavedServing => serving::read_saved(path)?,
            Kind::PrintedServing => printed::read(path)?,
            Kind::GuideLlm => guidellm::read(path)?,
            Kind::AiperfJson => aiperf::read_json(path)?,
            Kind::AiperfTable => metric_table::read(path, &dialect(flags, entry))?,
            Kind::RequestTable => requests::read_table(path, &dialect(flags, entry))?,
            Kind::RequestJson => requests::read_json(path)?,
            _ => return Ok(()),
        };
        if runs.is_empty() {
            let error = Error::new("it holds no run").at(path.display());
            return Err(error.fix("let the benchmark finish"));
        }
        let is_export = matches!(kind, Kind::AiperfTable | Kind::RequestJson);
        let ended = if is_export { aiperf::check_ended(path, self.paths()) } else { Ok(()) };
        let is_alone = runs.len() == 1;
        for (number, run) in (1..).zip(runs) {
            let run = ended
                .clone()
                .and(run)
                .map_err(|it| if is_alone { it } else { it.at(format!("run {number}")) });
            self.add(found, run, flags, logs);
        }
        Ok(())
    }

    fn add_row(&mut self, found: &Found, row: Benchmark) {
        if let (tokens @ Some(_), Ok(options)) = (row.kv_cache_tokens, &row.options) {
            let logged = LoggedKv { tokens, ..LoggedKv::default() };
            let options = Some(Ok(options.deployment.clone().into()));
            if !self.kv_sizes.iter().any(|it| it.logged == logged && it.options == options) {
                self.kv_sizes.push(KvSize { found: found.clone(), logged, options });
            }
        }
        self.runs.push(row);
    }

    fn add(&mut self, found: &Found, run: Result<Run>, flags: &Options, logs: &[Log]) {
        let Found { path, entry, .. } = found;
        let benchmark = match run {
            Ok(mut run) => {
                self.lend_server(&mut run, found, logs);
                let benchmark = run.benchmark(flags, entry);
                run.doubts.iter().for_each(|doubt| self.warn(WarningKind::Ambiguous, path, doubt));
                benchmark
            }
            Err(error) => Benchmark::new(Err(error), Measured::default()),
        };
        let options = benchmark.options.map_err(|error| error.at(path.display()));
        let source = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.runs.push(Benchmark { source, options, ..benchmark });
    }

    /// The traffic between the first scrape and the last is one run.
    fn read_scrapes(&mut self, scrapes: &[Found], flags: &Options, logs: &[Log]) -> Result<()> {
        let window = Window::read(&Vec::from_iter(scrapes.iter().map(|it| it.path.clone())))?;
        self.warnings.extend(window.warnings.iter().cloned());
        let requests = Some(window.requests(MOST_REQUESTS as u64));
        // Under arrivals that do not wait for answers, throughput says nothing about the server.
        let (ttft_ms, tpot_ms) = (window.mean_ttft_ms, window.mean_tpot_ms);
        let measured = Measured { ttft_ms, tpot_ms, ..Measured::default() };
        let mut run = Run { requests, measured, ..Run::default() };
        run.guessed.deployment.model = window.model;
        // A dense model's DP ranks can be given as replicas.
        let has_replicas = flags.overridden_by(&scrapes[0].entry).deployment.replicas.is_some();
        run.guessed.deployment.dp = Some(window.engines).filter(|&it| it > 1 && !has_replicas);
        self.add(&scrapes[0], Ok(run), flags, logs);
        if window.kv_blocks.or(window.kv_tokens).is_some() {
            let logged =
                LoggedKv { blocks: window.kv_blocks, tokens: window.kv_tokens, bytes: None };
            let options = self.runs.last().map(|run| run.options.clone()).filter(Result::is_ok);
            self.kv_sizes.push(KvSize { found: scrapes[0].clone(), logged, options });
        }
        Ok(())
    }

    pub(crate) fn warn(&mut self, kind: WarningKind, path: &Path, message: impl std::fmt::Display) {
        let warning = Warning::new(kind, format!("{}: {message}", path.display()));
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// How to read the tables of a manifest's `entry`.
fn dialect(flags: &Options, entry: &Options) -> Dialect {
    flags.overridden_by(entry).deployment.tables.dialect()
}

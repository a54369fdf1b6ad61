//! The engines' own command lines, read into options and written from them.
//!
//! A line goes through `containers`, `script`, `shell`, `settings` and `read`, and comes back
//! through `write`. What each engine calls things is in its own folder.

mod allowed;
mod containers;
mod meaning;
mod read;
mod script;
mod settings;
mod shell;
#[cfg(test)]
mod tests;
mod variables;
mod word;
mod write;

use std::path::PathBuf;

use servesim_base::{Error, Result, Warning, WarningKind};

pub(crate) use self::allowed::{UNREADABLE, allowed};
use self::settings::{Settings, no_value};
use self::shell::Invocation;
pub(crate) use self::write::write;
use crate::serving_engine::flag::plain;
use crate::{DeploymentOptions, Options, PoolOptions, Role};

impl DeploymentOptions {
    /// Whether `line` names the program of a known engine, and is not just a note on its flags.
    pub fn is_serve_command(line: &str) -> bool {
        let mut launchers = crate::Engine::all().flat_map(|it| it.get().command_line().launchers);
        let has_program = launchers.any(|words| line.contains(&words.join(" ")));
        Invocation::find(line).map_or(has_program, |it| it.engine.is_some())
    }

    /// These options, with those left open taken from `serve_args`. Of that, only the harmless
    /// settings remain, for printed commands.
    pub fn with_serve_args_applied(&self, warnings: &mut Vec<Warning>) -> Result<Self> {
        self.applied_in(Role::Aggregated, warnings)
    }

    /// The same for a server of any pool.
    pub(crate) fn applied_in(&self, role: Role, warnings: &mut Vec<Warning>) -> Result<Self> {
        let Some(line) = &self.serve_args else { return Ok(self.clone()) };
        let has_pools = role != Role::Aggregated || self.pools != PoolOptions::default();
        let at_flag = |error: Error| error.at("--serve-args");
        let mut reading = read::read(line, self, has_pools).map_err(at_flag)?;
        if self.quantization.is_none() {
            reading.defer_to_checkpoint(self.model.as_deref()).map_err(at_flag)?;
        }
        warnings.extend(reading.warnings);
        let mut options = reading.options;
        // In SGLang, a list of adapters is enough to turn them on.
        if options.serve_args.as_ref().is_some_and(|it| it.contains("--lora-paths")) {
            options.lora.enable_lora.get_or_insert(true);
        }
        // Two ways to say one thing, and the user's own wins.
        if self.ep.is_some() || self.enable_expert_parallel.is_some() {
            (options.ep, options.enable_expert_parallel) = (None, None);
        }
        let layouts = [(self.tp, options.tp), (self.pp, options.pp), (self.dp, options.dp)];
        if layouts.iter().any(|(own, read)| own.is_some_and(|own| own != read.unwrap_or(1))) {
            options.nnodes = None;
        }
        self.engine.or(options.engine).unwrap_or_default().get().give_way(&mut options, self);
        if self.engine.is_some_and(|engine| Some(engine) != options.engine) {
            options.leave_engine(warnings);
        }
        let own = Options::from(Self { serve_args: None, ..self.clone() });
        Ok(Options::from(options).overridden_by(&own).deployment)
    }

    /// Makes what was read from one engine's command fit any other.
    #[doc(hidden)]
    pub fn leave_engine(&mut self, warnings: &mut Vec<Warning>) {
        let mut own = std::mem::take(&mut self.sglang);
        let ranks = self.dp.unwrap_or(1).max(1);
        let each = own.max_running_requests.take().map(|all| (all / ranks).max(1));
        self.scheduler.max_num_seqs = self.scheduler.max_num_seqs.or(each);
        if self.engine_version.take().is_some() || own != Default::default() {
            let message = "another engine runs than that of --serve-args, so its version and the \
                           settings that only it has are left out";
            warnings.push(Warning::new(WarningKind::SkippedInput, message));
        }
    }

    /// The options that `serve_args` alone sets. A fault in it shows when it is applied.
    pub(crate) fn set_by_serve_args(&self) -> Self {
        let reading = self.serve_args.as_ref().and_then(|line| read::read(line, self, true).ok());
        reading.map(|it| it.options).unwrap_or_default()
    }

    /// Whether the harmless settings in `serve_args` lengthen the model's context.
    pub(crate) fn scales_rope(&self) -> bool {
        self.serve_args.as_ref().is_some_and(|it| it.contains("rope"))
    }

    /// The config files that `serve_args` names.
    pub(crate) fn config_files(&self) -> Vec<PathBuf> {
        self.settings().iter().flat_map(Settings::config_files).map(PathBuf::from).collect()
    }

    /// What `serve_args` gives the first of `names` that it has. It may be a secret.
    #[doc(hidden)]
    pub fn serve_args_values(&self, names: &[&str]) -> Result<Vec<String>> {
        let Some(settings) = self.settings() else { return Ok(Vec::new()) };
        let Settings { typed, filed, .. } = settings.with_files_read()?;
        let named =
            |name: &&str| filed.iter().chain(&typed).rfind(|it| plain(&it.name) == plain(name));
        match names.iter().find_map(named) {
            Some(it) if it.is_open() => Err(no_value().at(&it.name).at("--serve-args")),
            found => Ok(found.iter().flat_map(|it| &it.values).map(|it| it.text.clone()).collect()),
        }
    }

    /// A fault in them shows when they are applied.
    fn settings(&self) -> Option<Settings> {
        let invocation = Invocation::find(self.serve_args.as_ref()?).ok()?;
        let engine = invocation.engine.or(self.engine).unwrap_or_default();
        Settings::of(engine.get().command_line(), &invocation).ok()
    }
}

//! The serving engines. Each has a folder with its defaults by version, its memory plan and its
//! flags, behind [`ServingEngine`]. This is the one place that picks among them.

pub(crate) mod command;
pub(crate) mod flag;
mod interface;
pub(crate) mod other_flag;
mod router;
mod sglang;
mod trtllm;
mod turing;
mod version;
mod vllm;

use clap::ValueEnum;
use servesim_base::{Error, Result, Warning, WarningKind};
use servesim_cost::{Backends, Transport};
use servesim_files::excerpt;
use servesim_model::{Format, KvDtype, Layout};

pub use self::command::Command;
pub(crate) use self::interface::{Defaults, Node, Release, Server, ServingEngine};
pub(crate) use self::router::Upstream;
pub use self::version::Version;
use crate::options::Dispatch;
use crate::{DeploymentOptions, Engine, SpeculativeMethod};

impl Engine {
    pub(crate) fn get(self) -> &'static dyn ServingEngine {
        match self {
            Self::Vllm => &vllm::Vllm,
            Self::Sglang => &sglang::Sglang,
            Self::Trtllm => &trtllm::Trtllm,
        }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    /// Whether, without chunked prefill, it turns away prompts over its token budget.
    #[doc(hidden)]
    pub fn turns_away_long_prompts(self) -> bool {
        self.get().long_prompt_warning(0).is_some()
    }

    /// Its newest release on a `day` such as 20251004, or else the oldest that is known.
    #[doc(hidden)]
    pub fn release_on(self, day: u32) -> Version {
        let out = self.get().history().iter().take_while(|release| release.0 <= day);
        out.last().map_or(*self.get().versions().start(), |release| release.1)
    }

    /// Whether it computes all waiting prompts first, so that requests that arrive together stay in step.
    #[doc(hidden)]
    pub fn prefills_first(self) -> bool {
        self.get().prefills_first()
    }

    /// The version that the tag of one of its container `image`s names.
    #[doc(hidden)]
    pub fn version_in(self, image: &str) -> Option<Version> {
        let (name, tag) = image.rsplit_once(':')?;
        name.contains(self.get().command_line().image).then(|| Version::parse(tag)).flatten()
    }

    /// A command that starts it with the settings in `config`, the text of its config file.
    #[doc(hidden)]
    pub fn command_with_config(self, config: &str) -> Result<String> {
        let line = self.get().command_line();
        let (program, config) = (line.launchers[0].join(" "), Command::quote(config)?);
        Ok(format!("{program} {} <(echo {config})", line.config_flag()))
    }

    /// The version to simulate for the one `asked` for: the nearest known one, or the newest.
    pub(crate) fn version(self, asked: Option<&str>, warnings: &mut Vec<Warning>) -> Version {
        let (oldest, newest) = self.get().versions().into_inner();
        let Some(asked) = asked else { return newest };
        let parsed = Version::parse(asked);
        let version = parsed.map_or(newest, |version| version.clamp(oldest, newest));
        let mut warn = |message| warnings.push(Warning::new(WarningKind::Substituted, message));
        if parsed != Some(version) {
            warn(format!("{self} {} is not known, so {version} stands in", excerpt(asked)));
        } else if let Some(other) = self.get().release(version).scheduler_stand_in {
            warn(format!(
                "{self} {version} gets its own defaults, but its scheduler was never recorded, so \
                 {other}'s stands in"
            ));
        }
        version
    }

    /// Why it would not start such a server.
    pub(crate) fn refusal(self, server: &Server) -> Option<Error> {
        let of_any = server.shard.zip(server.gpu).and_then(|(shard, gpu)| {
            let is_mtp = server.options.speculation.method() == Some(SpeculativeMethod::Mtp);
            if shard.placement.ffn_gpus.is_some() {
                let error = Error::new("no released engine can start attention-FFN disaggregation");
                Some(
                    error.fix("take this as a study, or leave out --attention-gpus and --ffn-gpus"),
                )
            } else if shard.kv_dtype == KvDtype::Nvfp4 && !gpu.computes(Format::Nvfp4) {
                Some(
                    Error::new("an NVFP4 KV cache needs Blackwell").fix("use --kv-cache-dtype fp8"),
                )
            } else if is_mtp && shard.model.mtp_layers == 0 {
                let cause = format!("{} has no MTP layers", shard.model.name);
                Some(Error::new(cause).fix("use another --speculative-method"))
            } else {
                None
            }
        });
        of_any.or_else(|| self.get().refusal(server))
    }

    /// The kernels that a server picks in `layout`.
    pub(crate) fn backends(self, server: &Server, layout: Layout) -> Backends {
        let transport = match self.get().dispatch(server) {
            _ if layout.dp == 1 || layout.ep == 1 => Transport::Gather,
            None | Some(Dispatch::AllGather) => Transport::Gather,
            Some(dispatch) => self.get().all_to_all(dispatch),
        };
        Backends { transport, ..self.get().release(server.version).backends }
    }
}

impl DeploymentOptions {
    /// Its engine, and the version of it that is simulated.
    pub(crate) fn engine_and_version(&self, warnings: &mut Vec<Warning>) -> (Engine, Version) {
        let engine = self.engine.unwrap_or_default();
        (engine, engine.version(self.engine_version.as_deref(), warnings))
    }

    /// The name under which the constants of its engine and version were fitted.
    pub fn generation(&self) -> &'static str {
        let (engine, version) = self.engine_and_version(&mut Vec::new());
        engine.get().release(version).generation
    }
}

#[cfg(test)]
mod tests {
    use servesim_cost::Constants;

    use crate::{Deployment, Engine, Options};

    #[test]
    fn the_oldest_and_newest_release_of_each_engine_have_fitted_constants() {
        for engine in Engine::all().map(Engine::get) {
            for version in <[_; 2]>::from(engine.versions().into_inner()) {
                assert!(
                    Constants::built_in(engine.release(version).generation).is_some(),
                    "{version}"
                );
            }
        }
    }

    #[test]
    fn each_kind_of_speculation_overlaps_from_the_release_that_allowed_it() {
        let overlaps = |engine: &str, version: &str, method: &str| {
            let flags = format!(
                "--engine {engine} --engine-version {version} --speculative-method {method} \
                 --num-speculative-tokens 3 --acceptance-rate 0.7 \
                 --linear-cost 1000,0 --num-gpu-blocks-override 1000"
            );
            let options = Options::from_flags(flags.split_whitespace()).unwrap();
            Deployment::new(&options.deployment, 0).unwrap().scheduler.async_scheduling
        };
        for (engine, method, versions) in [
            ("vllm", "eagle", ["0.13", "0.14"]),
            ("vllm", "draft-model", ["0.27", "0.28"]),
            ("vllm", "ngram", ["0.32", "0.33"]),
            ("sglang", "eagle", ["0.5.10", "0.5.11"]),
            ("sglang", "ngram", ["0.5.13", "0.5.14"]),
        ] {
            let found = versions.map(|version| overlaps(engine, version, method));
            assert_eq!(found, [false, true], "{engine} with {method}");
        }
        assert_eq!(["ngram", "mtp"].map(|it| overlaps("trtllm", "1.2", it)), [false, true]);
    }
}

//! What may be kept of a server's command: the settings that are modelled, and those known to be
//! harmless. A command is built anew from them, so no other text can reach a file or an output.

use std::cmp::Reverse;
use std::path::Path;

use servesim_base::Result;
use servesim_model::Model;

use super::meaning::Meaning;
use super::settings::{Setting, Settings};
use super::shell::{CHECKPOINT_IN, Invocation};
use crate::Engine;
use crate::serving_engine::Command;
use crate::serving_engine::command::{literal, variable};
use crate::serving_engine::flag::{CommandLine, Form, plain};
use crate::serving_engine::other_flag::{Arity, Effect, OtherFlag};

/// Stands for a command that cannot be read, and cannot be read either.
pub const UNREADABLE: &str = "(not readable)";
/// Stands for a value that is not kept.
const REDACTED: &str = "REDACTED";
const API_KEY: &str = "--api-key";
/// The harmless flags that mean the same to every engine that has them.
const SHARED: [&str; 7] = [
    "api-key",
    "host",
    "port",
    "served-model-name",
    "trust-remote-code",
    "revision",
    "download-dir",
];

/// `line` as it may be stored. Reading that gives the same options and warnings.
pub fn allowed(line: &str) -> String {
    rebuilt(line).unwrap_or_else(|| UNREADABLE.to_owned())
}

fn rebuilt(text: &str) -> Option<String> {
    let invocation = Invocation::find(text).ok()?;
    // Flags without a program are of the engine that models, and then knows, the most of them.
    let engines = Engine::all().filter(|&it| invocation.engine.is_none_or(|named| named == it));
    let lines = engines.map(|it| it.get().command_line());
    let read = lines.filter_map(|line| Some((line, Settings::of(line, &invocation).ok()?)));
    let misfit = |Settings { typed, .. }: &Settings| {
        let unknown = typed.iter().filter(|it| matches!(it.meaning, Meaning::Unknown));
        (Reverse(typed.iter().filter_map(Setting::option).count()), unknown.count())
    };
    let (line, Settings { typed, filed, .. }) = read.min_by_key(|it| misfit(&it.1))?;

    let (models, typed): (Vec<_>, Vec<_>) =
        typed.iter().partition(|it| it.option() == Some("model"));
    let model = models.last().map(|it| kept_values(it).concat());
    let program = match (invocation.engine, &model) {
        (None, _) => &[],
        (_, None) => line.launchers[0],
        _ => line.program,
    };
    let mut command = Command::new(program.iter().map(|&it| it.to_owned()).chain(model));
    command.config_flag = line.config_flag();
    for setting in typed.into_iter().chain(&filed).filter(|it| it.effect() != Some(Effect::Local)) {
        set(&mut command, &setting.name, kept_values(setting));
    }
    let version = invocation.engine.zip(invocation.version);
    command.needs.extend(version.map(|(engine, version)| format!("{engine} {version}")));
    command.needs.extend(invocation.format.map(|format| format!("{CHECKPOINT_IN}{format}")));
    command.to_shell().ok()
}

/// The harmless ones of `settings` as a command, if there are any.
pub fn harmless(line: &CommandLine, settings: &[Setting]) -> Result<Option<String>> {
    let mut command = Command::new(line.launchers[0].iter().copied());
    command.config_flag = line.config_flag();
    let carried = Vec::from_iter(settings.iter().filter_map(carried));
    carried.iter().for_each(|(name, values)| set(&mut command, name, values.clone()));
    (!carried.is_empty()).then(|| command.to_shell()).transpose()
}

/// Gives a command for `engine` the harmless settings of `text` for which `suits` holds. Of
/// another engine's, those are the ones that mean the same in all.
pub fn carry_over(
    text: &str,
    engine: Engine,
    command: &mut Command,
    suits: impl Fn(&str) -> bool,
) -> Result<()> {
    let invocation = Invocation::find(text)?;
    let from = invocation.engine.unwrap_or(engine);
    let Settings { typed, filed, .. } = Settings::of(from.get().command_line(), &invocation)?;
    for (name, values) in typed.iter().chain(&filed).filter_map(carried).filter(|it| suits(&it.0)) {
        // A router needs the key too, and looks for it in the flag.
        let name = if name.ends_with("_API_KEY") { API_KEY.to_owned() } else { name };
        let own = engine.get().command_line().others.find(&name);
        let Some(own) = own.filter(|_| from == engine || SHARED.contains(&&*plain(&name))) else {
            command
                .needs
                .extend((name == API_KEY).then(|| "a gateway that checks your API key".to_owned()));
            continue;
        };
        let expanded = |value: &String| match value.strip_prefix("~/") {
            Some(path) => format!("{}/{path}", variable("HOME")),
            None => value.clone(),
        };
        let mut values = Vec::from_iter(values.iter().map(expanded));
        values.truncate(if own.arity == Some(Arity::One) { 1 } else { usize::MAX });
        if values.iter().any(|it| it == REDACTED) {
            values = vec![variable(&plain(&name).replace(['-', '.'], "_").to_uppercase())];
        }
        set(command, if from == engine { &name } else { own.name }, values);
    }
    Ok(())
}

/// A harmless setting under the name that its engine's table has, with the values to keep.
fn carried(setting: &Setting) -> Option<(String, Vec<String>)> {
    let (Meaning::Other(flag), Some(Effect::Harmless | Effect::Secret)) =
        (setting.meaning, setting.effect())
    else {
        return None;
    };
    let values = if flag.arity == Some(Arity::Switch) { Vec::new() } else { kept_values(setting) };
    // Others have to know where a server listens, and a key cannot be asked of the user.
    let is_needed = ["--host", "--port"].contains(&flag.name) || flag.name.contains('.');
    let is_lost = is_needed && values.iter().any(|it| it == REDACTED);
    (!is_lost).then(|| (table_name(flag, &setting.name), values))
}

fn table_name(flag: OtherFlag, spelled: &str) -> String {
    let Some(start) = flag.name.strip_suffix('*') else { return flag.name.to_owned() };
    let known = start.trim_start_matches('-').len();
    format!("{start}{}", spelled.trim_start_matches('-').get(known..).unwrap_or_default())
}

fn kept_values(setting: &Setting) -> Vec<String> {
    let given = Vec::from_iter(setting.values.iter().map(|it| it.text.clone()));
    let all = |is: fn(&str) -> bool| !setting.is_open() && given.iter().all(|it| is(it));
    match (setting.meaning, setting.effect(), setting.translated()) {
        _ if given.is_empty() => given,
        (Meaning::Modelled(flag), _, Some(name)) if flag.form == Form::Text => {
            // A stray secret can end up in the model's place.
            let is_name = flag.option != "model" || name.contains('/') || Model::is_built_in(&name);
            let is_kept =
                is_name && is_plain(&name) || Path::new(&name).exists() && literal(&name).is_ok();
            vec![if is_kept { name } else { variable("UNSET") }]
        }
        (Meaning::Modelled(_), _, Some(_)) if all(is_plain) => given,
        (Meaning::Modelled(_), ..) if setting.is_open() => vec![variable("UNSET")],
        (Meaning::Other(flag), Some(Effect::Harmless), _)
            if all(if flag.name.ends_with('*') { is_scalar } else { is_plain }) =>
        {
            given
        }
        _ => vec![REDACTED.to_owned()],
    }
}

/// A name, a number or a path, and no address or free text.
fn is_plain(text: &str) -> bool {
    !text.contains("://")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,~".contains(c))
}

fn is_scalar(text: &str) -> bool {
    text.parse::<f64>().is_ok() || text.to_lowercase().parse::<bool>().is_ok()
}

fn set(command: &mut Command, name: &str, values: Vec<String>) {
    match &values[..] {
        _ if name.starts_with('-') && !name.contains('.') => command.set_all(name, values),
        [] => command.set(name, true),
        [one] => command.set(name, one),
        _ => command.set(name, format!("[{}]", values.join(","))),
    }
}

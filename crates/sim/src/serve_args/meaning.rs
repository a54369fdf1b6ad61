//! What a setting's name means to an engine.

use crate::serving_engine::flag::{CommandLine, Flag, Form, plain};
use crate::serving_engine::other_flag::{Arity, OtherFlag};

/// How the switches that no table lists begin. They must not swallow the model after them.
const SWITCHES: [&str; 5] = ["enable-", "disable-", "no-", "trust-", "skip-"];
/// The start of a name that turns a switch off, and what the switch has in its place.
const NEGATIONS: [(&str, &str); 3] =
    [("no-", ""), ("disable-", "enable-"), ("enable-", "disable-")];

#[derive(Debug, Clone, Copy)]
pub enum Meaning {
    Modelled(&'static Flag),
    Other(OtherFlag),
    Unknown,
}

impl Meaning {
    /// That of `name`, and whether the name is its negation.
    pub fn of(line: &'static CommandLine, name: &str) -> (Self, bool) {
        let own = plain(name);
        let negation = NEGATIONS.iter().find_map(|(start, other)| {
            let switch = format!("{other}{}", own.strip_prefix(start)?);
            Self::exactly(line, &switch).filter(|it| it.arity(&switch) == Some(Arity::Switch))
        });
        match (Self::exactly(line, &own), negation) {
            (Some(meaning), _) => (meaning, false),
            (_, Some(meaning)) => (meaning, true),
            _ => (Self::shortened(line, name).unwrap_or(Self::Unknown), false),
        }
    }

    fn exactly(line: &'static CommandLine, plain: &str) -> Option<Self> {
        let flag = line.spellings().find(|it| it.0 == plain).map(|it| it.1);
        flag.map(Self::Modelled).or_else(|| line.others.find(plain).map(Self::Other))
    }

    /// The only flag that starts with `name`. A single word, such as `--device`, is
    /// too likely to be a flag of its own that no table lists.
    fn shortened(line: &'static CommandLine, name: &str) -> Option<Self> {
        let start = plain(name);
        if !line.takes_abbreviations || !name.starts_with("--") || !start.contains('-') {
            return None;
        }
        let continues = |it: &str| it.starts_with(&start) && !it.contains(['.', '*']);
        let modelled = line.flags.iter().filter(|it| it.spellings().any(|it| continues(&it)));
        let others = line.others.iter().filter(|it| continues(it.0)).map(|it| it.1);
        only(modelled).map(Self::Modelled).or_else(|| only(others).map(Self::Other))
    }

    /// What follows the flag `name`, if that is known.
    pub fn arity(self, name: &str) -> Option<Arity> {
        let is_switch = SWITCHES.iter().any(|start| plain(name).starts_with(start));
        match self {
            Self::Modelled(flag) if flag.is_switch() => Some(Arity::Switch),
            Self::Modelled(flag) if flag.form == Form::Largest => Some(Arity::Several),
            Self::Modelled(_) => Some(Arity::One),
            Self::Other(OtherFlag { arity: Some(arity), .. }) => Some(arity),
            _ => is_switch.then_some(Arity::Switch),
        }
    }
}

/// Whether the tables have keys inside the JSON of this setting.
pub fn has_keys(line: &CommandLine, name: &str) -> bool {
    let start = plain(name) + ".";
    let modelled = line.spellings().map(|it| it.0);
    modelled.chain(line.others.iter().map(|it| it.0)).any(|it| it.starts_with(&start))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

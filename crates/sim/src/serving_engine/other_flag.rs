//! The settings of an engine that are not modelled, and what each would do to an answer.
//!
//! An engine lists them by effect, between spaces, spelled as [`Command::set`] takes them:
//!
//! - `--a!` is a switch, and `--a+` takes several values.
//! - `--a=x|y` does nothing with those values, whatever list it is in. With `==`, printed commands
//!   keep them.
//! - `*` at one end stands for any text. The first list that has a name counts.
//!
//! [`Command::set`]: super::Command::set

use std::sync::OnceLock;

use super::flag::plain;

/// NCCL reads these, under every engine.
const OF_NCCL: &[(Effect, &str)] = &[
    (Effect::Local, "NCCL_DEBUG* NCCL_SOCKET_* NCCL_IB_HCA NCCL_IB_GID_INDEX NCCL_IB_TIMEOUT"),
    (Effect::Tuning, "NCCL_*"),
];

/// What a setting would do to an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Nothing. Printed commands keep it.
    Harmless,
    /// Nothing, and its value is a credential. Printed commands keep it, with a variable.
    Secret,
    /// Nothing, and it is about one machine or one release. It is never stored.
    Local,
    /// It picks or tunes a kernel, or how the host drives it. Steps take somewhat more or less time.
    Tuning,
    /// It changes memory, scheduling or the work of a step.
    Refused,
}

/// What follows a flag.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    Switch,
    One,
    Several,
}

/// One entry of a list.
#[derive(Debug, Clone, Copy)]
pub struct OtherFlag {
    pub name: &'static str,
    effect: Effect,
    /// Unknown for a pattern.
    pub arity: Option<Arity>,
    harmless_values: &'static str,
}

impl OtherFlag {
    /// Whether printed commands keep it, with some value.
    #[cfg(test)]
    pub fn is_carried(&self) -> bool {
        matches!(self.effect, Effect::Harmless | Effect::Secret)
            || self.harmless_values.starts_with('=')
    }

    fn parse(effect: Effect, entry: &'static str) -> Self {
        let (name, harmless_values) = entry.split_once('=').unwrap_or((entry, ""));
        let arity = match name.chars().last() {
            Some('!') => Some(Arity::Switch),
            Some('+') => Some(Arity::Several),
            _ => (!name.contains('*')).then_some(Arity::One),
        };
        Self { name: name.trim_end_matches(['!', '+']), effect, arity, harmless_values }
    }

    /// Its effect with this value. A feature that is switched off has none.
    pub fn effect(&self, value: &str) -> Effect {
        let is_same = |it: &str| {
            it.eq_ignore_ascii_case(value)
                || it.parse::<f64>().is_ok_and(|it| value.parse() == Ok(it))
        };
        let (values, is_kept) =
            (self.harmless_values.trim_start_matches('='), self.harmless_values.starts_with('='));
        let is_feature = self.effect == Effect::Refused
            || self.arity == Some(Arity::Switch) && self.effect != Effect::Tuning;
        if values.split_terminator('|').any(is_same) {
            if is_kept { Effect::Harmless } else { Effect::Local }
        } else if is_feature && value.eq_ignore_ascii_case("false") {
            Effect::Local
        } else {
            self.effect
        }
    }
}

/// An engine's lists, which are parsed when they are first needed.
#[derive(Debug)]
pub struct OtherFlags {
    lists: &'static [(Effect, &'static str)],
    parsed: OnceLock<Vec<(String, OtherFlag)>>,
}

impl OtherFlags {
    pub const fn new(lists: &'static [(Effect, &'static str)]) -> Self {
        Self { lists, parsed: OnceLock::new() }
    }

    /// Each entry, after its [`plain`] name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, OtherFlag)> {
        let parse = |&(effect, all): &(Effect, &'static str)| {
            let entries = all.split_whitespace().map(move |it| OtherFlag::parse(effect, it));
            entries.map(|it| (plain(it.name), it))
        };
        let all = || self.lists.iter().chain(OF_NCCL).flat_map(parse).collect();
        self.parsed.get_or_init(all).iter().map(|(name, flag)| (name.as_str(), *flag))
    }

    pub fn find(&self, name: &str) -> Option<OtherFlag> {
        let name = plain(name);
        let matches = |own: &str| match own.as_bytes() {
            [b'*', end @ ..] => name.as_bytes().ends_with(end),
            [start @ .., b'*'] => name.as_bytes().starts_with(start),
            _ => own == name,
        };
        self.iter().find(|it| matches(it.0)).map(|it| it.1)
    }
}

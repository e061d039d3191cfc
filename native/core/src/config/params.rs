//! Checks a user's keys and values against the table.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use super::key::{INT_MAX, Key, Kind, Role, Treatment, items, kafka_name};
use super::keys::{LOOKALIKES, TABLE, keys_of};
use crate::{Error, Reason, Result};

/// How much of a user's text a message repeats.
const EXCERPT_CHARS: usize = 100;

/// One client's values, each known to be of its key's kind.
///
/// The getters panic on a key that the table does not honour for this role.
pub struct Params {
    role: Role,
    given: HashMap<&'static str, String>,
    pub warnings: Vec<String>,
}

impl Params {
    pub fn check(role: Role, pairs: &[(String, String)]) -> Result<Self> {
        let mut params = Self { role, given: HashMap::new(), warnings: Vec::new() };
        for (name, value) in pairs {
            let name = name.trim();
            match keys_of(role).find(|key| key.name.eq_ignore_ascii_case(name)) {
                Some(key) => params.take(key, value.trim())?,
                None => params.warnings.push(unknown(role, name)),
            }
        }
        Ok(params)
    }

    fn take(&mut self, key: &'static Key, value: &str) -> Result<()> {
        let Key { name, treatment, note } = key;
        let among = |harmless: &[&str]| {
            let known = |name| harmless.iter().any(|it| it.eq_ignore_ascii_case(name));
            items(value).all(|item| kafka_name(item).is_some_and(known))
        };
        match *treatment {
            Treatment::Honoured { kind, .. } => {
                let value = kind.normalise(value).ok_or_else(|| wrong(name, kind, value))?;
                if self.given.insert(name, value.clone()).is_some_and(|other| other != value) {
                    return Err(invalid(format!("{name} is given twice, with different values")));
                }
            }
            Treatment::Overruled { harmless } if !among(harmless) => {
                self.warnings.push(format!("{name} cannot be overridden. {note}"));
            }
            Treatment::Refused { harmless } if !among(harmless) => {
                // The value is left out, since some of these keys hold secrets.
                return Err(invalid(format!("{name} is not supported. {note}")));
            }
            _ => {}
        }
        Ok(())
    }

    fn declared(&self, name: &str) -> (Kind, &'static str) {
        match keys_of(self.role).find(|key| key.name == name).map(|key| &key.treatment) {
            Some(&Treatment::Honoured { kind, default }) => (kind, default),
            _ => panic!("the table does not honour {name}"),
        }
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    pub fn text(&self, name: &str) -> &str {
        let (_, default) = self.declared(name);
        self.given.get(name).map_or(default, String::as_str)
    }

    /// `None` when the value is empty.
    pub fn optional(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    pub fn integer(&self, name: &str) -> i64 {
        self.text(name).parse().expect("the key is an integer with a default")
    }

    /// Waits are cut to 24 days, which every timer and protocol field can hold.
    pub fn duration(&self, name: &str) -> Duration {
        Duration::from_millis(self.integer(name).clamp(0, INT_MAX) as u64)
    }

    /// Warns of the given keys that start with `prefix`, which have no effect `because`.
    pub fn warn_of(&mut self, prefix: &str, because: &str) {
        let names = keys_of(self.role).map(|key| key.name);
        let is_set = |name: &&str| self.given.get(name).is_some_and(|value| !value.is_empty());
        let idle: Vec<_> = names.filter(|name| name.starts_with(prefix)).filter(is_set).collect();
        if !idle.is_empty() {
            self.warnings.push(format!("{because}, so these do nothing: {}", idle.join(", ")));
        }
    }

    /// The error for a value that does not follow its key's grammar.
    pub fn malformed(&self, name: &str) -> Error {
        wrong(name, self.declared(name).0, self.text(name))
    }
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(Reason::InvalidOption, message)
}

fn wrong(name: &str, kind: Kind, value: &str) -> Error {
    invalid(format!("{name} must be {kind}, got {}", excerpt(value)))
}

fn excerpt(text: &str) -> impl Display {
    format!("{:?}", text.chars().take(EXCERPT_CHARS).collect::<String>())
}

fn unknown(role: Role, name: &str) -> String {
    // A whole `key=value` line may have been pasted as the key, and the value may be a secret.
    let name = name.split(['=', ':', ' ']).next().unwrap_or(name);
    let name: String = name.chars().take(EXCERPT_CHARS).collect();
    let other = TABLE.iter().find(|section| section.keys.iter().any(|key| key.name == name));
    if let Some(section) = other.filter(|section| !section.roles.contains(&role)) {
        return format!("{name:?} is ignored, since it is a key for: {}", section.title);
    }
    let spelt = name.to_lowercase().replace('_', ".");
    let likeness = |key: &&Key| strsim::sorensen_dice(&spelt, key.name);
    let nearest = keys_of(role).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let lookalike = LOOKALIKES.iter().find(|(theirs, _)| *theirs == spelt).map(|(_, ours)| *ours);
    let nearest = lookalike.or(nearest.map(|key| key.name)).unwrap_or_default();
    format!("unknown key {name:?} is ignored; the nearest known key is {nearest:?}")
}

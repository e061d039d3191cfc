//! What the table knows about one key.

use std::fmt;

/// The longest string that the protocol carries.
const MAX_NAME_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Consumer,
    Producer,
    Admin,
}

/// Keys that belong together, and the clients that take them.
pub struct Section {
    pub title: &'static str,
    pub roles: &'static [Role],
    pub keys: &'static [Key],
}

pub struct Key {
    pub name: &'static str,
    pub treatment: Treatment,
    /// What it does, why it does nothing, or what to use instead.
    pub note: &'static str,
}

pub enum Treatment {
    /// `default` is written as a user would write it, and is empty if there is none.
    Honoured { kind: Kind, default: &'static str },
    /// Any value is taken, and changes nothing.
    Accepted,
    /// Any value but the `harmless` ones is passed over with a warning.
    Overruled { harmless: &'static [&'static str] },
    /// Any value but the `harmless` ones is an error.
    Refused { harmless: &'static [&'static str] },
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Text that is sent to brokers.
    Name,
    /// Text with a grammar of its own, which this describes.
    Text(&'static str),
    /// Text that no message may repeat.
    Secret,

    Boolean,
    Integer(i64, i64),
    OneOf(&'static [&'static str]),
}

pub const INT_MAX: i64 = i32::MAX as i64;
pub const NATURAL: Kind = Kind::Integer(0, i64::MAX);
pub const POSITIVE: Kind = Kind::Integer(1, i64::MAX);

pub const fn honoured(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    note: &'static str,
) -> Key {
    Key { name, treatment: Treatment::Honoured { kind, default }, note }
}

pub const fn accepted(name: &'static str, note: &'static str) -> Key {
    Key { name, treatment: Treatment::Accepted, note }
}

pub const fn overruled(
    name: &'static str,
    harmless: &'static [&'static str],
    note: &'static str,
) -> Key {
    Key { name, treatment: Treatment::Overruled { harmless }, note }
}

pub const fn refused(
    name: &'static str,
    harmless: &'static [&'static str],
    note: &'static str,
) -> Key {
    Key { name, treatment: Treatment::Refused { harmless }, note }
}

impl Kind {
    /// The value in its one spelling, if it is of this kind.
    pub fn normalise(self, value: &str) -> Option<String> {
        let pick = |choices: &[&str]| {
            let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(value));
            choice.map(|choice| choice.to_string())
        };
        match self {
            Self::Name => (value.len() <= MAX_NAME_BYTES).then(|| value.to_owned()),
            Self::Text(_) | Self::Secret => Some(value.to_owned()),
            Self::Boolean => pick(&["true", "false"]),
            Self::Integer(min, max) => {
                let number = value.parse().ok().filter(|number| (min..=max).contains(number));
                number.map(|number: i64| number.to_string())
            }
            Self::OneOf(choices) => pick(choices),
        }
    }
}

/// Completes the sentence "The value must be".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Name => write!(f, "text of up to {MAX_NAME_BYTES} bytes"),
            Self::Text(grammar) => f.write_str(grammar),
            Self::Secret => f.write_str("secret text"),
            Self::Boolean => f.write_str("true or false"),
            Self::Integer(min, i64::MAX) => write!(f, "an integer from {min}"),
            Self::Integer(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::OneOf(choices) => {
                let shown = choices.iter().map(|&it| if it.is_empty() { r#""""# } else { it });
                write!(f, "one of {}", shown.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// A Java class's name without its package.
pub fn class_name(qualified: &str) -> &str {
    qualified.rsplit('.').next().unwrap_or(qualified)
}

/// The short name of one of Kafka's classes, or a plain word as it is. A class of the user's own
/// may share a name with Kafka's, but not its behaviour.
pub fn kafka_name(item: &str) -> Option<&str> {
    (!item.contains('.') || item.starts_with("org.apache.kafka.")).then(|| class_name(item))
}

/// The items of a list, which Java separates with commas.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

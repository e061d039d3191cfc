//! Reads `sasl.jaas.config`. No error repeats any of it: with a quote out of place, any word may
//! be part of a password.

use std::iter::Peekable;
use std::str::{Chars, FromStr};

use super::params::invalid;
use crate::security::Secret;
use crate::{Error, Result};

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// One login module and its options.
#[derive(Debug, Default)]
pub struct Jaas {
    pub module: String,
    pub options: Vec<(String, Secret)>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

impl Jaas {
    pub const MODULES: [&str; 3] =
        ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule"];

    /// As in Java, the last of several counts.
    pub fn option(&self, name: &str) -> Option<&str> {
        let option = self.options.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name));
        option.map(|(_, value)| value.expose())
    }
}

impl FromStr for Jaas {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        use Token::*;
        let tokens = tokens(text.trim_start_matches('\u{feff}'))?;
        let mut rest = match &tokens[..] {
            // The whole entry of a JAAS file, or the whole line of a properties file.
            [Text(_), Mark('{'), entry @ .., Mark('}')]
            | [Text(_), Mark('{'), entry @ .., Mark('}'), Mark(';')]
            | [Text(_), Mark('='), entry @ ..]
            | entry => entry,
        };
        let mut jaas = match rest {
            [Text(module), Text(flag), options @ ..] if FLAGS.contains(&&*flag.to_lowercase()) => {
                rest = options;
                Self { module: module.clone(), options: Vec::new() }
            }
            _ => return Err(malformed("it must start with a login module and the word required")),
        };
        while let [Text(name), Mark('='), Text(value), others @ ..] = rest {
            jaas.options.push((name.clone(), Secret::new(value)));
            rest = others;
        }
        match rest {
            [] | [Mark(';')] => Ok(jaas),
            [Mark(';'), ..] => Err(malformed("it must hold one login module, and end at its ;")),
            _ => {
                Err(malformed(&format!("option {} is not name=\"value\"", jaas.options.len() + 1)))
            }
        }
    }
}

fn malformed(why: &str) -> Error {
    invalid(format!("sasl.jaas.config cannot be read: {why}"))
}

fn tokens(text: &str) -> Result<Vec<Token>> {
    let mut letters = text.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(letter) = letters.next() {
        let is_value = tokens.last() == Some(&Token::Mark('='));
        match (letter, letters.peek()) {
            _ if letter.is_whitespace() => {}
            // What continues a line in a properties file.
            ('\\', next) if next.is_none_or(|next| next.is_whitespace()) => {}
            ('\\', Some('"')) => return Err(malformed("its quotes are escaped once too often")),
            ('“' | '”' | '‘' | '’', _) => return Err(malformed("it has curly quotes")),
            ('/', Some('/')) | ('#', _) if !is_value => _ = letters.find(|&letter| letter == '\n'),
            ('/', Some('*')) if !is_value => {
                letters.next();
                while letters.any(|letter| letter == '*') && letters.next_if_eq(&'/').is_none() {}
            }
            ('"' | '\'', _) => tokens.push(Token::Text(quoted(&mut letters, letter)?)),
            ('=' | ';' | '{' | '}', _) => tokens.push(Token::Mark(letter)),
            _ => {
                let ends = if is_value { ";" } else { ";={}\"'\\" };
                let within = |next: &char| !next.is_whitespace() && !ends.contains(*next);
                let rest = std::iter::from_fn(|| letters.next_if(within));
                tokens.push(Token::Text([letter].into_iter().chain(rest).collect()));
            }
        }
    }
    Ok(tokens)
}

/// The rest of a string, with the escapes of Java's `StreamTokenizer`.
fn quoted(letters: &mut Peekable<Chars>, quote: char) -> Result<String> {
    let mut text = String::new();
    while let Some(letter) = letters.next() {
        match letter {
            '\r' | '\n' => break,
            '\\' => text.extend(escaped(letters)),
            _ if letter == quote => return Ok(text),
            _ => text.push(letter),
        }
    }
    Err(malformed("a quote is not closed on its line"))
}

fn escaped(letters: &mut Peekable<Chars>) -> Option<char> {
    Some(match letters.next()? {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        first @ '0'..='7' => {
            let more = std::iter::from_fn(|| letters.next_if(|next| next.is_digit(8)));
            let digits = [first].into_iter().chain(more.take(if first <= '3' { 2 } else { 1 }));
            digits.fold(0, |code, digit| code * 8 + (digit as u8 - b'0')).into()
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

    #[test]
    fn a_login_is_read_as_people_paste_it() {
        for form in [
            r#"M required username="a b" password="p;=//w";"#,
            r#"M Required password = 'p;=//w' username = 'a b'"#,
            "\u{feff}M required \\\r\n\tusername=\"a b\" \\\r\n\tpassword=\"p;=//w\" ;\r\n",
            "KafkaClient {\n // ours\n M required /* *x* */ username='a b'\n password='p;=//w';\n};",
            "# billing\nM required username='a b' password='p;=//w';",
            r#"sasl.jaas.config=M required username="a\40b" password="p\;=//w";"#,
        ] {
            let jaas: Jaas = form.replace("M ", &format!("{MODULE} ")).parse().expect(form);
            assert_eq!(jaas.module, MODULE);
            assert_eq!(jaas.option("username"), Some("a b"), "{form}");
            assert_eq!(jaas.option("password"), Some("p;=//w"), "{form}");
        }
        let jaas: Jaas = r#"M required username=me password=//a+b== x="\"\\\t";"#.parse().unwrap();
        assert_eq!((jaas.option("password"), jaas.option("x")), (Some("//a+b=="), Some("\"\\\t")));
    }

    #[test]
    fn an_error_names_the_fault_and_repeats_nothing() {
        for (form, fault) in [
            ("hunter2", "must start with a login module"),
            (r#"M required password="hunter2;"#, "not closed"),
            (r#"M required password="x"hunter2"y";"#, "option 2 is not"),
            ("M required password=“hunter2”;", "curly quotes"),
            (r#"M required password=\"hunter2\";"#, "escaped once too often"),
            ("M required; hunter2 required;", "one login module"),
        ] {
            let message = form.parse::<Jaas>().unwrap_err().message;
            assert!(message.contains(fault) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn any_password_survives_quoting_and_no_text_panics() {
        let alphabet: Vec<_> = "ab7\\\"' ;={}/*é\t".chars().collect();
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let text: String = (0..rng.usize(..12)).filter_map(|_| rng.choice(&alphabet)).collect();
            let _ = format!("M required {text}").parse::<Jaas>();
            let quoted = text.replace('\\', r"\\").replace('"', r#"\""#);
            let jaas: Jaas = format!("M required password=\"{quoted}\";").parse().unwrap();
            assert_eq!(jaas.option("password"), Some(text.as_str()), "seed {seed}");
        }
    }
}

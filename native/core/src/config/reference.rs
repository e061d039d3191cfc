//! Prints the table of keys into docs/configuration.md, and checks that the page is current.

use std::{env, fs};

use super::key::{Key, Section, Treatment};
use super::keys::TABLE;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
const MARK: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p kafka_core reference -->";

fn section(Section { title, keys, .. }: &Section) -> String {
    let (honoured, others): (Vec<_>, Vec<_>) =
        keys.iter().partition(|key| matches!(key.treatment, Treatment::Honoured { .. }));
    let table = |head: &str, keys: Vec<&Key>| {
        let rule = "|---".repeat(head.matches('|').count() - 1);
        let rows: String = keys.into_iter().map(row).collect();
        if rows.is_empty() { rows } else { format!("\n{head}\n{rule}|\n{rows}") }
    };
    let honoured = table("| Key | Value | Default | Meaning |", honoured);
    format!("\n## {title}\n{honoured}{}", table("| Key | Treatment | Note |", others))
}

fn row(Key { name, treatment, note }: &Key) -> String {
    let unless = |harmless: &[&str]| match harmless {
        [] => String::new(),
        _ => format!(" unless `{}`", harmless.join("` or `")),
    };
    let middle = match treatment {
        Treatment::Honoured { kind, default: "" } => format!("{kind} |"),
        Treatment::Honoured { kind, default } => format!("{kind} | `{default}`"),
        Treatment::Accepted => "accepted".to_owned(),
        Treatment::Overruled { harmless } => format!("warning{}", unless(harmless)),
        Treatment::Refused { harmless } => format!("refused{}", unless(harmless)),
    };
    format!("| `{name}` | {middle} | {note} |\n")
}

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARK).unwrap();
    let current =
        format!("{introduction}{MARK}\n{}", TABLE.iter().map(section).collect::<String>());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/configuration.md is out of date. {MARK}");
    }
}

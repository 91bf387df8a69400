//! `docs/settings.md`.

use crate::table::Kind;
use crate::{SETTINGS, Setting};

/// The docs page: `page.md` with the table and the meaning of each word filled in.
pub fn settings_page() -> String {
    let rows: Vec<_> = SETTINGS.iter().map(row).collect();
    let sections: Vec<_> = SETTINGS.iter().filter_map(section).collect();
    include_str!("page.md")
        .replace("{rows}", &rows.join("\n"))
        .replace("{sections}", &sections.join("\n\n"))
}

fn row(setting: &Setting) -> String {
    let default = match setting.kind {
        Kind::Folder(_) => "the user's state folder".into(),
        Kind::Folders(_) | Kind::Breakpoint => "none".into(),
        _ => format!("`{}`", setting.default_text()),
    };
    let Setting { key, summary, .. } = setting;
    format!(
        "| `{key}` | {} | {default} | {summary}. |",
        setting.accepts()
    )
}

fn section(setting: &Setting) -> Option<String> {
    let Kind::Word { choices, .. } = setting.kind else {
        return None;
    };
    let lines: Vec<_> = choices
        .iter()
        .map(|choice| format!("- `{}`: {}", choice.word, choice.meaning))
        .collect();
    Some(format!("### `{}`\n\n{}", setting.key, lines.join("\n")))
}

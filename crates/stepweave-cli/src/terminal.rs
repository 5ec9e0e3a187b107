//! Lays text out for a terminal: its width, the styles of messages, and tables.

use anstyle::Style;
use stepweave_draw::StatusColor;
use stepweave_draw::terminal::MIN_WIDTH;
pub use stepweave_draw::terminal::{FAINT, STRONG};
use stepweave_draw::text::{clipped, fitted, is_unprintable, printable};
use unicode_width::UnicodeWidthStr;

pub const GOOD: Style = StatusColor::Good.style();
pub const WARNING: Style = StatusColor::Warning.style();
pub const BAD: Style = StatusColor::Bad.style();

const DEFAULT_WIDTH: usize = 100;
const MAX_WIDTH: usize = 160;
/// A line of a list is cut here, since an error can quote a whole reply.
const MAX_LINE_COLUMNS: usize = 2000;

/// How many columns to draw in. `COLUMNS` takes precedence over the terminal's own width.
pub fn width() -> usize {
    let from_env =
        std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).filter(|&columns| columns > 0);
    let detected = || terminal_size::terminal_size().map(|(width, _)| usize::from(width.0));
    from_env.or_else(detected).unwrap_or(DEFAULT_WIDTH).clamp(MIN_WIDTH, MAX_WIDTH)
}

/// Lines cells up in columns. The first row is the headings.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let mut text = String::new();
    for (index, row) in rows.iter().enumerate() {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| fitted(&printable(cell), width)).collect();
        let style = if index == 0 { STRONG } else { Style::new() };
        text += &format!("{style}{}{style:#}\n", cells.join("  ").trim_end());
    }
    text
}

/// Indents each text on one line of its own, whatever line breaks it has.
pub fn indented(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines
        .into_iter()
        .map(|line| format!("  {}\n", clipped(&printable(line.as_ref()), MAX_LINE_COLUMNS)))
        .collect()
}

/// Lines values up after their labels.
pub fn labelled(facts: &[(&str, String)]) -> String {
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    indented(facts.iter().map(|(label, value)| format!("{label:width$}  {value}")))
}

/// Gives the same compact JSON with more escapes than JSON needs. JSON lets through some characters that terminals obey,
/// or that some readers take for the end of a line.
pub fn escape_unprintable(json: String) -> String {
    if !json.contains(is_unprintable) {
        return json;
    }
    let mut escaped = String::new();
    for character in json.chars() {
        if is_unprintable(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

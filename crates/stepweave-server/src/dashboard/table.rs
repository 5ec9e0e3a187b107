//! Tables that become lists on a phone. Each cell carries its column's title, which a narrow screen shows beside it.

use maud::{Markup, Render, html};

/// How a cell is laid out.
#[derive(Clone, Copy)]
pub enum Cell {
    /// It is understood without its column's title.
    Plain,
    /// It needs its column's title.
    Labelled,
    /// Like `Labelled`, and aligned to the right.
    Number,
    /// It takes the room that is left, and on a phone a line of its own.
    Wide,
    Buttons,
}

pub struct Row {
    key: String,
    cells: Vec<RowCell>,
}

struct RowCell {
    layout: Cell,
    title: &'static str,
    content: Markup,
    is_changing: bool,
}

impl Row {
    /// The key tells the script that this is the same row after a refresh.
    pub fn new(key: impl ToString) -> Self {
        Self { key: key.to_string(), cells: Vec::new() }
    }

    pub fn cell(mut self, layout: Cell, title: &'static str, content: impl Render) -> Self {
        self.cells.push(RowCell { layout, title, content: content.render(), is_changing: false });
        self
    }

    /// Adds a cell that is hidden if the script keeps the row after it has left the list, since it may no longer be true.
    pub fn changing(mut self, layout: Cell, title: &'static str, content: impl Render) -> Self {
        self.cells.push(RowCell { layout, title, content: content.render(), is_changing: true });
        self
    }
}

impl Cell {
    fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain-cell",
            Self::Labelled => "labelled",
            Self::Number => "time",
            Self::Wide => "wide",
            Self::Buttons => "buttons-cell",
        }
    }
}

/// Draws rows that all have the same columns.
pub fn table(rows: impl IntoIterator<Item = Row>) -> Markup {
    let rows = Vec::from_iter(rows);
    let columns = rows.first().map_or(&[][..], |first| &first.cells);
    html! {
        table.list {
            thead { tr { @for column in columns { th.(column.layout.class()) scope="col" { (column.title) } } } }
            tbody { @for row in &rows { tr data-key=(row.key) {
                @for cell in &row.cells {
                    @let label = matches!(cell.layout, Cell::Labelled | Cell::Number).then_some(cell.title);
                    td.(cell.layout.class()).changing[cell.is_changing] data-label=[label] { (cell.content) }
                }
            } } }
        }
    }
}

/// Stands in for a table that has no rows.
pub fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

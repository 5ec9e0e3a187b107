//! The ways of writing a statement that would run something else than was meant.

#[derive(Debug)]
pub(super) struct Mistake {
    pub kind: MistakeKind,
    /// The offset in the statement's text.
    pub at: usize,
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum MistakeKind {
    #[error("an expression cannot be inside quotes, as it is a bound value")]
    InQuotes,
    #[error("an expression cannot be inside a comment, as it is a bound value")]
    InComment,
    #[error("an expression is a bound value, and cannot give a name or any other SQL")]
    InName,
    #[error("a quote or a comment in this statement is never closed")]
    Unclosed,
    #[error("this statement has a placeholder of its own")]
    OwnPlaceholder,
    #[error("this statement has U+{:04X}, which only looks like a space", u32::from(*.0))]
    OddSpace(char),
    #[error("this holds no statement")]
    Empty,
    #[error("this holds more than one statement")]
    Several,
    #[error("a statement cannot begin or end a transaction, or change the database")]
    Control,
}

impl MistakeKind {
    pub fn help(self) -> &'static str {
        match self {
            Self::InQuotes => {
                "leave out the quotes, as in `name = ${input.name}`, and join text inside the braces, as in \
                 `${'%' + input.name + '%'}`"
            }
            Self::InComment => "remove it, or write `$${` for a literal `${`",
            Self::InName => "write the SQL in full, and choose between columns with `CASE` or with `when`",
            Self::Unclosed => "write `''` for a quote inside a literal",
            Self::OwnPlaceholder => "write the value in its place, as in `id = ${input.id}`",
            Self::OddSpace(_) => {
                "write a plain space, as the database would take this one for part of a name"
            }
            Self::Empty => "write one, as in `select * from users where id = ${input.id}`",
            Self::Several => "write them as a list, which is one transaction",
            Self::Control => "each step is one transaction on its service's database; see `isolation`",
        }
    }
}

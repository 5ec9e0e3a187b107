//! Resolves the names in an expression. Which names exist depends on where in its file the expression is.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use crate::error::CompileError;
use crate::suggest::suggest;
use crate::tree::Name;

/// The inputs and steps that one file declares.
#[derive(Debug, Default)]
pub struct Declarations {
    /// The names of the input's fields.
    pub inputs: IndexSet<Arc<str>>,
    /// The names of the steps, in the order of [`Name::Step`]'s index, each with whether it is an `on_failure` step.
    pub steps: IndexMap<Arc<str>, bool>,
}

/// The names that an expression can use at one position in a file.
#[derive(Debug, Clone, Copy)]
pub struct VisibleNames<'a> {
    /// The file's inputs and steps.
    pub declarations: &'a Declarations,
    /// Whether `item` and `index` are visible, as they are in a step with `for_each`.
    pub item: bool,
    /// The name of the step, inside the action, the `while` and the `undo` of a step with `repeat`.
    pub repeating: Option<&'a str>,
    /// Whether `iteration` is visible, as it is in those places and in a reminder.
    pub iteration: bool,
    /// Whether `error` is visible.
    pub error: bool,
    /// Whether `result` and `key` are visible, as they are in an `undo`.
    pub undo: bool,
    /// Whether `key` is visible outside an `undo`, as it is in a SQL statement and a gRPC message.
    pub key: bool,
    /// Whether `reply` is visible, as it is in `fail_when`.
    pub reply: bool,
    /// Whether `on_failure` steps are visible, as they are to each other.
    pub on_failure: bool,
    /// Whether only `error` and `env` are visible. A retry's condition is shared by all runs, so it cannot see the data
    /// of one.
    pub error_only: bool,
}

impl<'a> VisibleNames<'a> {
    /// The names that are visible everywhere in a file.
    pub fn new(declarations: &'a Declarations) -> Self {
        Self {
            declarations,
            item: false,
            repeating: None,
            iteration: false,
            error: false,
            undo: false,
            key: false,
            reply: false,
            on_failure: false,
            error_only: false,
        }
    }

    /// Resolves an identifier that stands alone.
    pub(super) fn word(self, word: &str) -> Result<Name, CompileError> {
        let (name, available, availability) = match word {
            "input" => (Name::Input, true, ""),
            "request" => (Name::Request, true, ""),
            "run" => (Name::Run, true, ""),
            "item" => (Name::Item, self.item, "in a step with `for_each`"),
            "index" => {
                (Name::Index, self.item || self.repeating.is_some(), "in a step with `for_each` or `repeat`")
            }
            "iteration" => (
                Name::Iteration,
                self.iteration,
                "in the action, `while` and `undo` of a step with `repeat`, and in `remind`",
            ),
            "previous" => (
                Name::Previous,
                self.repeating.is_some(),
                "in the action, `while` and `undo` of a step with `repeat`",
            ),
            "error" => (Name::Error, self.error, "in a `fallback`, a retry's `when` and `on_failure` steps"),
            "result" => (Name::Result, self.undo, "in an `undo`"),
            "key" => (Name::Key, self.undo || self.key, "in an `undo`, in `sql` and in a gRPC `body`"),
            "reply" => (Name::Reply, self.reply, "in `fail_when`"),
            "steps" | "info" | "env" => {
                let help =
                    format!("write `{word}.NAME` or `{word}['NAME']`, so that it is known before the run");
                return Err(
                    CompileError::new(word, format!("`{word}` must be followed by a name")).with_help(help)
                );
            }
            _ => {
                return Err(CompileError::new(word, format!("unknown name `{word}`"))
                    .with_help(self.help_with_word(word)));
            }
        };
        if !available {
            return Err(CompileError::new(word, format!("there is no `{word}` here"))
                .with_help(format!("it exists only {availability}")));
        }
        self.check_error_only(name, word)
    }

    /// Resolves a member of `steps`, `info`, `input` or `env`, or a part of `request`. Returns `None` for anything else.
    pub(super) fn member(self, parent: &str, member: &Arc<str>) -> Option<Result<Name, CompileError>> {
        let name = match parent {
            "env" => Ok(Name::Env(Arc::clone(member))),
            "request" if &**member == "body" => Ok(Name::RequestBody),
            "request" if &**member == "raw" => Ok(Name::RequestRaw),
            "request" if &**member == "claims" => Ok(Name::RequestClaims),
            "steps" => self.step(member).map(Name::Step),
            "info" if self.repeating == Some(member) => Ok(Name::Round),
            "info" => self.step(member).map(Name::Info),
            "input" if self.declarations.inputs.contains(member) => Ok(Name::InputField(Arc::clone(member))),
            "input" => {
                let inputs = self.declarations.inputs.iter().map(|input| &**input);
                let help = if inputs.len() == 0 {
                    "declare it under `input`".into()
                } else {
                    suggest(member, inputs)
                };
                Err(CompileError::new(member, format!("unknown input `{member}`")).with_help(help))
            }
            _ => return None,
        };
        Some(name.and_then(|name| self.check_error_only(name, parent)))
    }

    /// Resolves a step's name to its index.
    pub fn step(self, name: &str) -> Result<usize, CompileError> {
        match self.declarations.steps.get_full(name) {
            Some((_, _, true)) if !self.on_failure => {
                Err(CompileError::new(name, format!("`{name}` is an on_failure step"))
                    .with_help("only other on_failure steps can use it"))
            }
            Some((index, ..)) => Ok(index),
            None => {
                let help = suggest(name, self.declarations.steps.keys().map(|step| &**step));
                Err(CompileError::new(name, format!("unknown step `{name}`")).with_help(help))
            }
        }
    }

    fn check_error_only(self, name: Name, word: &str) -> Result<Name, CompileError> {
        if self.error_only && !matches!(name, Name::Error | Name::Env(_)) {
            return Err(CompileError::new(word, format!("there is no `{word}` here"))
                .with_help("a retry's `when` sees `error` and `env`"));
        }
        Ok(name)
    }

    fn help_with_word(self, word: &str) -> String {
        if self.declarations.steps.contains_key(word) {
            format!("did you mean `steps.{word}`?")
        } else if self.declarations.inputs.contains(word) {
            format!("did you mean `input.{word}`?")
        } else if word
            .chars()
            .all(|character| character.is_ascii_uppercase() || "_0123456789".contains(character))
        {
            format!("did you mean `env.{word}`?")
        } else {
            let words = [
                ("input", true),
                ("steps", true),
                ("info", true),
                ("env", true),
                ("request", true),
                ("run", true),
                ("item", self.item),
                ("iteration", self.iteration),
                ("previous", self.repeating.is_some()),
                ("error", self.error),
                ("result", self.undo),
                ("reply", self.reply),
            ];
            suggest(word, words.into_iter().filter(|(_, is_visible)| *is_visible).map(|(word, _)| word))
        }
    }
}

//! Reads a file and those that it runs, each once.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stepweave_expr::{Span, suggest};

use super::services::is_file_of_services;
use super::{Action, Definition, NestedFlow, StepDefinition};
use crate::limits::{Limits, MAX_FILE_NESTING};
use crate::problem::Problem;
use crate::reader::Reader;
use crate::source::{ReadError, Source};
use crate::yaml;

/// A flow's files, and the problems that were found in them.
pub(crate) struct FileSet<'a> {
    pub(super) limits: &'a Limits,
    /// If this is set, files are read from it by their paths, and not from the disk.
    pub archive: Option<&'a BTreeMap<String, String>>,
    /// Whether version 1 stored these files. Their runs must finish, so the checks that it lacked are left out.
    pub is_version_1: bool,
    /// Whether a file of services may be opened in place of a flow, to be checked.
    pub accepts_services: bool,
    pub problems: Vec<Problem>,
    /// The files that have been read, each after those that it runs.
    pub flows: Vec<Arc<Definition>>,
    /// The same files by canonical path, with `None` for a file that could not be parsed.
    by_path: HashMap<PathBuf, Option<Arc<Definition>>>,
    /// The files that are being read, each of which runs the next.
    stack: Vec<OpenFile>,
}

struct OpenFile {
    canonical_path: PathBuf,
    path: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error("these files run each other in a cycle: {}", .0.join(" -> "))]
    Cycle(Vec<String>),
    #[error("flow files nest more than {MAX_FILE_NESTING} deep here")]
    TooDeep,
    #[error("cannot read {}: it was not kept", .0.display())]
    NotArchived(PathBuf),
    #[error("cannot read {}: {reason}", path.display())]
    Unreadable { path: PathBuf, reason: ReadError },
}

impl<'a> FileSet<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self {
            limits,
            archive: None,
            is_version_1: false,
            accepts_services: false,
            problems: Vec::new(),
            flows: Vec::new(),
            by_path: HashMap::new(),
            stack: Vec::new(),
        }
    }

    /// Reads a file and those that it runs. `None` means that it could not be parsed, which has been reported.
    pub fn open(&mut self, path: &Path) -> Option<Arc<Definition>> {
        self.try_open(path).unwrap_or_else(|error| {
            self.problems.push(Problem::without_location(error.to_string()));
            None
        })
    }

    /// Like [`open`](Self::open), for a file whose text is at hand.
    pub fn parse(&mut self, source: Source) -> Option<Arc<Definition>> {
        let source = Arc::new(source);
        let root = yaml::parse(&source, self.limits.file_size, &mut self.problems)?;
        if is_file_of_services(&root) {
            self.check_file_of_services(&source, root, self.stack.len() <= 1);
            return None;
        }
        let mut services = self.services(&source, &root);
        self.read_protos(&source, Some(&root), &mut services);
        let mut reader = Reader { services: Some(&services), ..Reader::new(&source, &mut self.problems) };
        let flow = Arc::new(reader.flow(&root, self.limits)?);
        for step in &flow.steps {
            if let Action::Flow(nested) = &step.action
                && let Some(inner) = self.link(&source, nested)
                && (step.on_failure || step.runs_flow_whole())
            {
                self.check_runs_whole(&source, nested, &inner, step.hedge.map(|hedge| hedge.span));
            }
            // This is the action of an undo or of a reminder.
            for action in step.actions().skip(1) {
                if let Action::Flow(nested) = action
                    && let Some(inner) = self.link(&source, nested)
                {
                    self.check_runs_whole(&source, nested, &inner, None);
                }
            }
        }
        self.link_logins(&flow);
        if self.problems.is_empty() && !self.is_version_1 {
            let mut reader = Reader::new(&source, &mut self.problems);
            reader.check_markup(&flow);
            reader.check_control(&flow);
            reader.check_reply_fields(&flow);
        }
        self.problems.extend(super::jwt::unchecked_tokens(&flow));
        self.flows.push(Arc::clone(&flow));
        Some(flow)
    }

    fn try_open(&mut self, path: &Path) -> Result<Option<Arc<Definition>>, OpenError> {
        let canonical_path = match self.archive {
            Some(_) => path.to_owned(),
            // A pipe has no canonical path, and a missing file is reported when it is read.
            None => path.canonicalize().unwrap_or_else(|_| path.to_owned()),
        };
        if let Some(start) = self.stack.iter().position(|open| open.canonical_path == canonical_path) {
            let cycle = self.stack[start..].iter().map(|open| &*open.path).chain([path]);
            let names = cycle.map(|path| path.file_name().unwrap_or_default().to_string_lossy().into_owned());
            return Err(OpenError::Cycle(names.collect()));
        } else if let Some(flow) = self.by_path.get(&canonical_path) {
            return Ok(flow.clone());
        } else if self.stack.len() >= MAX_FILE_NESTING {
            return Err(OpenError::TooDeep);
        }
        let source = self.read(path)?;
        self.stack.push(OpenFile { canonical_path: canonical_path.clone(), path: path.to_owned() });
        let flow = self.parse(source);
        self.stack.pop();
        self.by_path.insert(canonical_path, flow.clone());
        Ok(flow)
    }

    pub(super) fn read(&self, path: &Path) -> Result<Source, OpenError> {
        let Some(archive) = self.archive else {
            return Source::read(path, self.limits.file_size)
                .map_err(|reason| OpenError::Unreadable { path: path.to_owned(), reason });
        };
        let text =
            archive.get(&*path.to_string_lossy()).ok_or_else(|| OpenError::NotArchived(path.to_owned()))?;
        Ok(Source::new(path, text))
    }

    /// Reads the file that a `flow` action of `source` runs, and checks the action's `with` against its inputs.
    pub(super) fn link(&mut self, source: &Arc<Source>, nested: &NestedFlow) -> Option<Arc<Definition>> {
        let NestedFlow { path, with, file, .. } = nested;
        if path.value.is_empty() {
            return None;
        }
        let opened = self.try_open(&source.path.parent().unwrap_or(Path::new("")).join(&path.value));
        let mut reader = Reader::new(source, &mut self.problems);
        let inner = match opened {
            Ok(inner) => inner?,
            Err(error) => {
                reader.error(path.span, error.to_string());
                return None;
            }
        };
        if let Some(given) = with.value.keys() {
            for name in given.iter().filter(|&&name| !inner.inputs.contains_key(name)) {
                reader
                    .error(
                        source.narrow_to_word(with.span, name),
                        format!("`{}` has no input `{name}`", path.value),
                    )
                    .help(suggest(name, inner.inputs.keys().map(|name| &**name)));
            }
            for (name, field) in &inner.inputs {
                if field.is_required() && !given.contains(&&**name) {
                    reader
                        .error(path.span, format!("`{}` needs the input `{name}`", path.value))
                        .help("give it under `with`");
                }
            }
        }
        Some(Arc::clone(file.get_or_init(|| inner)))
    }

    /// Checks a nested flow that the outer run's rollback cannot reach into. `hedge` is the span of its step's hedge.
    fn check_runs_whole(
        &mut self,
        source: &Arc<Source>,
        nested: &NestedFlow,
        inner: &Definition,
        hedge: Option<Span>,
    ) {
        let path = &nested.path;
        let mut reader = Reader::new(source, &mut self.problems);
        if inner.has_undo_or_commit() || inner.waits() {
            let what = if inner.has_undo_or_commit() { "an undo or a commit of its own" } else { "a `wait`" };
            reader.error(path.span, format!("`{}` has {what}, which cannot be honoured here", path.value)).help(
                "such a flow cannot be an undo, a reminder or an on_failure step, or be run with `retry`, `hedge`, \
                 `breaker`, `undo` or `commit`: put those on the steps inside it",
            );
        } else if let Some(hedge) = hedge
            && inner.steps.iter().any(StepDefinition::writes)
        {
            reader
                .error(hedge, format!("only reads can be hedged, and `{}` writes", path.value))
                .help("put `hedge` on the reads inside it");
        }
    }
}

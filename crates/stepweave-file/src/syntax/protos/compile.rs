//! Compiles a service's proto files into one pool of descriptors, with no `protoc`.
//!
//! Each file is named by its path, and its imports are renamed to match. So it is compiled once, whether it is listed,
//! imported from beside it, or imported from the root of its tree.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use miette::Diagnostic;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};
use prost_reflect::{DescriptorError, DescriptorPool};
use protox::file::{FileResolver, GoogleFileResolver};
use stepweave_expr::Span;

use crate::problem::Problem;
use crate::reader::{ProtoFile, Protos, Spanned};
use crate::source::{ReadError, Source};
use crate::syntax::FileSet;
use crate::syntax::files::OpenError;

/// How long a chain of imports may be.
const MAX_IMPORT_DEPTH: usize = 100;

/// All paths start from the folder of `flow`. Only the first problem is found, as the rest would follow from it.
pub(super) fn compile(
    files: &FileSet<'_>,
    flow: &Arc<Source>,
    listed: &[Spanned<PathBuf>],
    import_paths: &[Spanned<PathBuf>],
) -> (Protos, Option<Problem>) {
    let mut compiler = Compiler {
        files,
        flow,
        import_paths,
        pool: DescriptorPool::new(),
        read: Vec::new(),
        importing: Vec::new(),
    };
    let problem = listed.iter().try_for_each(|path| compiler.add_listed(path)).err();
    let pool = (problem.is_none() && !listed.is_empty()).then_some(compiler.pool);
    (Protos { files: compiler.read, pool }, problem)
}

struct Compiler<'a> {
    files: &'a FileSet<'a>,
    flow: &'a Arc<Source>,
    import_paths: &'a [Spanned<PathBuf>],
    pool: DescriptorPool,
    read: Vec<ProtoFile>,
    /// The names of the files that are being compiled, each of which imports the next.
    importing: Vec<String>,
}

impl Compiler<'_> {
    fn add_listed(&mut self, listed: &Spanned<PathBuf>) -> Result<(), Problem> {
        let (flow, path) = (self.flow, &listed.value);
        let problem = |message: String| Problem::new(flow, listed.span, message);
        if path.extension().is_some_and(|extension| extension == "proto") {
            if self.pool.get_file_by_name(&name_of(path)).is_some() {
                return Ok(());
            }
            let source = self.files.read(&self.locate(path)).map_err(|error| problem(error.to_string()))?;
            return self.add_proto(path, source);
        }
        let source = Arc::new(self.read_binary(path).map_err(|error| problem(error.to_string()))?);
        self.read.push(ProtoFile { path: path.clone(), source: Arc::clone(&source) });
        let bytes = BASE64_STANDARD.decode(&source.text).unwrap_or_default();
        let Some(set) = FileDescriptorSet::decode(&bytes[..]).ok().filter(|set| !set.file.is_empty()) else {
            let problem = problem(format!("{} is not a descriptor set", source.path.display()));
            return Err(with_help(problem, "the name of a proto file must end in `.proto`"));
        };
        if let Some(file) = set.file.iter().find(|file| !matches!(file.syntax(), "" | "proto2" | "proto3")) {
            return Err(problem(format!("{} in this set is neither proto2 nor proto3", file.name())));
        }
        for import in set.file.iter().flat_map(|file| &file.dependency) {
            let is_there = set.file.iter().any(|file| file.name() == import)
                || self.pool.get_file_by_name(import).is_some();
            if !is_there && !self.add_well_known(import) {
                let problem = problem(format!("this set lacks {import}, which it imports"));
                return Err(with_help(
                    problem,
                    "make it with `protoc --include_imports`, or with `buf build`",
                ));
            }
        }
        self.pool
            .add_file_descriptor_set(set)
            .map_err(|error| problem(format!("this set is not valid: {error}")))
    }

    fn add_proto(&mut self, path: &Path, source: Source) -> Result<(), Problem> {
        let (name, source) = (name_of(path), Arc::new(source));
        self.read.push(ProtoFile { path: path.to_owned(), source: Arc::clone(&source) });
        let parsed = protox::file::File::from_source(&name, &source.text);
        let mut file = FileDescriptorProto::from(parsed.map_err(|error| syntax_problem(&source, &error))?);
        self.importing.push(name);
        for import in &mut file.dependency {
            if !self.add_well_known(import) {
                *import = self.add_import(import, path, &source)?;
            }
        }
        self.importing.pop();
        self.pool.add_file_descriptor_proto(file).map_err(|error| meaning_problem(&source, &error))
    }

    /// Looks in `import_paths`, and then in the importer's folder and those above it. Gives the file's name.
    fn add_import(&mut self, import: &str, importer: &Path, source: &Arc<Source>) -> Result<String, Problem> {
        let span = source.narrow(Span { start: 0, end: source.text.len() }, &format!("\"{import}\""));
        let problem = |message: String| Problem::new(source, span, message);
        let import_paths = self.import_paths;
        for folder in import_paths.iter().map(|path| &*path.value).chain(importer.ancestors().skip(1)) {
            let path = folder.join(import);
            let name = name_of(&path);
            if self.pool.get_file_by_name(&name).is_some() {
                return Ok(name);
            } else if self.importing.contains(&name) {
                return Err(problem(format!(
                    "these files import each other: {} -> {name}",
                    self.importing.join(" -> ")
                )));
            } else if self.importing.len() >= MAX_IMPORT_DEPTH {
                return Err(problem(format!("imports nest more than {MAX_IMPORT_DEPTH} deep here")));
            }
            match self.files.read(&self.locate(&path)) {
                Ok(imported) => return self.add_proto(&path, imported).map(|()| name),
                Err(error) if is_missing(&error) => {}
                Err(error) => return Err(problem(error.to_string())),
            }
        }
        Err(with_help(
            problem(format!("cannot find {import}")),
            "add the folder that it starts from to the service's `import_paths`",
        ))
    }

    /// Adds one of protobuf's own files, such as `google/protobuf/timestamp.proto`. Returns whether `name` is one.
    fn add_well_known(&mut self, name: &str) -> bool {
        let Ok(file) = GoogleFileResolver::new().open_file(name).map(FileDescriptorProto::from) else {
            return false;
        };
        file.dependency.iter().all(|import| self.add_well_known(import))
            && self.pool.add_file_descriptor_proto(file).is_ok()
    }

    fn locate(&self, path: &Path) -> PathBuf {
        self.flow.path.parent().unwrap_or(Path::new("")).join(path)
    }

    /// Reads a file as base64, which is how a stored run keeps it.
    fn read_binary(&self, path: &Path) -> Result<Source, OpenError> {
        let path = self.locate(path);
        if self.files.archive.is_some() {
            return self.files.read(&path);
        }
        let max_size = self.files.limits.file_size;
        let mut bytes = Vec::new();
        match File::open(&path)
            .and_then(|file| file.take((max_size as u64).saturating_add(1)).read_to_end(&mut bytes))
        {
            Ok(size) if size <= max_size => Ok(Source::new(&path, &BASE64_STANDARD.encode(bytes))),
            Ok(_) => Err(OpenError::Unreadable {
                path,
                reason: ReadError::TooLarge { limit: "file-size", max_size },
            }),
            Err(error) => Err(OpenError::Unreadable { path, reason: error.into() }),
        }
    }
}

/// A path with each `.` and `a/..` taken out.
fn name_of(path: &Path) -> String {
    let mut name = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if name.file_name().is_some() => drop(name.pop()),
            _ => name.push(component),
        }
    }
    name.to_string_lossy().into_owned()
}

fn is_missing(error: &OpenError) -> bool {
    match error {
        OpenError::Unreadable { reason: ReadError::Io(error), .. } => {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        }
        _ => matches!(error, OpenError::NotArchived(_)),
    }
}

fn with_help(problem: Problem, help: &str) -> Problem {
    Problem { help: Some(help.into()), ..problem }
}

fn syntax_problem(source: &Arc<Source>, error: &protox::Error) -> Problem {
    let label = error.labels().and_then(Iterator::last);
    let (start, length) =
        label.map_or((source.text.trim_end().len(), 0), |label| (label.offset(), label.len()));
    let span = clamped(source, start, start + length);
    let help = if source.text[span.start..].starts_with("edition") {
        Some("only proto2 and proto3 can be read".into())
    } else {
        error.help().map(|help| help.to_string())
    };
    Problem { help, ..Problem::new(source, span, error.to_string()) }
}

/// A problem in a file that parses, such as an unknown type. It marks the word at the error's line and column.
fn meaning_problem(source: &Arc<Source>, error: &DescriptorError) -> Problem {
    let last_line = source.line_of(source.text.len());
    let line = source.line_range((error.line().unwrap_or(0) + 1).min(last_line));
    let start = source.text.floor_char_boundary((line.start + error.column().unwrap_or(0)).min(line.end));
    let length = source.text[start..line.end].find([' ', ';', ')', '>', ',']).unwrap_or(line.end - start);
    let help = error.help().map(|help| help.to_string());
    Problem { help, ..Problem::new(source, clamped(source, start, start + length), error.to_string()) }
}

fn clamped(source: &Source, start: usize, end: usize) -> Span {
    Span { start: source.text.floor_char_boundary(start), end: source.text.floor_char_boundary(end) }
}

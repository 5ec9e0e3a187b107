//! Loads a server's files as one set, which replaces the previous set whole or not at all.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use stepweave::{Breaker, Pool};
use stepweave_expr::Span;

use super::ServedFile;
use super::exposure::missing_outputs;
use crate::compile::SharedResources;
use crate::loader::Loader;
use crate::problem::{LoadError, Problem, sort_and_dedup};

/// A set of files that were loaded together, and share their pools and breakers.
pub struct Generation {
    /// The files to serve, in the order of their paths. A file that another runs is among them only if it has a
    /// `route` or a `schedule`.
    pub flows: Vec<ServedFile>,
    shared: SharedResources,
}

/// A pool, with the sizes that its file declares.
pub struct DeclaredPool {
    /// The pool.
    pub pool: Pool,
    /// How many calls may run at once, if the file says.
    pub limit: Option<u32>,
    /// How many calls may wait, if the file says.
    pub queue: Option<u32>,
}

impl Generation {
    /// Loads the files at `paths`, blocking while it reads them. `unserved` are the folder's other flow files, which are
    /// read only to find logins.
    ///
    /// The generation reuses each of the loader's pools and breakers whose settings are unchanged. The loader itself
    /// does not change until [`adopt`](Self::adopt).
    ///
    /// # Errors
    ///
    /// With the problems of every file.
    pub fn load(loader: &Loader, paths: &[PathBuf], unserved: &[PathBuf]) -> Result<Self, LoadError> {
        let mut shared = loader.shared().successor();
        let mut flows = Vec::new();
        let mut problems = Vec::new();
        for path in paths {
            match loader.load_with(path, &mut shared) {
                Ok(flow) => flows.push(ServedFile::new(flow)),
                Err(_) if loader.holds_services(path) => {}
                Err(LoadError(found)) => {
                    if let Some(problem) = not_a_flow(path, &found) {
                        problems.push(problem);
                    }
                    problems.extend(found);
                }
            }
        }
        problems.extend(exposed_logins(loader, &flows, unserved));
        // Until every file has loaded, it is not known which are only nested.
        if problems.is_empty() {
            remove_nested(&mut flows);
            problems.extend(possible_logins(&flows));
            let callable = flows.iter().filter(|file| file.is_callable());
            problems.extend(callable.flat_map(|file| missing_outputs(&file.flow.loaded.files)));
        }
        sort_and_dedup(&mut problems);
        if problems.is_empty() { Ok(Self { flows, shared }) } else { Err(LoadError(problems)) }
    }

    /// Makes this generation's pools and breakers the loader's, so that the next generation and resumed runs use them.
    pub fn adopt(&self, loader: &Loader) {
        *loader.shared() = self.shared.clone();
    }

    /// The pools, in the order of their names.
    pub fn pools(&self) -> Vec<DeclaredPool> {
        let pools = self.shared.pools.all();
        pools
            .map(|(settings, pool)| DeclaredPool { pool, limit: settings.limit, queue: settings.queue })
            .collect()
    }

    /// The breakers, in the order of their names.
    pub fn breakers(&self) -> Vec<Breaker> {
        self.shared.breakers.all().map(|(_, breaker)| breaker).collect()
    }
}

/// Stops serving the files that other files run, unless they have a `route` or a `schedule`. A caller who could run a
/// nested file directly would bypass the checks of the file that runs it.
fn remove_nested(flows: &mut Vec<ServedFile>) {
    let nested = flows.iter().flat_map(|file| file.sources.iter().filter(|source| **source != file.path));
    let nested: HashSet<_> = nested.map(|path| canonical(path)).collect();
    flows.retain(|file| {
        file.route.is_some() || file.schedule.is_some() || !nested.contains(&canonical(&file.path))
    });
}

/// Refuses the login flows among the files to serve, and the files that those run. Leaving them out would not do: once no
/// flow named the login, its parts would be served, and hand a token to any caller.
fn exposed_logins(loader: &Loader, flows: &[ServedFile], unserved: &[PathBuf]) -> Vec<Problem> {
    let loaded = flows.iter().flat_map(|file| &file.flow.loaded.files);
    let logins: HashSet<_> =
        loaded.flat_map(|file| file.login_paths()).map(|path| canonical(&path)).collect();
    // Logins that no call uses have not been loaded.
    let others = loader.definitions(logins.iter().chain(unserved));
    let login_files =
        others.iter().filter(|file| file.can_be_login() || logins.contains(&canonical(&file.source.path)));
    let nested = login_files.flat_map(|login| login.and_nested().into_iter().skip(1));
    let parts: HashSet<_> = nested.map(|part| canonical(&part.source.path)).collect();
    let exposed = flows.iter().filter(|file| {
        let (path, is_meant_to_be_served) =
            (canonical(&file.path), file.route.is_some() || file.schedule.is_some());
        logins.contains(&path) || (parts.contains(&path) && !is_meant_to_be_served)
    });
    let refuse = |file: &ServedFile| {
        let message = format!("{} logs in to a service, so it must never be served", file.path.display());
        let mut problem = Problem::without_location(message);
        problem.help("put `_` before its name or its folder's");
        problem
    };
    exposed.map(refuse).collect()
}

/// Refuses the files that are written as login flows, although no file here names them. They may be ahead of the flow
/// that will use them, or left over from it, or be for the command.
fn possible_logins(flows: &[ServedFile]) -> impl Iterator<Item = Problem> {
    flows.iter().filter(|file| file.flow.loaded.definition().can_be_login()).map(|file| {
        let path = file.path.display();
        let mut problem = Problem::without_location(format!(
            "{path} has the output of a login flow, and serving it could hand out a token"
        ));
        problem.help(
            "put `_` before its name or its folder's; or, if callers may see that output, give it a `route`",
        );
        problem
    })
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Says so if a file that failed to load seems not to be a flow at all. Skipping it in silence would also hide a flow
/// with a misspelt key, so the operator must decide.
fn not_a_flow(path: &Path, problems: &[Problem]) -> Option<Problem> {
    let mut sources = problems.iter().filter_map(|problem| Some(&problem.location.as_ref()?.source));
    let source = sources.find(|source| source.path == path)?;
    if ["steps", "output"].iter().any(|key| source.text.contains(key)) {
        return None;
    }
    let mut problem = Problem::new(source, Span::default(), "this file does not look like a flow");
    problem
        .help("every YAML and JSON file in the folder is served; to leave one out, begin its name with `_`");
    Some(problem)
}

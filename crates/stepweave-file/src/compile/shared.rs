//! What all the files of one loader share: pools, breakers, services, connections, logins and the cache.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use stepweave::{Breaker, BuildError, Pool};

use super::auth::Logins;
use super::cache::ReplyCache;
use crate::connector::SharedClients;
use crate::problem::Problem;
use crate::reader::{Service, Spanned};
use crate::syntax::{BreakerSettings, Definition, PoolSettings};

#[derive(Clone, Default)]
pub(crate) struct SharedResources {
    pub pools: Registry<PoolSettings, Pool>,
    pub breakers: Registry<BreakerSettings, Breaker>,
    /// Nothing is built from a service, but the files must agree on it.
    services: Registry<Service, ()>,
    pub(super) clients: SharedClients,
    pub(super) logins: Logins,
    /// It is made for the first step that has a `cache`.
    pub(super) cache: Arc<OnceLock<ReplyCache>>,
    /// How many times the whole set of files has been replaced.
    pub generation: u64,
}

/// Pools, breakers or services by name. `S` is the settings that a file declares, and `T` is what is built from them.
#[derive(Clone)]
pub(crate) struct Registry<S, T> {
    declared: BTreeMap<Arc<str>, Declared<S, T>>,
    /// What earlier generations of files declared. One that is declared again with the same settings, by a new file
    /// or a stored run's, keeps its state.
    inherited: BTreeMap<Arc<str>, Declared<S, T>>,
}

#[derive(Clone)]
struct Declared<S, T> {
    settings: S,
    location: String,
    built: T,
}

impl SharedResources {
    /// A copy for compiling a stored run's files. They use the current pools and breakers, whatever settings they
    /// give them, and what only they declare does not conflict with a new file.
    pub fn for_old_version(&self, files: &[Arc<Definition>]) -> Self {
        let mut shared = self.clone();
        for file in files {
            shared.pools.accept_settings(&file.pools);
            shared.breakers.accept_settings(&file.breakers);
            shared.services.accept_settings(&file.services.by_name);
        }
        shared
    }

    /// The resources for the next generation of files, whose settings need not agree with the current ones.
    pub fn successor(&self) -> Self {
        Self {
            pools: self.pools.successor(),
            breakers: self.breakers.successor(),
            services: Registry::default(),
            clients: self.clients.clone(),
            logins: Arc::clone(&self.logins),
            cache: Arc::clone(&self.cache),
            generation: self.generation + 1,
        }
    }

    /// Keeps the pools and breakers that only a stored run's files declare, for other runs of those files.
    pub fn remember(&mut self, of_old_version: Self) {
        self.pools.remember(of_old_version.pools);
        self.breakers.remember(of_old_version.breakers);
    }

    pub fn declare(&mut self, file: &Definition, problems: &mut Vec<Problem>) {
        self.pools.declare(file, &file.pools, "pool", PoolSettings::build, problems);
        self.breakers.declare(file, &file.breakers, "breaker", BreakerSettings::build, problems);
        self.services.declare(file, &file.services.by_name, "service", |_, _| Ok(()), problems);
    }
}

impl<S: Clone + PartialEq, T: Clone> Registry<S, T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        Some(&self.declared.get(name)?.built)
    }

    pub fn all(&self) -> impl Iterator<Item = (&S, T)> {
        self.declared.values().map(|declared| (&declared.settings, declared.built.clone()))
    }

    fn successor(&self) -> Self {
        let mut inherited = self.inherited.clone();
        inherited.extend(self.declared.clone());
        Self { declared: BTreeMap::new(), inherited }
    }

    fn remember(&mut self, other: Self) {
        self.inherited
            .extend(other.declared.into_iter().filter(|(name, _)| !self.declared.contains_key(name)));
    }

    fn inherited(&self, name: &str, settings: &S) -> Option<T> {
        self.inherited.get(name).filter(|old| old.settings == *settings).map(|old| old.built.clone())
    }

    /// Makes these declarations count as agreeing with what has been built under their names.
    fn accept_settings(&mut self, declarations: &IndexMap<Arc<str>, Spanned<S>>) {
        for (name, declared) in declarations {
            self.declared.entry(Arc::clone(name)).and_modify(|known| known.settings = declared.value.clone());
        }
    }

    fn declare(
        &mut self,
        file: &Definition,
        declarations: &IndexMap<Arc<str>, Spanned<S>>,
        what: &str,
        build: fn(&S, &str) -> Result<T, BuildError>,
        problems: &mut Vec<Problem>,
    ) {
        for (name, Spanned { value: settings, span }) in declarations {
            match self.declared.get(name) {
                Some(earlier) if earlier.settings == *settings => {}
                Some(earlier) => {
                    let message = format!("the {what} `{name}` has other settings at {}", earlier.location);
                    let problem = problems.push_mut(Problem::new(&file.source, *span, message));
                    problem
                        .help(format!("one name is one {what} in all files: make them agree, or rename one"));
                }
                None => match self.inherited(name, settings).map_or_else(|| build(settings, name), Ok) {
                    Ok(built) => {
                        let declared = Declared {
                            settings: settings.clone(),
                            location: file.source.location(*span),
                            built,
                        };
                        self.declared.insert(Arc::clone(name), declared);
                    }
                    Err(error) => problems.push(Problem::new(&file.source, *span, error.to_string())),
                },
            }
        }
    }
}

impl<S, T> Default for Registry<S, T> {
    fn default() -> Self {
        Self { declared: BTreeMap::new(), inherited: BTreeMap::new() }
    }
}

//! Compiles definitions into flows that the engine can run, with the environment filled in.

mod auth;
mod cache;
mod config;
mod executor;
mod graph;
mod output;
mod paging;
mod policies;
mod repeat;
mod repeat_v1;
mod retry_condition;
mod sent_writes;
mod shared;
mod signal;
mod wait;

use std::collections::{HashMap, HashSet};
use std::env::VarError;
use std::sync::{Arc, OnceLock};

use stepweave::{Context, MemoryBudget, Report};
use stepweave_expr::Name;

pub(crate) use self::executor::Function;
pub(crate) use self::shared::SharedResources;
pub(crate) use self::signal::SIGNAL_FIELDS;
use crate::auth::Login;
use crate::connector::{Mocks, Role, shortly_before};
use crate::file::{CompiledFlow, FlowFile, Loaded};
use crate::limits::Limits;
use crate::offload::WorkLimits;
use crate::problem::Problem;
use crate::request::{RequestUses, TokenChecker};
use crate::scope::FileConfig;
use crate::syntax::{Action, Auth, Definition, RetrySettings, StepDefinition};

/// Is called with the report of each run that ends.
pub(crate) type Observer = Arc<dyn Fn(&Arc<Report>) + Send + Sync>;

/// What the files are given from outside.
pub(crate) struct CompileOptions<'a> {
    pub limits: Limits,
    pub memory: MemoryBudget,
    /// Whether the files are those of a run that version 1 stored.
    pub is_version_1: bool,
    pub env: &'a dyn Fn(&str) -> Result<String, VarError>,
    pub functions: &'a HashMap<String, Function>,
    /// In a flow test, the mocks that replace every transport and every function.
    pub mocks: Option<&'a Mocks>,
    pub observer: Option<&'a Observer>,
}

struct Compiler<'a> {
    config: Arc<FileConfig>,
    options: &'a CompileOptions<'a>,
    shared: &'a mut SharedResources,
    problems: Vec<Problem>,
    /// The files that have been compiled so far, for those that run them.
    compiled: HashMap<*const Definition, CompiledFlow>,
    /// The logins that calls have asked for so far.
    logins: HashMap<*const Auth, Arc<Login>>,
    /// The files that are run to log in.
    login_files: HashSet<*const Definition>,
    /// The file and the index of each step whose `info` some expression reads.
    info_uses: HashSet<(*const Definition, usize)>,
}

/// Compiles the last of `files`, in which each file comes after those that it runs.
pub(crate) fn compile(
    files: &[Arc<Definition>],
    options: &CompileOptions<'_>,
    shared: &mut SharedResources,
) -> Result<FlowFile, Vec<Problem>> {
    let config = Arc::new(config::file_config(files, options)?);
    let generation = shared.generation;
    let mut compiler = Compiler {
        config,
        options,
        shared,
        problems: Vec::new(),
        compiled: HashMap::new(),
        logins: HashMap::new(),
        login_files: auth::login_files(files),
        info_uses: files.iter().flat_map(info_uses).collect(),
    };
    let mut last = None;
    for (index, file) in files.iter().enumerate() {
        compiler.shared.declare(file, &mut compiler.problems);
        last = compiler.flow(file, index + 1 == files.len());
        if let Some(flow) = &last {
            compiler.compiled.insert(Arc::as_ptr(file), flow.clone());
        }
    }
    let token_checker = files.last().and_then(|file| compiler.token_checker(file));
    let Compiler { config, problems, .. } = compiler;
    let flow = last.filter(|_| problems.is_empty()).ok_or(problems)?;
    let loaded = Loaded {
        files: files.to_vec(),
        config,
        generation,
        request_uses: RequestUses::of(files.iter().map(|file| &**file)),
        token_checker,
        archive: OnceLock::new(),
        headers_read: OnceLock::new(),
    };
    Ok(FlowFile { flow, loaded: Arc::new(loaded) })
}

fn info_uses(file: &Arc<Definition>) -> impl Iterator<Item = (*const Definition, usize)> {
    file.uses().filter_map(|found| match found.name {
        Name::Info(index) => Some((Arc::as_ptr(file), *index)),
        _ => None,
    })
}

impl Compiler<'_> {
    /// Whether anything reads the headers of the step's reply. Only its own `repeat` can read those of an item.
    fn are_headers_read(&self, step: &StepRef) -> bool {
        let is_info_read = self.info_uses.contains(&(Arc::as_ptr(&step.file), step.index));
        step.repeat.is_some() || step.cache.is_some() || (is_info_read && step.for_each.is_none())
    }

    fn token_checker(&mut self, file: &Definition) -> Option<TokenChecker> {
        let jwt = file.jwt.as_ref().filter(|_| self.options.mocks.is_none())?;
        let checker = TokenChecker::new(jwt, &self.config, &mut self.shared.clients).map_err(|error| {
            self.problems.push_mut(Problem::new(&file.source, error.span, error.message)).help(error.help);
        });
        checker.ok()
    }
}

/// A handle to a step's definition that a closure can own.
#[derive(Clone)]
struct StepRef {
    file: Arc<Definition>,
    index: usize,
    /// Whether this stands for the step's reminder, and not for the step.
    is_reminder: bool,
}

impl std::ops::Deref for StepRef {
    type Target = StepDefinition;

    fn deref(&self) -> &StepDefinition {
        let step = &self.file.steps[self.index];
        match &step.remind {
            Some(reminder) if self.is_reminder => &reminder.step,
            _ => step,
        }
    }
}

impl StepRef {
    fn new(file: &Arc<Definition>, index: usize) -> Self {
        Self { file: Arc::clone(file), index, is_reminder: false }
    }

    fn reminder(&self) -> Option<Self> {
        self.remind.as_ref().map(|_| Self { is_reminder: true, ..self.clone() })
    }

    /// When the heavy work of an attempt gives up by itself, which only that of a write does.
    fn work_limits(&self, role: Role, cx: &Context) -> WorkLimits {
        let give_up_at = cx.deadline().filter(|_| role == Role::Undo || self.writes()).map(shortly_before);
        WorkLimits { give_up_at, ..WorkLimits::within(cx) }
    }

    fn action_and_retry(&self, role: Role) -> (&Action, Option<&RetrySettings>) {
        match &self.undo {
            Some(undo) if role == Role::Undo => (&undo.action, undo.retry.as_ref()),
            _ => (&self.action, self.retry.as_ref()),
        }
    }
}

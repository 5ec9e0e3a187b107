//! The Rust flows that a store knows, and the search for the one that a stored run began with.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stepweave::unstable::journal::{graph_outline, value_types};
use stepweave::{Data, Flow};

use super::codec::ValueTypes;
use super::program::TypedProgram;
use crate::error::StoreError;
use crate::program::{Definition, Program, ProgramSource, RUST_KIND, ResumeError};

/// A flow that a store knows, and can be asked to run; see [`StoreBuilder::register`](crate::StoreBuilder::register).
pub struct Registered<I> {
    pub(crate) definition: Definition,
    input: PhantomData<fn(I)>,
}

impl<I> Registered<I> {
    /// The flow's name.
    pub fn name(&self) -> &str {
        &self.definition.flow
    }
}

impl<I> Clone for Registered<I> {
    fn clone(&self) -> Self {
        Self { definition: self.definition.clone(), input: PhantomData }
    }
}

impl<I> fmt::Debug for Registered<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registered").field(&self.definition.flow).finish()
    }
}

/// The registered flows, by the hash of their definitions.
#[derive(Default)]
pub(crate) struct Registry(HashMap<[u8; 32], Registration>);

struct Registration {
    definition: Definition,
    program: Arc<dyn Program>,
}

impl Registry {
    pub fn register<I, O>(
        &mut self,
        flow: &Flow<I, O>,
        types: &ValueTypes,
    ) -> Result<Registered<I>, StoreError>
    where
        I: Data + Serialize + DeserializeOwned,
        O: Data + Serialize + DeserializeOwned,
    {
        let mut types = types.clone();
        types.add_exactly::<I>();
        types.add_exactly::<O>();
        check_value_types(flow, &types)?;
        let definition = Definition::new(self.kind(), flow.name(), &graph_outline(flow));
        if self.0.contains_key(&definition.hash) {
            return Err(StoreError::invalid(format!(
                "version {} of flow `{}` is registered already, with the same graph, so a stored run could not tell \
                 the two apart. Give the newer one a higher `version`",
                flow.version(),
                flow.name()
            )));
        }
        let program = Arc::new(TypedProgram { flow: flow.clone(), types });
        self.0.insert(definition.hash, Registration { definition: definition.clone(), program });
        Ok(Registered { definition, input: PhantomData })
    }

    /// Says how the registered flows differ from a definition that matches none of them.
    fn explain_mismatch(&self, stored: &Definition) -> String {
        let flow = &stored.flow;
        let version = version_of(stored);
        let definitions = self.0.values().map(|registration| &registration.definition);
        let mut same_name = Vec::from_iter(definitions.filter(|known| known.flow == *flow));
        if same_name.is_empty() {
            return format!("no flow `{flow}` is registered");
        }
        same_name.sort_by_key(|known| (version_of(known), &known.text));
        let Some(current) = same_name.iter().find(|known| version_of(known) == version) else {
            let mut registered = Vec::from_iter(same_name.iter().map(|known| version_of(known).to_string()));
            registered.dedup();
            return format!(
                "it began on version {version} of flow `{flow}`, which is not registered (registered: {}). Register \
                 that version too, until its runs have ended",
                registered.join(", ")
            );
        };
        let mut line_pairs = outline_lines(stored).zip(outline_lines(current));
        let (stored_line, current_line) =
            line_pairs.find(|(stored, current)| stored != current).unwrap_or_default();
        format!(
            "flow `{flow}` has another graph than when the run began: version {version} had [{stored_line}] where it \
             has [{current_line}]. Register the old flow too, until its runs have ended, and give the new one a higher \
             `version`"
        )
    }
}

impl ProgramSource for Registry {
    fn kind(&self) -> &'static str {
        RUST_KIND
    }

    fn find(&self, definition: &Definition) -> Result<Arc<dyn Program>, ResumeError> {
        match self.0.get(&definition.hash) {
            Some(registration) => Ok(Arc::clone(&registration.program)),
            None => Err(ResumeError::NotDeployed(self.explain_mismatch(definition))),
        }
    }

    fn flow_names(&self) -> Vec<&str> {
        self.0.values().map(|registration| &*registration.definition.flow).collect()
    }
}

/// Fails if a step's value cannot be journalled. The error names one step for each type that is missing.
fn check_value_types<I: Data, O: Data>(flow: &Flow<I, O>, types: &ValueTypes) -> Result<(), StoreError> {
    let mut reported = HashSet::new();
    let mut problems = Vec::new();
    for (step, value_type) in value_types(flow) {
        if !types.contains(value_type.id) && reported.insert(value_type.id) {
            problems.push(format!("step `{step}` returns a `{}`, or fans out over one", value_type.name));
        }
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(StoreError::invalid(format!(
        "flow `{}` cannot be journalled: {}. Call `value::<T>()` with each such serde type before `register`",
        flow.name(),
        problems.join("; and ")
    )))
}

/// An outline states its flow's version at the end of its first line, unless the version is 1.
fn version_of(definition: &Definition) -> u32 {
    let stated = definition.text.lines().next().and_then(|line| line.rsplit_once(" version:"));
    stated.and_then(|(_, version)| version.parse().ok()).unwrap_or(1)
}

/// The last item stands for the end of the outline, so that a shorter outline still has a line that differs.
fn outline_lines(definition: &Definition) -> impl Iterator<Item = &str> {
    definition.text.lines().chain(["nothing more"])
}

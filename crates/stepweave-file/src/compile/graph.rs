//! Wires a file's steps into a flow.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use stepweave::unstable::compiler::{
    for_each_with, items_of, on_end_sharing, run_context, with_journalled_input, with_return,
};
use stepweave::unstable::heavy::{defer, move_for_fan_out};
use stepweave::{
    BuildError, Data, Derived, Flow, FlowBuilder, Handle, Maybe, Needs, Settled, Step, StepError,
};
use stepweave_expr::{Expression, Name, Span, Use, Value};

use super::executor::{ActionExecutor, nested_input};
use super::output::render_result;
use super::policies::{with_commit, with_effect, with_step_policies};
use super::repeat::repeat;
use super::repeat_v1::repeat_v1;
use super::{Compiler, StepRef};
use crate::connector::Role;
use crate::failure::error_value;
use crate::file::CompiledFlow;
use crate::json::Json;
use crate::memory::{keep, keep_shared};
use crate::offload::deferrable;
use crate::problem::Problem;
use crate::scope::{EndedStep, FileConfig, Scope, Snapshot};
use crate::syntax::{Action, Definition, StepDefinition};

/// What later steps see of a step that has been added.
type Added = Result<Derived<EndedStep>, BuildError>;

/// Makes a step from the scope that it sees. It is boxed so that what adds a step is compiled once for all kinds.
type MakeStep<'a, V> = Box<dyn FnOnce(Derived<Scope>) -> Step<V, Json> + 'a>;

/// The flow of one file, while it is being built.
struct Graph {
    builder: FlowBuilder<Value>,
    input: Handle<Value>,
    config: Arc<FileConfig>,
    /// The steps that have been added, by their index in the file.
    added: Vec<Option<Derived<EndedStep>>>,
}

impl Compiler<'_> {
    /// Gives `None` if the flow cannot be built, which has then been reported.
    pub(super) fn flow(&mut self, file: &Arc<Definition>, is_outermost: bool) -> Option<CompiledFlow> {
        let (builder, input) = Flow::builder(&file.name);
        let mut graph =
            Graph { builder, input, config: Arc::clone(&self.config), added: vec![None; file.steps.len()] };
        for &index in &file.order {
            graph.added[index] = self.step(&mut graph, &StepRef::new(file, index));
        }
        let mut output_steps = named_steps(file.output_uses());
        if file.has_default_output() {
            output_steps.extend(0..file.main_steps().len());
        }
        for (index, output) in file.returns() {
            output_steps.insert(index);
            output_steps.extend(named_steps(output.uses()));
        }
        let output = graph.scope(output_steps, false).try_map({
            let file = Arc::clone(file);
            deferrable(move |scope| {
                let mut output = render_result(&file, scope)?;
                // A nested flow's steps may be dropped before its output is.
                output.hold =
                    if is_outermost { keep(&mut output.value) } else { keep_shared(&mut output.value) };
                Ok(output)
            })
        });
        let mut builder = graph.builder;
        // A nested flow with no deadline of its own keeps to its parent's.
        if is_outermost || file.deadline.is_some() {
            builder = builder.deadline(file.deadline_or_default());
        }
        if let Some(expires) = file.expires {
            builder = builder.expires(expires.value);
        }
        if is_outermost && let Some(observer) = self.options.observer.cloned() {
            builder = on_end_sharing(builder, move |report| observer(report));
        }
        self.ok_or_report(file, Span::default(), builder.build(output))
    }

    fn step(&mut self, graph: &mut Graph, step: &StepRef) -> Option<Derived<EndedStep>> {
        let added = match &step.action {
            _ if self.options.is_version_1 && step.repeat.is_some() => self.loop_of_version_1(graph, step)?,
            // The flow's output renders what it returns, so that `response` applies to that too.
            Action::Return(_) => {
                let body = |scope| {
                    with_return(
                        Step::new(&*step.name, scope, |_, _: Scope| ready(Ok(Json::default()))).read_only(),
                    )
                };
                graph.add(step, Box::new(body))
            }
            Action::Wait(_) => {
                let reminder = match step.reminder() {
                    Some(reminder) => Some(self.executor(&reminder, Role::Work)?),
                    None => None,
                };
                graph.add_rounds(step, Box::new(|scope| self.wait(step, reminder, scope)))
            }
            Action::Flow(_) if !step.runs_flow_whole() => {
                let flow = self.nested_flow(&step.action)?;
                graph.add_rounds(step, Box::new(|scope| self.inlined_flow(step, &flow, scope)))
            }
            _ => {
                // Both are linked before either is given up on, so that the problems of both are reported.
                let work = self.executor(step, Role::Work);
                let undo = if step.undo.is_some() { self.executor(step, Role::Undo) } else { None };
                let work = work?;
                let round = |scope| {
                    let call = with_commit(self.single_call(&step.name, step, work, scope), step);
                    match undo {
                        Some(undo) => self.with_undo(call, step, undo),
                        None => call,
                    }
                };
                graph.add_rounds(step, Box::new(round))
            }
        };
        self.ok_or_report(&step.file, step.span, added)
    }

    /// The step that makes one call, in as many attempts as it needs.
    pub(super) fn single_call(
        &self,
        name: &str,
        step: &StepRef,
        work: Arc<ActionExecutor>,
        scope: Derived<Scope>,
    ) -> Step<Scope, Json> {
        let owned = Arc::clone(&work);
        let built = Step::new(name, scope, move |cx, scope| owned.execute(cx, scope));
        let built = self.with_cache(built, step, &work);
        self.with_call_policies(with_effect(built, step.effect()), step)
    }

    /// A nested flow whose steps become nodes of this run, so that undo reaches inside it.
    fn inlined_flow(&self, step: &StepRef, flow: &CompiledFlow, scope: Derived<Scope>) -> Step<Value, Json> {
        let owned = step.clone();
        let input = deferrable(move |scope| match &owned.action {
            Action::Flow(nested) => nested_input(nested, scope),
            _ => Ok(Value::Null),
        });
        let journals_input =
            can_change_on_restart(step, step.action.expressions().into_iter().flat_map(Expression::uses));
        let nested = Step::nested(&*step.name, scope.try_map(input), flow);
        self.with_call_policies(if journals_input { with_journalled_input(nested) } else { nested }, step)
    }

    /// Adds a `repeat` as one piece of work, which is how version 1 journalled it.
    fn loop_of_version_1(&mut self, graph: &mut Graph, step: &StepRef) -> Option<Added> {
        let work = self.executor(step, Role::Work)?;
        let (mut round, scope) = Flow::builder::<Scope>(format!("{}/{}", step.file.name, step.name));
        let reply = round.add(self.single_call("round", step, work, scope.map(|scope| scope)));
        let round = self.ok_or_report(&step.file, step.span, round.build(reply))?;
        let body = |scope: Derived<Scope>| {
            let owned = step.clone();
            let rounds = Step::new(&*step.name, scope, move |cx, scope| repeat_v1(owned, round, cx, scope));
            with_commit(with_effect(rounds, step.effect_with_retry()), step)
        };
        Some(graph.add(step, Box::new(body)))
    }

    fn ok_or_report<T>(&mut self, file: &Definition, span: Span, result: Result<T, BuildError>) -> Option<T> {
        if let Err(error) = &result {
            self.problems.push(Problem::new(&file.source, span, error.to_string()));
        }
        result.ok()
    }
}

fn named_steps<'a>(uses: impl Iterator<Item = Use<'a>>) -> BTreeSet<usize> {
    uses.filter_map(|found| found.name.step()).collect()
}

impl Graph {
    /// The scope that sees these steps. That of an `on_failure` step also sees the run's `error`.
    fn scope(&self, steps: BTreeSet<usize>, on_failure: bool) -> Derived<Scope> {
        let steps: Vec<_> = steps.into_iter().filter_map(|index| self.added[index].clone()).collect();
        // The engine takes a list of handles as a dependency, but not an optional one.
        let failure = if on_failure { vec![self.builder.failure()] } else { Vec::new() };
        let config = Arc::clone(&self.config);
        (run_context(), self.input, steps, failure).map(move |(cx, input, steps, failure)| {
            let scope = Scope::new(Snapshot { config: Arc::clone(&config), cx, input, steps });
            match failure.first() {
                Some(failure) => {
                    scope.with(|extras| extras.error = error_value(failure.step(), failure.cause()))
                }
                None => scope,
            }
        })
    }

    /// Like [`add`](Self::add), but `round` makes the step that a `repeat`, if there is one, runs in each round.
    fn add_rounds<V: Data>(&mut self, step: &StepRef, round: MakeStep<'_, V>) -> Added {
        match step.repeat {
            Some(_) => self.add(step, Box::new(|scope| repeat(step, scope, round))),
            None => self.add(step, round),
        }
    }

    /// Adds a step, or a fan-out of it. `body` makes the step that runs once, or once for each item.
    fn add<V: Data>(&mut self, step: &StepRef, body: MakeStep<'_, V>) -> Added {
        let scope = self.scope(named_steps(step.uses()), step.on_failure);
        let after: Vec<_> = step.needs.iter().filter_map(|need| self.added[need.value].clone()).collect();
        let with_policies = |scope: Derived<Scope>| with_step_policies(body(scope.clone()), step, scope);
        let owned = step.clone();
        let Some(for_each) = &step.for_each else {
            let built = with_policies(scope).after(after);
            let handle =
                if step.on_failure { self.builder.on_failure(built) } else { self.builder.add(built) };
            return Ok(handle
                .settled()
                .map(move |settled| ended_step(&owned, settled, Option::unwrap_or_default)));
        };
        let list = scope.clone().try_map({
            let step = step.clone();
            let render = deferrable(move |scope| render_items(&step, scope));
            move |scope| render(scope).and_then(after_moving_if_wide)
        });
        let item_step = |item: Handle<Scope>| -> Step<V, Json, Maybe> {
            let mut built = with_policies(item.map(|scope| scope));
            if let Some(concurrency) = for_each.concurrency.or(step.default_concurrency()) {
                built = built.concurrency(concurrency as usize);
            }
            if let Some(max_failures) = for_each.max_failures {
                built = built.max_failures(max_failures as usize);
            }
            built
        };
        let journals_list = can_change_on_restart(step, for_each.list.uses());
        if step.on_failure {
            // The engine's on_failure steps do not fan out, but a flow nested in one does.
            let (mut inner, given) = Flow::builder::<(Value, Scope)>(&*step.name);
            let inner_items = (given.map(|(list, _)| list), given.map(|(_, scope)| scope));
            let replies = for_each_with(&mut inner, inner_items, journals_list, item_scopes, item_step);
            let nested = Step::nested(&*step.name, (list, scope), &inner.build(replies)?);
            let handle = self.builder.on_failure(nested.after(after));
            return Ok(handle.settled().map(move |settled| ended_step(&owned, settled, list_of)));
        }
        let handle = for_each_with(&mut self.builder, (list, scope), journals_list, item_scopes, |item| {
            item_step(item).after(after)
        });
        Ok((handle.settled(), items_of::<Scope, _>(handle)).map(move |(mut settled, items)| {
            let failures = std::mem::take(&mut settled.failures).into_iter().map(|(index, error)| {
                Value::object([
                    ("index", index.into()),
                    ("item", items[index].item.clone()),
                    ("error", error_value(Some(&format!("{}/{index}", owned.name)), &error)),
                ])
            });
            EndedStep { failures: Some(Value::list(failures)), ..ended_step(&owned, settled, list_of) }
        }))
    }
}

fn ended_step<T>(step: &StepRef, settled: Settled<T>, to_json: fn(T) -> Json) -> EndedStep {
    let Json { value, head, .. } = settled.value.map(to_json).unwrap_or_default();
    EndedStep {
        index: step.index,
        name: Arc::clone(&step.name),
        value,
        outcome: settled.outcome,
        error: settled.error,
        head,
        failures: None,
    }
}

/// The value of a fan-out, in which an item that was skipped is null.
fn list_of(replies: Vec<Option<Json>>) -> Json {
    Value::list(replies.into_iter().map(|reply| reply.unwrap_or_default().value)).into()
}

/// Whether a value with these uses can come out differently after a restart, and so must be journalled.
///
/// The values of steps are in the journal. `env` is not, and neither is the output of an inlined flow.
fn can_change_on_restart<'a>(user: &StepRef, mut uses: impl Iterator<Item = Use<'a>>) -> bool {
    let reads_env = |inner: &Arc<Definition>| {
        let mut uses = inner.output_uses().chain(inner.returns().flat_map(|(_, output)| output.uses()));
        uses.any(|found| matches!(found.name, Name::Env(_)))
    };
    let runs_flow = |inner: &Arc<Definition>| inner.actions().any(|action| action.nested().is_some());
    let can_change = |step: &StepDefinition| {
        step.action.nested().is_some_and(|inner| reads_env(inner) || runs_flow(inner))
    };
    uses.any(|found| match found.name {
        Name::Env(_) => true,
        Name::Step(index) => can_change(&user.file.steps[*index]),
        Name::Previous => can_change(user),
        _ => false,
    })
}

fn item_scopes(list: &Value, scope: &Scope) -> Vec<Scope> {
    let Value::List(items) = list else { return Vec::new() };
    items.iter().enumerate().map(|(index, item)| scope.for_item(index, item)).collect()
}

/// Holds back a long list until its run has left the runtime's threads, if that run can.
fn after_moving_if_wide(list: Value) -> Result<Value, StepError> {
    static LEAST_WIDE: usize = 50_000;
    if matches!(&list, Value::List(items) if items.len() >= LEAST_WIDE) {
        defer(std::ptr::from_ref(&LEAST_WIDE).addr(), || move_for_fan_out().map(Ok)).transpose()?;
    }
    Ok(list)
}

/// Renders the list of a `for_each`.
fn render_items(step: &StepRef, scope: &Scope) -> Result<Value, StepError> {
    let Some(for_each) = &step.for_each else { return Ok(Value::list([])) };
    let limit = scope.limits().items;
    let message = match for_each.list.render(scope) {
        Ok(Value::List(items)) if items.len() <= limit => {
            let mut list = Value::List(items);
            keep(&mut list);
            return Ok(list);
        }
        Ok(Value::List(items)) => {
            format!("`for_each` has {} items, more than the limit of {limit}", items.len())
        }
        Ok(other) => {
            format!("`for_each` needs a list, but {} is {}", for_each.list.display_name(), other.kind())
        }
        Err(error) => error.to_string(),
    };
    // `when` applies to each item, but a `when` that reads no item also guards the list itself.
    if let Some(when) = &step.when
        && !when.uses().any(|found| matches!(found.name, Name::Item | Name::Index))
        && matches!(when.is_true(scope), Ok(false))
    {
        return Ok(Value::list([]));
    }
    Err(scope.permanent_error(message))
}

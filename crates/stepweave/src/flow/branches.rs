//! Choosing what runs: one of two steps, or nothing more.

use std::future::ready;
use std::sync::Arc;

use super::needs::dependencies_of;
use super::{Always, Derived, FlowBuilder, Handle, Needs, Presence, Step};
use crate::plan::{Output, Return, Source, StepDef, View};
use crate::status::Outcome;
use crate::value::{Data, ValueType, peek};

impl<T: Data> Step<T, T> {
    /// A step that ends its flow in success, with `output` as the flow's output. Give it a [`when`](Self::when).
    ///
    /// Nothing is undone. Running steps are stopped, and whatever has not ended is skipped. In a nested flow, only that
    /// flow ends.
    ///
    /// Each [write](Self::writes) of the flow must come before this step or [`after`](Self::after) it, and `T` must be the
    /// type of the flow's output. Otherwise [`build`](FlowBuilder::build) fails.
    ///
    /// ```
    /// # use stepweave::{Flow, Needs, Outcome, Step};
    /// # async fn ask_manager(_amount: u32) -> std::io::Result<bool> { Ok(false) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let (mut flow, amount) = Flow::builder::<u32>("expense");
    /// let small = flow.add(Step::returning("small", ().map(|()| true)).when(amount.map(|amount| amount < 100)));
    /// let ask = Step::new("ask", amount, async |_cx, amount| Ok(ask_manager(amount).await?));
    /// let approved = flow.add(ask.writes().after(small));
    ///
    /// let run = flow.build(approved)?.run(20).await;
    /// assert_eq!(run.report().step("ask").unwrap().outcome, Outcome::Skipped);
    /// assert!(run.into_result()?);
    /// # Ok(())
    /// # }
    /// ```
    pub fn returning(name: impl Into<String>, output: impl Needs<Values = T>) -> Self {
        let mut step = Self::new(name, output, |_, output| ready(Ok(output))).read_only();
        step.def.returns = Some(Return::WithValue);
        step
    }
}

/// Makes a step's success end its flow. The flow's usual output is then read, and must read steps through
/// [`Handle::settled`], since those that were skipped have no value. The step must not wait for anything.
pub fn with_return<V, T, P>(mut step: Step<V, T, P>) -> Step<V, T, P> {
    step.def.returns = Some(Return::WithUsualOutput);
    step
}

impl<I: Data> FlowBuilder<I> {
    /// Adds two steps, of which exactly one runs and the other is skipped. Gives the handle of the one that ran.
    ///
    /// `condition` is read once, when all that `then` needs has ended. For a branch of several steps, use
    /// [`Step::nested`].
    ///
    /// ```
    /// # use stepweave::{Flow, Needs, Step};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let (mut flow, grams) = Flow::builder::<u32>("shipping");
    /// let cents = flow.if_else(
    ///     grams.map(|grams| grams > 2000),
    ///     Step::new("freight", grams, async |_cx, grams| Ok(900 + grams / 10)),
    ///     Step::new("post", (), async |_cx, ()| Ok(450)),
    /// );
    /// assert_eq!(flow.build(cents)?.run(300).await.into_result()?, 450);
    /// # Ok(())
    /// # }
    /// ```
    pub fn if_else<A: Data, B: Data, T: Data>(
        &mut self,
        condition: impl Needs<Values = bool>,
        then: Step<A, T>,
        otherwise: Step<B, T>,
    ) -> Handle<T> {
        // The second step asks what became of the first. Reading the condition again might give another answer.
        let then = dependencies_of(&self.add(then.when(condition)));
        let source = then[0].source;
        let was_skipped = Derived::new(then, move |view| {
            Ok(view.step(source).is_some_and(|id| view.record.nodes[id].outcome == Outcome::Skipped))
        });
        let otherwise = dependencies_of(&self.add(otherwise.when(was_skipped)));
        let Source::Step(position) = otherwise[0].source else { unreachable!("`add` gives a step's handle") };
        self.handle::<T, Always>(Source::Either(position))
    }
}

/// Names a step that returns something other than an `O`, if there is one.
pub(super) fn wrong_return<O: Data>(steps: &[Arc<StepDef>]) -> Option<String> {
    let output = ValueType::of::<O>();
    let step = steps
        .iter()
        .find(|step| step.returns == Some(Return::WithValue) && step.value_type.id != output.id)?;
    Some(format!(
        "step `{}`: it returns a `{}`, but the flow's output is a `{}`",
        step.name, step.value_type.name, output.name
    ))
}

/// The output of a flow with these steps: the value of a step that has returned one, or else `usual`.
pub(super) fn output_of<N: Needs>(steps: &[Arc<StepDef>], usual: N) -> Box<dyn Output> {
    if steps.iter().all(|step| step.returns != Some(Return::WithValue)) {
        return Box::new(usual);
    }
    Box::new(Derived::new(Vec::new(), move |view: &View<'_>| {
        let record = view.record;
        match record.nodes[view.node].returned_by() {
            Some(id) if record.def(id).returns == Some(Return::WithValue) => {
                Ok(Always::read::<N::Values>(peek(&record.nodes[id].data.value)))
            }
            _ => usual.read(view),
        }
    }))
}

//! Builds a case's flow through the public API. Each step is given the sum of the values that it needs, and a
//! round that of the round before too.

use std::time::Duration;

use stepweave::unstable::compiler::{EndedRound, Next, Until, keep_all_as, loop_deciding, wait_step};
use stepweave::{
    Breaker, Data, Derived, Flow, FlowBuilder, Handle, Maybe, Needs, Pool, Retry, RetryBudget, Round, Step,
};

use crate::backend::{Backend, Role, ms};
use crate::case::{Body, Case, FlowPlan, SIGNALS, StepPlan, Tries, Wait};

pub const OPEN_FOR: Duration = Duration::from_millis(20);

/// What a case's steps share.
pub struct Kit {
    pub backend: Backend,
    pub pools: Vec<Pool>,
    pub breaker: Breaker,
    budget: RetryBudget,
    keeps_last: bool,
}

impl Kit {
    pub fn new(case: &Case) -> Self {
        let pools = case.pools.iter().map(|plan| {
            let pool = Pool::builder("pool").limit(plan.limit).queue(plan.queue).when_full(plan.when_full);
            plan.spacing.into_iter().fold(pool, |pool, spacing| pool.rate(1, ms(spacing))).build().unwrap()
        });
        let breaker = Breaker::builder("breaker").min_calls(2).open_for(OPEN_FOR).probes(case.probes);
        Self {
            backend: Backend::new(case),
            pools: pools.collect(),
            breaker: breaker.build().unwrap(),
            budget: RetryBudget::new(case.retry_budget, Duration::from_secs(24 * 60 * 60)),
            keeps_last: case.keeps_last,
        }
    }

    /// With the sum of all its steps, for an output.
    pub fn flow(&self, plan: &FlowPlan) -> (FlowBuilder<u64>, Derived<u64>) {
        let (mut flow, _) = Flow::builder::<u64>("random");
        let mut values = Vec::<Derived<u64>>::new();
        for step in &plan.steps {
            let needs = sum(step.needs.iter().map(|&need| values[need].clone()).collect());
            values.push(match step.body {
                Body::Loop { .. } | Body::Wait(_) => {
                    add(&mut flow, step, needs, |needs| self.control(step, needs))
                }
                _ => add(&mut flow, step, needs, |needs| self.work(step, needs)),
            });
        }
        if plan.alerts {
            let backend = self.backend.clone();
            flow.on_failure(Step::new("alert", (), move |cx, ()| backend.call(cx, Role::Alert, None)));
        }
        (plan.deadline.map(ms).into_iter().fold(flow, FlowBuilder::deadline), sum(values))
    }

    /// A loop or a wait.
    fn control(&self, plan: &StepPlan, needs: Derived<u64>) -> Step<(), u64> {
        let step = match plan.body {
            Body::Loop { ref round, .. } if matches!(round.body, Body::Wait(_)) => {
                self.rounds(plan, needs, |needs| self.control(round, needs))
            }
            Body::Loop { ref round, .. } => self.rounds(plan, needs, |needs| self.work(round, needs)),
            Body::Wait(wait) => {
                let until = needs.map(move |_| match wait {
                    Wait::Timer(time) => Until::Elapsed(ms(time)),
                    Wait::Signal(number) => Until::Signal(SIGNALS[number].into()),
                });
                wait_step(&plan.name, until)
            }
            _ => unreachable!("any other step is given a value"),
        };
        self.with_policies(plan, step)
    }

    /// A loop's value is that of its last round, whether or not it keeps the others.
    fn rounds<V>(
        &self,
        plan: &StepPlan,
        needs: Derived<u64>,
        round: impl FnOnce(Derived<u64>) -> Step<V, u64>,
    ) -> Step<(), u64> {
        let Body::Loop { rounds, every, .. } = plan.body else { unreachable!("only a loop has rounds") };
        let rounds = loop_deciding((), move |(), ended: EndedRound<'_, u64>| {
            let again = Next::Again { pause: ms(every), memo: String::new() };
            Ok(if ended.number + 1 == rounds { Next::Done } else { again })
        });
        let round = |given: Handle<Round<u64>>| {
            round((needs, given).map(|(sum, given)| sum + given.previous.unwrap_or(0)))
        };
        if self.keeps_last {
            rounds.keep_last(round)
        } else {
            keep_all_as(rounds, |values| values[values.len() - 1], round)
        }
    }

    fn work(&self, plan: &StepPlan, needs: Derived<u64>) -> Step<u64, u64> {
        let worker = self.backend.clone();
        let step = match &plan.body {
            Body::Flow(inner) => {
                let (flow, output) = self.flow(inner);
                Step::nested(&plan.name, needs, &flow.build(output).unwrap())
            }
            Body::Return => Step::returning(&plan.name, needs),
            _ => Step::new(&plan.name, needs, move |cx, sum| worker.call(cx, Role::Work, Some(sum))),
        };
        self.with_policies(plan, step)
    }

    fn with_policies<V: Data>(&self, plan: &StepPlan, step: Step<V, u64>) -> Step<V, u64> {
        let [undoer, rescuer] = std::array::from_fn(|_| self.backend.clone());
        let retry = |attempts| Retry::attempts(attempts).backoff(Duration::ZERO);
        let step = match plan.body {
            Body::Write { undo_attempts, undo_timeout } => step
                .undo(async move |cx, _, value| undoer.call(cx, Role::Undo, value).await.map(drop))
                .undo_retry(retry(undo_attempts))
                .undo_timeout(ms(undo_timeout)),
            Body::Commit => step.commit(),
            _ => step,
        };
        let mut step = match plan.tries {
            Tries::Once => step,
            Tries::Hedge { delay } => step.hedge(ms(delay)),
            Tries::Retry { attempts, attempt_timeout, has_budget } => {
                let retry = attempt_timeout.map(ms).into_iter().fold(retry(attempts), Retry::attempt_timeout);
                step.retry(if has_budget { retry.budget(&self.budget) } else { retry })
            }
        };
        step = plan.timeout.map(ms).into_iter().fold(step, Step::timeout);
        step = plan.pool.map(|pool| &self.pools[pool]).into_iter().fold(step, Step::pool);
        if plan.has_breaker {
            step = step.breaker(&self.breaker);
        }
        if plan.has_fallback {
            step = step.recover((), move |cx, (), _| rescuer.call(cx, Role::Fallback, None));
        }
        step
    }
}

/// Adds a step, or a fan-out of it, and gives its value.
fn add<V: Data>(
    flow: &mut FlowBuilder<u64>,
    plan: &StepPlan,
    needs: Derived<u64>,
    make: impl FnOnce(Derived<u64>) -> Step<V, u64>,
) -> Derived<u64> {
    let is_wanted = plan.is_wanted;
    let step = |needs| -> Step<V, u64, Maybe> {
        let step = make(needs).when(().map(move |()| is_wanted));
        if plan.is_optional { step.optional() } else { step }
    };
    let Some(fan_out) = plan.fan_out else { return flow.add(step(needs)).map(Option::unwrap_or_default) };
    let items = flow.for_each(needs.map(move |sum| vec![sum; fan_out.items]), |item| {
        let item = step(item.map(|sum| sum)).concurrency(fan_out.concurrency);
        fan_out.max_failures.into_iter().fold(item, Step::max_failures)
    });
    items.map(|items| items.into_iter().flatten().sum())
}

fn sum(values: Vec<Derived<u64>>) -> Derived<u64> {
    values.map(|values| values.iter().sum())
}

//! Builds a case's flow through the public API. Each step is given the sum of the values that it needs.

use std::time::Duration;

use stepweave::{Breaker, Derived, Flow, FlowBuilder, Maybe, Needs, Pool, Retry, RetryBudget, Step};

use crate::backend::{Backend, Role, ms};
use crate::case::{Body, Case, FlowPlan, StepPlan, Tries};

pub const OPEN_FOR: Duration = Duration::from_millis(20);

/// What a case's steps share.
pub struct Kit {
    pub backend: Backend,
    pub pools: Vec<Pool>,
    pub breaker: Breaker,
    budget: RetryBudget,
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
        }
    }

    /// With the sum of all its steps, for an output.
    pub fn flow(&self, plan: &FlowPlan) -> (FlowBuilder<u64>, Derived<u64>) {
        let (mut flow, _) = Flow::builder::<u64>("random");
        let mut values = Vec::<Derived<u64>>::new();
        for step in &plan.steps {
            let needs = sum(step.needs.iter().map(|&need| values[need].clone()).collect());
            values.push(match step.fan_out {
                None => flow.add(self.step(step, needs)).map(Option::unwrap_or_default),
                Some(fan_out) => {
                    let items = flow.for_each(needs.map(move |sum| vec![sum; fan_out.items]), |item| {
                        let item = self.step(step, item.map(|sum| sum)).concurrency(fan_out.concurrency);
                        fan_out.max_failures.into_iter().fold(item, Step::max_failures)
                    });
                    items.map(|items| items.into_iter().flatten().sum())
                }
            });
        }
        if plan.alerts {
            let backend = self.backend.clone();
            flow.on_failure(Step::new("alert", (), move |cx, ()| backend.call(cx, Role::Alert, None)));
        }
        (plan.deadline.map(ms).into_iter().fold(flow, FlowBuilder::deadline), sum(values))
    }

    fn step(&self, plan: &StepPlan, needs: Derived<u64>) -> Step<u64, u64, Maybe> {
        let [worker, undoer, rescuer] = std::array::from_fn(|_| self.backend.clone());
        let step = match &plan.body {
            Body::Flow(inner) => {
                let (flow, output) = self.flow(inner);
                Step::nested(&plan.name, needs, &flow.build(output).unwrap())
            }
            _ => Step::new(&plan.name, needs, move |cx, sum| worker.call(cx, Role::Work, Some(sum))),
        };
        let retry = |attempts| Retry::attempts(attempts).backoff(Duration::ZERO);
        let step = match plan.body {
            Body::Write { undo_attempts, undo_timeout } => step
                .undo(async move |cx, _, value| undoer.call(cx, Role::Undo, value).await.map(drop))
                .undo_retry(retry(undo_attempts))
                .undo_timeout(ms(undo_timeout)),
            Body::Commit => step.commit(),
            Body::Read | Body::Flow(_) => step,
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
        let is_wanted = plan.is_wanted;
        let step = step.when(().map(move |()| is_wanted));
        if plan.is_optional { step.optional() } else { step }
    }
}

fn sum(values: Vec<Derived<u64>>) -> Derived<u64> {
    values.map(|values| values.iter().sum())
}

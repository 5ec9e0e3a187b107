//! The fan with a retry, a breaker and a pool on each step, beside the same from backon, recloser and a semaphore.

use backon::{ExponentialBuilder, Retryable};
use recloser::{AsyncRecloser, Recloser};
use stepweave::{Breaker, Flow, Pool, Step, StepError};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::measure::{Effort, Figure, on_cores, runtime};
use crate::work::{IN_FLIGHT, LIMIT, drive, of_fan, run, work};

const ATTEMPTS: u32 = 3;
/// Enough that no call queues. None fails either, so this is the cost of policies on a healthy day.
const SLOTS: usize = 3 * IN_FLIGHT as usize;

fn fan() -> &'static Flow<u64, u64> {
    fn guarded<V: stepweave::Data>(step: Step<V, u64>, breaker: &Breaker, pool: &Pool) -> Step<V, u64> {
        step.timeout(LIMIT).retry(ATTEMPTS).breaker(breaker).pool(pool)
    }
    let breaker = Breaker::builder("backend").build().expect("the breaker is valid");
    let pool = Pool::builder("backend").limit(SLOTS).build().expect("the pool is valid");
    let (mut flow, input) = Flow::builder::<u64>("fan");
    let leaf = |name| Step::new(name, input, |_, value| work(value));
    let [a, b, c] = ["a", "b", "c"].map(|name| flow.add(guarded(leaf(name), &breaker, &pool)));
    let join = Step::new("join", (a, b, c), |_, (a, b, c)| work(a + b + c));
    let join = flow.add(guarded(join, &breaker, &pool));
    Box::leak(Box::new(flow.build(join).expect("the fan is valid")))
}

struct Backend {
    breaker: AsyncRecloser,
    slots: Semaphore,
}

impl Backend {
    fn new() -> &'static Self {
        Box::leak(Box::new(Self { breaker: Recloser::default().into(), slots: Semaphore::new(SLOTS) }))
    }

    /// The order is a step's: timeout > retry > breaker > pool > the work.
    async fn call(&self, input: u64) -> Result<u64, StepError> {
        let attempt = || {
            self.breaker.call(async move {
                let _slot = self.slots.acquire().await?;
                work(input).await
            })
        };
        let backoff = ExponentialBuilder::new().with_max_times(ATTEMPTS as usize - 1).with_jitter();
        let attempts = attempt.retry(backoff).when(|error| matches!(error, recloser::Error::Inner(_)));
        timeout(LIMIT, attempts).await?.map_err(|error| match error {
            recloser::Error::Inner(error) => error,
            recloser::Error::Rejected => "the breaker is open".into(),
        })
    }

    async fn fan(&self, input: u64) -> Result<u64, StepError> {
        let (a, b, c) = tokio::try_join!(self.call(input), self.call(input), self.call(input))?;
        self.call(a + b + c).await
    }
}

pub fn compare(Effort { rounds, runs, .. }: Effort) -> Vec<Figure> {
    let (flow, backend) = (fan(), Backend::new());
    let on = |cores| {
        let (runtime, runs) = (runtime(cores), runs / 2);
        Figure::of_cpu(
            on_cores("policy_cpu_vs_handwritten", cores),
            rounds,
            || drive(&runtime, runs, of_fan, move |input| run(flow, input)),
            || drive(&runtime, runs, of_fan, move |input| backend.fan(input)),
        )
    };
    [1, 2].map(on).into()
}

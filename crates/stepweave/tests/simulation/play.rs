//! Runs a case to its end, and sees that nothing is left behind.

use std::time::Duration;

use futures_util::future::join_all;
use stepweave::{BreakerState, Flow, PoolStats, Report, RunOptions, Signal, Signals, Step, TraceId};
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TryRecvError::Disconnected;
use tokio::time::{Instant, sleep, timeout};

use crate::backend::{Call, CallerNumber, SIGNAL_VALUE, ms};
use crate::case::{Caller, Case, SIGNALS};
use crate::flows::{Kit, OPEN_FOR};

/// On the paused clock, only a run that hangs takes this long.
const FOR_EVER: Duration = Duration::from_secs(60 * 60);

pub struct Played {
    /// One for each caller.
    pub runs: Vec<Ended>,
    pub calls: Vec<Call>,
    pub pools: Vec<PoolStats>,
}

pub struct Ended {
    pub report: Report,
    /// Unless the run has none, or its caller dropped it.
    pub output: Option<u64>,
    /// Whether each of the signals was accepted, if it was sent.
    pub accepted: Accepted,
}

pub type Accepted = [Option<bool>; SIGNALS.len()];

pub fn play(case: &Case) -> Played {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async { timeout(FOR_EVER, play_out(case)).await.expect("a run hangs") })
}

async fn play_out(case: &Case) -> Played {
    let (kit, (ends, mut ended)) = (Kit::new(case), mpsc::unbounded_channel());
    let (flow, output) = kit.flow(&case.flow);
    let flow = flow.on_end(move |report| ends.send(report.clone()).unwrap()).build(output).unwrap();
    let callers = case.callers.iter().enumerate();
    let outputs = join_all(callers.map(|(number, &caller)| tokio::spawn(call(flow.clone(), number, caller))));
    let outputs = outputs.await;
    drop(flow);
    let mut reports = Vec::new();
    while reports.len() < outputs.len() {
        reports.push(ended.recv().await.expect("the hook is called for each run"));
    }
    // No time passes, or the paused clock would wait out a task that has been left to sleep.
    tokio::task::yield_now().await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0, "a task is left alive");
    assert_eq!(ended.try_recv().err(), Some(Disconnected), "a run has ended twice, or is still held");
    reports.sort_by_key(|report| report.trace_id.to_string());

    let pools = kit.pools.iter().map(|pool| pool.stats()).collect();
    every_permit_is_back(case, &kit).await;
    let runs = reports.into_iter().zip(outputs).map(|(report, answers)| {
        let (output, accepted) = answers.unwrap();
        Ended { report, output, accepted }
    });
    Played { runs: runs.collect(), calls: kit.backend.into_calls(), pools }
}

/// Runs the flow, and sends it signals until the caller has its answer or has left.
async fn call(flow: Flow<u64, u64>, number: usize, caller: Caller) -> (Option<u64>, Accepted) {
    sleep(ms(caller.arrives)).await;
    let signals = &Signals::new();
    let mut accepted = Accepted::default();
    let senders =
        SIGNALS.into_iter().zip(caller.signals).zip(&mut accepted).map(async |((name, at), accepted)| {
            if let Some(at) = at {
                sleep(ms(at)).await;
                *accepted = Some(signals.send(&Signal::new(name), SIGNAL_VALUE).is_ok());
            }
            std::future::pending::<()>().await;
        });
    let output = tokio::select! {
        biased;
        _ = join_all(senders) => unreachable!("the senders never end"),
        output = run(flow, number, caller, signals) => output,
    };
    (output, accepted)
}

async fn run(flow: Flow<u64, u64>, number: usize, caller: Caller, signals: &Signals) -> Option<u64> {
    let options = RunOptions::new().trace_id(trace_id(number)).value(CallerNumber(number)).signals(signals);
    let deadline = caller.deadline.map(|deadline| Instant::now() + ms(deadline));
    let options = deadline.into_iter().fold(options, RunOptions::deadline);
    let run = match caller.leaves.map(ms) {
        None => flow.run_with(0, options).await,
        Some(patience) if caller.drops => timeout(patience, flow.run_with(0, options)).await.ok()?,
        Some(patience) => flow.run_with(0, options.cancel_on(sleep(patience))).await,
    };
    run.into_result().ok()
}

/// A breaker closes only when all its probes have succeeded, so one that was never returned would show.
async fn every_permit_is_back(case: &Case, kit: &Kit) {
    sleep(OPEN_FOR).await;
    if kit.breaker.state() == BreakerState::Closed {
        return;
    }
    let (mut flow, input) = Flow::builder::<()>("probe");
    let probe = flow.add(Step::new("probe", input, async |_, ()| Ok(())).breaker(&kit.breaker));
    let flow = flow.build(probe).unwrap();
    for _ in 0..case.probes {
        flow.run(()).await.into_result().expect("the breaker lets a probe through");
    }
    assert_eq!(kit.breaker.state(), BreakerState::Closed);
}

pub fn trace_id(caller: usize) -> TraceId {
    TraceId::parse(&format!("{:032x}", caller + 1)).unwrap()
}

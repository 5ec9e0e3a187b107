//! Steps that are always ready, and so spend all of Tokio's budget each time that they are polled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use stepweave::{Flow, Step, StepError};

use crate::support::*;

/// The paused clock does not move while anything is busy, so this moves it, for at most a second.
fn keep_the_clock_moving() {
    tokio::spawn(async {
        for _ in 0..1000 {
            tokio::time::advance(ms(1)).await;
        }
    });
}

async fn spin() -> Result<u32, StepError> {
    let began = tokio::time::Instant::now();
    while began.elapsed() < ms(900) {
        tokio::task::coop::consume_budget().await;
    }
    Ok(0)
}

#[tokio::test(start_paused = true)]
async fn a_busy_step_times_out() {
    keep_the_clock_moving();
    let (mut flow, _) = Flow::builder::<()>("busy");
    flow.add(Step::new("busy", (), |_, ()| spin()).timeout(ms(50)));
    assert_eq!(message(&flow.build(()).unwrap().run(()).await), "step `busy` failed: timed out after 50ms");
}

#[tokio::test(start_paused = true)]
async fn a_busy_step_does_not_starve_the_steps_after_it() {
    for siblings in [1, 20] {
        keep_the_clock_moving();
        let (mut flow, _) = Flow::builder::<()>("busy");
        flow.add(Step::new("busy", (), |_, ()| spin()).timeout(ms(400)).optional());
        for number in 0..siblings {
            flow.add(Step::new(format!("calm-{number}"), (), |_, ()| after(20, ())).timeout(ms(300)));
        }
        flow.build(()).unwrap().run(()).await.into_result().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_call_is_hedged() {
    keep_the_clock_moving();
    let (calls, (mut flow, _)) = (Arc::new(AtomicU32::new(0)), Flow::builder::<()>("busy"));
    let body = async move |_, ()| match calls.fetch_add(1, Ordering::SeqCst) {
        0 => spin().await,
        _ => after(20, 2).await,
    };
    let call = flow.add(Step::new("call", (), body).hedge(ms(20)));
    assert_eq!(flow.build(call).unwrap().run(()).await.into_result().unwrap(), 2);
}

//! Thread pools. Which job gets a thread is checked against the JDK itself, in `jdk`.
//!
//! A paused clock jumps whenever the runtime is idle, even while a pool's thread works. So these tests block on a
//! gate until the threads are where they should be, and only then let time pass.

mod jobs;
mod steps;
#[path = "../support/mod.rs"]
mod support;

use stepweave::{Task, ThreadPool, ThreadPoolBuilder};

use self::support::{Gate, PATIENCE};

fn one_thread() -> ThreadPoolBuilder {
    ThreadPool::builder("cpu").core(1)
}

/// A job that holds its thread until the gate opens.
fn hold(pool: &ThreadPool, gate: &Gate) -> Task<()> {
    let gate = gate.clone();
    let job = pool.submit("holder", move |_cx| {
        gate.pass();
        Ok(())
    });
    job.unwrap()
}

fn drain(pool: &ThreadPool) {
    pool.shutdown();
    assert!(pool.blocking_await_termination(PATIENCE));
}

fn thread_name() -> String {
    std::thread::current().name().unwrap_or_default().to_owned()
}

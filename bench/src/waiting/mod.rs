//! Runs that wait or loop, through `stepweave serve` on SQLite. Each part checks what its backend was sent.

mod parked;
mod server;
mod sync;
mod timers;

use crate::measure::runtime;

/// How much each part does.
pub struct Sizes {
    pub parked: usize,
    pub timers: usize,
    pub records: usize,
}

/// Prints each figure as soon as it is known. A part whose size is 0 is left out.
pub fn measure(sizes: &Sizes) {
    runtime(1).block_on(async {
        if sizes.parked > 0 {
            parked::measure(sizes.parked).await;
        }
        if sizes.timers > 0 {
            timers::measure(sizes.timers).await;
        }
        if sizes.records > 0 {
            sync::measure(sizes.records).await;
        }
    });
}

fn print(key: &str, value: f64) {
    println!("{key:<39} {value:>12.2}");
}

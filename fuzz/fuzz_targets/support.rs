//! What the targets share.

use stepweave_file::Limits;

/// Low enough that an input which reaches one is still quick.
pub fn limits() -> Limits {
    Limits::default().items(50).expression_work(20_000).value_size(1 << 18)
}

/// Runs a future on the paused clock. The runtime has no sockets, so nothing can be sent.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime can be made").block_on(future)
}

//! A sync that reads a page and writes it, round by round, and is killed halfway.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use reqwest::StatusCode;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::print;
use super::server::Site;

const RECORDS_A_PAGE: usize = 1000;
const RECORD_BYTES: usize = 1400;
const PATIENCE: Duration = Duration::from_hours(1);

struct Backend {
    records: usize,
    reads: Vec<AtomicUsize>,
    writes: Vec<AtomicUsize>,
    is_halfway: Notify,
}

impl Backend {
    /// A page's records, as a JSON list.
    fn list(&self, page: usize) -> String {
        let record = |id| {
            let start = format!(r#"{{"id":{id},"email":"user{id}@example.com","active":true,"note":""#);
            format!(r#"{start}{}"}}"#, "n".repeat(RECORD_BYTES - start.len() - 2))
        };
        let ids = page * RECORDS_A_PAGE..self.records.min((page + 1) * RECORDS_A_PAGE);
        format!("[{}]", Vec::from_iter(ids.map(record)).join(","))
    }
}

async fn read(State(backend): State<Arc<Backend>>, Path(page): Path<usize>) -> impl IntoResponse {
    backend.reads[page].fetch_add(1, Ordering::Relaxed);
    let has_more = page + 1 < backend.reads.len();
    (
        [(CONTENT_TYPE, "application/json")],
        format!(r#"{{"records":{},"has_more":{has_more}}}"#, backend.list(page)),
    )
}

/// The first write of the middle page is applied and never answered, which is the worst moment for a crash.
async fn write(State(backend): State<Arc<Backend>>, Path(page): Path<usize>, body: String) -> StatusCode {
    if body != backend.list(page) {
        return StatusCode::UNPROCESSABLE_ENTITY;
    }
    if backend.writes[page].fetch_add(1, Ordering::Relaxed) == 0 && page == backend.writes.len() / 2 {
        backend.is_halfway.notify_one();
        std::future::pending::<()>().await;
    }
    StatusCode::NO_CONTENT
}

pub async fn measure(records: usize) {
    let counters = || Vec::from_iter((0..records.div_ceil(RECORDS_A_PAGE)).map(|_| AtomicUsize::new(0)));
    let backend =
        Arc::new(Backend { records, reads: counters(), writes: counters(), is_halfway: Notify::new() });
    let site = Site::new(
        Router::new().route("/pages/{page}", get(read).put(write)).with_state(Arc::clone(&backend)),
    )
    .await;
    let server = site.start().await;
    let began = Instant::now();
    server.post("/syncs", StatusCode::ACCEPTED).await;
    tokio::select! {
        () = backend.is_halfway.notified() => {}
        () = server.finish("sync", 1) => panic!("the sync ended before its middle page"),
    }
    let first_peak = server.peak_mib();
    drop(server);

    let server = site.start().await;
    timeout(PATIENCE, server.finish("sync", 1)).await.expect("the sync ends");
    let counts = backend
        .reads
        .iter()
        .zip(&backend.writes)
        .map(|(reads, writes)| [reads, writes].map(|calls| calls.load(Ordering::Relaxed)));
    assert!(counts.clone().all(|calls| !calls.contains(&0)), "a page was left out");
    print("sync_records", records as f64);
    print("sync_seconds", began.elapsed().as_secs_f64());
    print("sync_pages_repeated", counts.filter(|calls| *calls != [1, 1]).count() as f64);
    print("sync_peak_mib", first_peak.max(server.peak_mib()));
    print("sync_store_mib", site.store_mib());
}

//! Stored runs a second, beside all the commits that the disk can sync.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use stepweave_durable::{Store, Submit};
use tokio::task::JoinSet;

use crate::measure::{Effort, Figure, runtime};
use crate::programs::built;
use crate::work::{chain, of_chain};

const IN_FLIGHT: usize = 64;

async fn runs_a_second(path: &Path, time: Duration) -> f64 {
    let mut builder = Store::sqlite(path);
    let flow = builder.register(chain()).expect("the chain can be stored");
    let (store, mut callers) = (builder.open().await.expect("the store opens"), JoinSet::new());
    let began = Instant::now();
    for (store, flow) in std::iter::repeat_n((store.clone(), flow), IN_FLIGHT) {
        callers.spawn(async move {
            let mut runs = 0;
            while began.elapsed() < time {
                let id = store.submit(&flow, &runs, Submit::new()).await.expect("the run is accepted");
                assert_eq!(store.wait(id).await.and_then(|run| run.output()), Ok(of_chain(runs)));
                runs += 1;
            }
            runs
        });
    }
    let rate = callers.join_all().await.into_iter().sum::<u64>() as f64 / began.elapsed().as_secs_f64();
    store.shutdown(Duration::ZERO).await;
    rate
}

fn commits_a_second(path: &Path, time: Duration) -> rusqlite::Result<f64> {
    let db = Connection::open(path)?;
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (number INTEGER)")?;
    let (mut insert, began, mut commits) = (db.prepare("INSERT INTO rows VALUES (?)")?, Instant::now(), 0);
    while began.elapsed() < time {
        commits += insert.execute([commits as i64])?;
    }
    Ok(commits as f64 / began.elapsed().as_secs_f64())
}

pub fn compare(Effort { long_rounds, time, .. }: Effort) -> Vec<Figure> {
    let round = |_| {
        // The system's own temporary folder may be in memory.
        let folder = tempfile::tempdir_in(built("")).expect("the build folder can be written");
        let ours = runtime(1).block_on(runs_a_second(&folder.path().join("runs.db"), time));
        (ours, commits_a_second(&folder.path().join("rows.db"), time).expect("the disk works"))
    };
    vec![Figure::ratio("durable_runs_vs_commit_limit", "a second", (0..long_rounds).map(round))]
}

//! Stored runs of four HTTP steps through `stepweave serve`, beside the same as a DBOS workflow on PostgreSQL.
//!
//! Both sides sync each step's result before the next step, and a run's outcome before its answer. Each has the same
//! cores for its server and its database: first one to itself, and then two that it shares with nginx and wrk.

mod postgres;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::TempDir;

use self::postgres::Postgres;
use crate::measure::{Effort, Figure, on_cores};
use crate::nginx::Backend;
use crate::programs::{BOTH_CORES, on};
use crate::server::Server;
use crate::wrk;

const LOAD_CORE: &str = "0";
const ANSWER: &str = r#"{"name":"Ann Example","order":1005,"paid":1255}"#;
/// Node's compiler needs some thousands of runs to reach its speed.
const WARM_UP: Duration = Duration::from_secs(8);
/// The runs that wrk leaves under way must not take the other side's time.
const PAUSE: Duration = Duration::from_millis(500);

pub fn compare(effort: Effort) -> Vec<Figure> {
    let backend = Backend::start(LOAD_CORE);
    let figure = |(count, cores)| {
        Figure::ratio(on_cores("stored_rps_vs_dbos", count), "a second", rounds(cores, &backend, effort))
    };
    [(1, "1"), (2, BOTH_CORES)].map(figure).into()
}

/// Our runs a second and DBOS's, in each round.
fn rounds(cores: &str, backend: &Backend, Effort { long_rounds, time, .. }: Effort) -> Vec<(f64, f64)> {
    let folder = folder_on_disk();
    let store = folder.path().join("runs.db");
    fs::write(folder.path().join("order.yaml"), include_str!("order.yaml"))
        .expect("the folder can be written");
    let mut serve = Server::stepweave(cores, folder.path());
    let ours = Server::start(serve.arg("--store").arg(&store).env("SHOP_URL", &backend.url), 2);

    let postgres = Postgres::start(cores);
    let mut node = on(cores, "node");
    node.arg(std::env::var("PEER_ON_DBOS").expect("`bench/run` says where DBOS is installed"));
    let dbos = Server::start(node.env("SHOP_URL", &backend.url).env("DATABASE_URL", postgres.url()), 1);

    let load = |server, time| orders_a_second(server, folder.path(), time);
    let our_warm_up = load(&ours, time) * time.as_secs_f64();
    let their_warm_up = load(&dbos, WARM_UP) * WARM_UP.as_secs_f64();
    let rounds = Vec::from_iter((0..long_rounds).map(|_| (load(&ours, time), load(&dbos, time))));
    ours.stop();
    dbos.stop();

    // A side that answered without storing would have fewer.
    let stored_by_dbos =
        postgres.select("SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'");
    let (our_rates, their_rates): (Vec<_>, Vec<_>) = rounds.iter().copied().unzip();
    let stored_by_dbos = stored_by_dbos.parse().expect("it is a count");
    for (stored, warm_up, rates) in
        [(succeeded_runs(&store), our_warm_up, our_rates), (stored_by_dbos, their_warm_up, their_rates)]
    {
        let answered = warm_up + rates.iter().sum::<f64>() * time.as_secs_f64();
        assert!(f64::from(stored) >= answered, "{answered} runs were answered, and {stored} stored");
    }
    rounds
}

/// Checks every answer. `folder` is for wrk's files.
fn orders_a_second(server: &Server, folder: &Path, time: Duration) -> f64 {
    let (script, wrong) = (folder.join("order.lua"), folder.join("wrong-answer"));
    let lua = format!(
        "wrk.method = 'POST'
         function response(status, headers, body)
             if body ~= '{ANSWER}' then io.open({wrong:?}, 'w'):write(body):close() end
         end"
    );
    fs::write(&script, lua).expect("the folder can be written");
    let load = wrk::load(LOAD_CORE, &format!("{}/users/1001/orders", server.urls[0]), Some(&script), time);
    assert_eq!(fs::read_to_string(wrong).ok(), None, "an answer was wrong");
    std::thread::sleep(PAUSE);
    load.rate
}

fn succeeded_runs(store: &Path) -> u32 {
    let sql = "SELECT count(*) FROM runs WHERE status = 'succeeded'";
    Connection::open(store).and_then(|db| db.query_row(sql, [], |row| row.get(0))).expect("the store opens")
}

/// The system's own temporary folder may be in memory, and PostgreSQL's user may not be able to reach the build folder.
fn folder_on_disk() -> TempDir {
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in("/var/tmp");
    folder.expect("/var/tmp can be written")
}

//! Durable runs, as their users see them.

macro_rules! store_test {
    ($test:item) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $test
    };
}

mod many_runs;
mod shop;
mod support;
mod test_clock;

// What any kind of store must do. `stepweave-temporal` runs these too.
mod actions;
mod callers;
mod environment;
mod file_signals;
mod find;
mod keys;
mod limits;
mod progress;
mod records;
mod recovery;
mod resolve;
mod runs;
mod signals;
mod stuck;
mod undo;
mod values;
mod waiting;
mod writes;

// What a store hands to a backend of another kind.
mod backend_seam;

// What the SQLite file must do.
mod backup;
mod clock;
mod cuts;
mod damage;
mod disk;
mod fatal_runs;
mod flow_steps;
mod full_disk;
mod grace;
mod large;
mod lookup;
mod loops;
mod lost_callers;
mod memory;
mod on_demand;
mod one_process;
mod operators_on_sqlite;
mod outages;
mod parking;
mod readers;
mod refusals;
mod runtimes;
mod saved;
mod saved_waits;
mod secrets;
mod services;

const LISTS_LAG: bool = false;

fn store_in(place: &support::Place) -> stepweave_durable::StoreBuilder {
    stepweave_durable::Store::sqlite(place.path())
}

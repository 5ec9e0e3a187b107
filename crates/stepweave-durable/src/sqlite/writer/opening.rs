//! Reads what the writer must know of a file, when the store opens or when its file is first needed.

use std::collections::{HashMap, HashSet};

use super::{PendingChange, Writer};
use crate::backend::StoreConfig;
use crate::clock::Clock;
use crate::error::StoreError;
use crate::sqlite::SqliteFile;
use crate::sqlite::database::Database;
use crate::sqlite::expiry::Sweeper;
use crate::sqlite::indexing::{index_old_runs, unindexed_up_to};
use crate::sqlite::lateness::Lateness;
use crate::sqlite::queues::Queues;
use crate::sqlite::readers::Readers;
use crate::sqlite::reads::{self, unreadable};
use crate::sqlite::request::{Change, RunChange};
use crate::sqlite::runner::Runner;
use crate::sqlite::suspects::Suspects;
use crate::sqlite::uptime::Uptime;
use crate::sqlite::waiters::Waiters;

/// What the writer reads when it opens a file.
struct Loaded {
    salt: Vec<u8>,
    process: i64,
    queues: Queues,
    uptime: Uptime,
    suspects: Suspects,
    withdrawals: Vec<PendingChange>,
}

impl Loaded {
    /// Also starts the indexing of any runs that an earlier release has left.
    fn from(db: &Database, config: StoreConfig, runner: &Runner) -> Result<Self, StoreError> {
        let read = || {
            let queues = Queues::read(db, config.recover)?;
            let (salt, process) =
                db.query_row("SELECT salt, random() FROM store", [], |row| row.try_into())?;
            let abandoned = reads::runs_of_lost_callers(db)?.into_iter();
            let withdrawals = abandoned.map(|id| PendingChange::of_writer(id, RunChange::Withdraw)).collect();
            let has_runs = !queues.by_flow.is_empty();
            let uptime =
                Uptime::open(db, runner.outages.clone(), runner.clock.clone(), config.recover, has_runs)?;
            let suspects = Suspects::open(db)?;
            if unindexed_up_to(db)? > 0 {
                runner.runtime.spawn(index_old_runs(db.readers.clone(), runner.requests.clone()));
            }
            queues.publish_gauges(None);
            Ok(Self { salt, process, queues, uptime, suspects, withdrawals })
        };
        read().map_err(unreadable)
    }
}

impl Writer {
    pub fn open(
        file: SqliteFile,
        config: StoreConfig,
        clock: Clock,
        runner: Runner,
        readers: &Readers,
    ) -> Result<Self, StoreError> {
        let SqliteFile { path, is_made_on_demand, commit_hook } = file;
        let open = if is_made_on_demand { Database::open_if_present } else { Database::open };
        let db = open(&path, readers)?;
        let Loaded { salt, process, queues, uptime, suspects, withdrawals } =
            Loaded::from(&db, config, &runner)?;
        Ok(Self {
            db,
            path,
            config,
            clock,
            commit_hook,
            salt,
            process,
            runner,
            queues,
            uptime,
            suspects,
            pending_progress: Vec::new(),
            pending_changes: withdrawals,
            running: HashMap::new(),
            running_ids: HashSet::new(),
            waiters: Waiters::default(),
            lateness: Lateness::new(),
            has_had_waiting_callers: false,
            is_draining: false,
            drain_waiters: Vec::new(),
            failure: None,
            has_failed_to_make_file: false,
            sweeper: Sweeper::new(config.retention),
        })
    }

    /// Moves a store that is made on demand to its file. Another process may have made that since, and left runs in it.
    pub(super) fn make_file(&mut self) -> Result<(), StoreError> {
        if self.db.file().is_none() {
            let db = Database::open(&self.path, &self.db.readers)?;
            let withdrawals;
            Loaded {
                salt: self.salt,
                process: self.process,
                queues: self.queues,
                uptime: self.uptime,
                suspects: self.suspects,
                withdrawals,
            } = Loaded::from(&db, self.config, &self.runner)?;
            self.db = db;
            self.pending_changes.extend(withdrawals);
            // This makes a commit due, which starts any such runs.
            self.sweeper = Sweeper::new(self.config.retention);
        }
        Ok(())
    }

    /// Only a new run or a record needs a file. Any other change is to a run, and finds none.
    pub(super) fn make_file_for(&mut self, change: &Change) -> Result<(), StoreError> {
        if !matches!(change, Change::Submit { .. } | Change::SwapRecord { .. }) {
            return Ok(());
        }
        self.make_file().inspect_err(|error| {
            if !std::mem::replace(&mut self.has_failed_to_make_file, true) {
                let message = "requests that need the store are refused until it can be opened";
                tracing::error!(target: "stepweave::store", error = error.to_string(), "{message}");
            }
        })
    }
}

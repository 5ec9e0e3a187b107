-- The key that a run gave up, by which a late signal still finds it.
ALTER TABLE runs ADD COLUMN freed_key TEXT;
CREATE INDEX runs_by_freed_key ON runs (flow, freed_key, caller_hash) WHERE freed_key IS NOT NULL;
-- The run's caller waits for its answer, and has neither its id nor a key.
ALTER TABLE runs ADD COLUMN caller_waits INTEGER NOT NULL DEFAULT 0;
-- The run is failing or cancelled, and takes only the signals that a wait has opened since. It is 2 if a retry ends that.
ALTER TABLE runs ADD COLUMN refuses_signals INTEGER NOT NULL DEFAULT 0;
-- When a run that has waits expires, and so takes no more signals.
ALTER TABLE runs ADD COLUMN expires_at INTEGER;

-- One row for each run whose status is 'waiting'. Such a run has no turn.
CREATE TABLE parked (
    run INTEGER PRIMARY KEY,
    flow TEXT NOT NULL,
    -- The largest integer if only a signal or a cancellation wakes the run.
    wake_at INTEGER NOT NULL,
    -- A random number of the process that parked the run, or that last asked for it.
    process INTEGER NOT NULL,
    -- A JSON list of the first names that the run waits for, to show to people.
    signals TEXT NOT NULL
) STRICT;

CREATE INDEX parked_by_wake_time ON parked (flow, wake_at);
CREATE INDEX parked_by_flow ON parked (flow);

-- How many parked runs each definition has, so that neither opening the store nor deleting definitions reads them all.
CREATE TABLE parked_counts (
    definition BLOB PRIMARY KEY,
    flow TEXT NOT NULL,
    runs INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TRIGGER count_parked AFTER INSERT ON parked BEGIN
    INSERT INTO parked_counts SELECT definition, flow, 1 FROM runs WHERE number = new.run
        ON CONFLICT DO UPDATE SET runs = runs + 1;
END;

CREATE TRIGGER count_woken AFTER DELETE ON parked BEGIN
    UPDATE parked_counts SET runs = runs - 1 WHERE definition = (SELECT definition FROM runs WHERE number = old.run);
END;

-- The inboxes of runs. A name's state is one of:
--   'open'       a wait has begun, and no signal has come
--   'closed'     a wait has ended without the signal
--   'closed_until_retry'  the same, but a retry of the stuck run begins the wait again
--   'unclaimed'  the signal has come, and no wait has asked for it
--   'claimed'    the signal has come, and a wait has asked for it
CREATE TABLE signals (
    run INTEGER NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    -- A salted hash of the value. It outlasts the value, so that the same signal is recognised after the run has ended.
    digest BLOB,
    value TEXT,
    UNIQUE (run, name)
) STRICT;

CREATE INDEX unclaimed_signals ON signals (run) WHERE state = 'unclaimed';

-- Small texts that never expire, such as a schedule's last tick.
CREATE TABLE records (
    name TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    text TEXT NOT NULL
) STRICT;

-- The key that a run gave up, by which a late signal still finds it.
ALTER TABLE runs ADD COLUMN freed_key TEXT;
-- The run is failing or cancelled, and takes only the signals that a wait has opened since. It is 2 if a retry ends that.
ALTER TABLE runs ADD COLUMN refuses_signals INTEGER NOT NULL DEFAULT 0;
-- When a run that has waits expires, and so takes no more signals.
ALTER TABLE runs ADD COLUMN expires_at INTEGER;
-- A JSON list of the last actions that operators have taken on the run.
ALTER TABLE runs ADD COLUMN actions TEXT;

-- The runs that have not begun, and whose callers wait for their answers with neither an id nor a key.
CREATE TABLE waiting_callers (run INTEGER PRIMARY KEY) STRICT;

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

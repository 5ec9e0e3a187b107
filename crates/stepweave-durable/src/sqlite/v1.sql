-- The salt goes into the hashes of callers and inputs, so that no table made beforehand can reverse them.
CREATE TABLE store (salt BLOB NOT NULL) STRICT;
INSERT INTO store VALUES (randomblob(32));

-- What runs began with: the outline of a Rust flow's graph, or a flow file's sources.
CREATE TABLE definitions (
    hash BLOB PRIMARY KEY,
    kind TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;

-- Times are microseconds since 1970. The large columns come last, so that reading the others does not pass them.
CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    flow TEXT NOT NULL,
    definition BLOB NOT NULL,
    status TEXT NOT NULL,
    -- Its place in its flow's queue, until it has ended.
    turn INTEGER,
    cancel_wanted INTEGER NOT NULL DEFAULT 0,
    key TEXT,
    caller_hash BLOB,
    input_hash BLOB,
    -- The same with its defaults.
    filled_input_hash BLOB,
    submitted_at INTEGER NOT NULL,
    started_at INTEGER,
    ended_at INTEGER,
    trace TEXT NOT NULL,
    error TEXT,
    -- These two are erased once it owes nothing.
    private TEXT,
    input TEXT,
    response TEXT,
    output TEXT,
    report TEXT
) STRICT;

CREATE UNIQUE INDEX runs_by_key ON runs (flow, key, caller_hash) WHERE key IS NOT NULL;
CREATE INDEX runs_by_turn ON runs (flow, turn) WHERE turn IS NOT NULL;
CREATE INDEX runs_by_flow ON runs (flow);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_expiry ON runs (ended_at) WHERE ended_at IS NOT NULL AND status != 'stuck';

-- The journals of runs that have not ended or are stuck. A row holds one entry a line.
CREATE TABLE journal (
    run INTEGER NOT NULL,
    part INTEGER NOT NULL,
    entries TEXT NOT NULL,
    UNIQUE (run, part)
) STRICT;

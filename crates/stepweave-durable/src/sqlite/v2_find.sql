-- The tables by which runs are found and counted. They stand in for indexes on `runs`, because SQLite builds an index in
-- one transaction, which would read every run of a version 1 store before it could open. `lookup.rs` keeps them right.
--
-- A block is 16,384 consecutive run numbers: `number >> 14`.

-- Runs up to this number are not yet in `listing`, `run_counts` or `request_ids`. It falls to 0 in the background.
CREATE TABLE index_progress (unindexed_up_to INTEGER NOT NULL) STRICT;
INSERT INTO index_progress SELECT coalesce(max(number), 0) FROM runs;

CREATE TABLE listing (
    status TEXT NOT NULL,
    flow TEXT NOT NULL,
    run INTEGER NOT NULL,
    submitted_at INTEGER NOT NULL,
    PRIMARY KEY (status, flow, run)
) STRICT, WITHOUT ROWID;

-- A summary of `listing`, so that a count, a range of times and opening the store each read a row for a whole block.
CREATE TABLE run_counts (
    status TEXT NOT NULL,
    flow TEXT NOT NULL,
    block INTEGER NOT NULL,
    definition BLOB NOT NULL,
    runs INTEGER NOT NULL,
    -- None of these runs was submitted outside these times. The bounds do not narrow when a run leaves.
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    PRIMARY KEY (status, flow, block, definition)
) STRICT, WITHOUT ROWID;

-- Request ids are random. With the block first, new ones go to a few cached pages, and a search inspections in each block.
CREATE TABLE request_ids (
    block INTEGER NOT NULL,
    request_id TEXT NOT NULL,
    run INTEGER NOT NULL,
    -- The id is that of a later request with the run's key.
    is_repeat INTEGER NOT NULL,
    PRIMARY KEY (block, request_id, run)
) STRICT, WITHOUT ROWID;

CREATE INDEX repeats_by_run ON request_ids (run) WHERE is_repeat;

-- The request id that each run sends with its calls. A damaged trace must not fail the commit that touches its run.
CREATE VIEW own_request_ids AS
    SELECT number AS run,
        CASE WHEN json_valid(trace) THEN coalesce(trace ->> 'request_id', trace ->> 'trace_id') END AS request_id
    FROM runs;

CREATE TABLE freed_keys (
    key TEXT NOT NULL,
    flow TEXT NOT NULL,
    caller_hash BLOB NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (key, flow, caller_hash, run)
) STRICT, WITHOUT ROWID;

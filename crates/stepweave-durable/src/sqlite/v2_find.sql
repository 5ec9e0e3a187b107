-- The tables by which runs are found and counted. They stand in for indexes on `runs`, because SQLite builds an index in
-- one transaction, which would read every run of a version 1 store before it could open. Triggers keep them right.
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

-- Request ids are random. With the block first, new ones go to a few cached pages, and a search looks in each block.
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

CREATE TRIGGER index_new_run AFTER INSERT ON runs
WHEN new.number > (SELECT unindexed_up_to FROM index_progress) BEGIN
    INSERT INTO listing VALUES (new.status, new.flow, new.number, new.submitted_at);
    INSERT INTO run_counts
        VALUES (new.status, new.flow, new.number >> 14, new.definition, 1, new.submitted_at, new.submitted_at)
        ON CONFLICT DO UPDATE
        SET runs = runs + 1, earliest = min(earliest, new.submitted_at), latest = max(latest, new.submitted_at);
    INSERT OR IGNORE INTO request_ids SELECT run >> 14, request_id, run, 0 FROM own_request_ids WHERE run = new.number;
END;

CREATE TRIGGER index_changed_run AFTER UPDATE OF status, flow, definition, submitted_at ON runs
WHEN new.number > (SELECT unindexed_up_to FROM index_progress) BEGIN
    DELETE FROM listing WHERE status = old.status AND flow = old.flow AND run = old.number;
    UPDATE run_counts SET runs = runs - 1
        WHERE status = old.status AND flow = old.flow AND block = old.number >> 14 AND definition = old.definition;
    INSERT INTO listing VALUES (new.status, new.flow, new.number, new.submitted_at);
    INSERT INTO run_counts
        VALUES (new.status, new.flow, new.number >> 14, new.definition, 1, new.submitted_at, new.submitted_at)
        ON CONFLICT DO UPDATE
        SET runs = runs + 1, earliest = min(earliest, new.submitted_at), latest = max(latest, new.submitted_at);
END;

CREATE TRIGGER unindex_deleted_run BEFORE DELETE ON runs
WHEN old.number > (SELECT unindexed_up_to FROM index_progress) BEGIN
    DELETE FROM listing WHERE status = old.status AND flow = old.flow AND run = old.number;
    UPDATE run_counts SET runs = runs - 1
        WHERE status = old.status AND flow = old.flow AND block = old.number >> 14 AND definition = old.definition;
    DELETE FROM request_ids WHERE block = old.number >> 14 AND run = old.number
        AND request_id = (SELECT request_id FROM own_request_ids WHERE run = old.number);
END;

CREATE TRIGGER delete_empty_count AFTER UPDATE OF runs ON run_counts WHEN new.runs = 0 BEGIN
    DELETE FROM run_counts
        WHERE status = new.status AND flow = new.flow AND block = new.block AND definition = new.definition;
END;

-- Version 1 had neither freed keys nor repeats, so these two triggers apply to all runs.
CREATE TRIGGER index_freed_key AFTER UPDATE OF freed_key ON runs WHEN new.freed_key IS NOT old.freed_key BEGIN
    DELETE FROM freed_keys
        WHERE key = old.freed_key AND flow = old.flow AND caller_hash = old.caller_hash AND run = old.number;
    INSERT OR IGNORE INTO freed_keys VALUES (new.freed_key, new.flow, new.caller_hash, new.number);
END;

CREATE TRIGGER unindex_deleted_key AFTER DELETE ON runs WHEN old.caller_hash IS NOT NULL BEGIN
    DELETE FROM freed_keys
        WHERE key = old.freed_key AND flow = old.flow AND caller_hash = old.caller_hash AND run = old.number;
    DELETE FROM request_ids WHERE run = old.number AND is_repeat;
END;

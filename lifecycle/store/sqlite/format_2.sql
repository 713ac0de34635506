-- What format 2 adds. The schema's version stays 1, so that release 0.1 still opens the store.
-- Nothing here reads the jobs, so it takes no longer in a large store.

-- Tells this store from another that is copied over it.
CREATE TABLE store_identity (id INTEGER NOT NULL);
INSERT INTO store_identity VALUES (random());

-- The read model: see store/rows.py. `job` is jobs.number.
CREATE TABLE job_rows (
    job                INTEGER PRIMARY KEY,
    tool               TEXT NOT NULL,
    phase              TEXT NOT NULL,
    labels             TEXT NOT NULL,  -- a JSON object
    array_name         TEXT,
    created_us         INTEGER,
    updated_us         INTEGER,
    input_bytes        INTEGER,
    own_memory         INTEGER NOT NULL,
    first_memory_bytes INTEGER,
    next_memory_bytes  INTEGER
);
CREATE INDEX rows_by_time ON job_rows (phase, updated_us, created_us);

CREATE TABLE attempt_rows (
    job              INTEGER NOT NULL,
    number           INTEGER NOT NULL,
    destination      TEXT NOT NULL,
    nodes            TEXT NOT NULL,  -- a JSON array
    outcome          TEXT,
    inferred         INTEGER NOT NULL,
    exit_code        INTEGER,
    retried_for      TEXT,
    memory_bytes     INTEGER,
    memory_by_rule   INTEGER NOT NULL,
    walltime_seconds REAL,
    cores            INTEGER,
    gpus             INTEGER,
    peak_bytes       INTEGER,
    cpu_seconds      REAL,
    queued_seconds   REAL,
    run_seconds      REAL,
    ended_us         INTEGER,
    PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE INDEX retries_by_cause ON attempt_rows (retried_for) WHERE retried_for IS NOT NULL;

CREATE TABLE label_index (
    job   INTEGER NOT NULL,
    label INTEGER NOT NULL,  -- a hash of its key and value
    PRIMARY KEY (job, label)
) WITHOUT ROWID;
CREATE INDEX rows_by_label ON label_index (label);

-- A settled job with no row is listed here, or else its number is within the backlog.
CREATE TABLE missing_rows (job INTEGER PRIMARY KEY);
CREATE TABLE row_backlog (up_to INTEGER NOT NULL);
INSERT INTO row_backlog SELECT coalesce(max(number), 0) FROM jobs;

-- A job that waits for others has claimable = 0, so that handlers never meet it. Deleting any of
-- its rows here wakes it.
CREATE TABLE waits (
    job      INTEGER NOT NULL,
    name     TEXT NOT NULL,     -- of a job or an array
    for_slot INTEGER NOT NULL,
    PRIMARY KEY (job, name)
) WITHOUT ROWID;
CREATE INDEX waits_by_name ON waits (name, for_slot);

-- The tasks that count against their array's throttle.
CREATE TABLE slots (job INTEGER PRIMARY KEY, array_name TEXT NOT NULL);
CREATE INDEX slots_by_array ON slots (array_name);

CREATE TRIGGER wait_ended AFTER DELETE ON waits BEGIN
    UPDATE jobs SET claimable = 1 WHERE number = OLD.job AND claimable = 0;
END;

CREATE TRIGGER row_deleted AFTER DELETE ON job_rows BEGIN
    DELETE FROM attempt_rows WHERE job = OLD.job;
    DELETE FROM label_index WHERE job = OLD.job;
    INSERT OR IGNORE INTO missing_rows
    SELECT number FROM jobs WHERE number = OLD.job AND claimable IS NULL;
END;

CREATE TRIGGER settled_job_added AFTER INSERT ON jobs WHEN NEW.claimable IS NULL BEGIN
    INSERT OR IGNORE INTO missing_rows VALUES (NEW.number);
END;

CREATE TRIGGER job_settled AFTER UPDATE OF claimable ON jobs
WHEN OLD.claimable IS NOT NULL AND NEW.claimable IS NULL BEGIN
    INSERT OR IGNORE INTO missing_rows VALUES (NEW.number);
    DELETE FROM waits WHERE name = NEW.id AND for_slot = 0;
END;

CREATE TRIGGER job_unsettled AFTER UPDATE OF claimable ON jobs
WHEN OLD.claimable IS NULL AND NEW.claimable IS NOT NULL BEGIN
    DELETE FROM job_rows WHERE job = NEW.number;
    DELETE FROM missing_rows WHERE job = NEW.number;
    DELETE FROM waits WHERE name = NEW.id AND for_slot = 0;
END;

CREATE TRIGGER job_deleted AFTER DELETE ON jobs BEGIN
    DELETE FROM job_rows WHERE job = OLD.number;
    DELETE FROM missing_rows WHERE job = OLD.number;
    DELETE FROM waits WHERE job = OLD.number;
    DELETE FROM waits WHERE name = OLD.id AND for_slot = 0;
    DELETE FROM waits WHERE name = (SELECT array_name FROM slots WHERE job = OLD.number) AND for_slot;
    DELETE FROM slots WHERE job = OLD.number;
END;

CREATE TRIGGER record_added AFTER INSERT ON records
WHEN EXISTS (SELECT 1 FROM job_rows WHERE job = NEW.key >> 32) BEGIN
    DELETE FROM job_rows WHERE job = NEW.key >> 32;
END;

-- No writer of ours changes a record. A row must not hide that somebody else has.
CREATE TRIGGER record_changed AFTER UPDATE ON records BEGIN
    DELETE FROM job_rows WHERE job = OLD.key >> 32;
END;

CREATE TRIGGER record_deleted AFTER DELETE ON records BEGIN
    DELETE FROM job_rows WHERE job = OLD.key >> 32;
END;

-- The views are for sites' own queries: docs/reference/sql.md.
CREATE VIEW settled_jobs AS
SELECT id, tool, phase, labels, array_name,
       strftime('%Y-%m-%d %H:%M:%f', created_us / 1e6, 'unixepoch') AS created_at,
       strftime('%Y-%m-%d %H:%M:%f', updated_us / 1e6, 'unixepoch') AS updated_at,
       created_us, updated_us, input_bytes,
       (SELECT count(*) FROM attempt_rows WHERE job = job_rows.job) AS attempts
FROM job_rows JOIN jobs ON number = job;

CREATE VIEW settled_attempts AS
SELECT id AS job, a.number AS attempt, tool, labels, destination, nodes, outcome, exit_code,
       retried_for, memory_bytes, walltime_seconds, cores, gpus,
       peak_bytes, cpu_seconds, queued_seconds, run_seconds,
       strftime('%Y-%m-%d %H:%M:%f', ended_us / 1e6, 'unixepoch') AS ended_at
FROM attempt_rows AS a JOIN job_rows USING (job) JOIN jobs ON jobs.number = a.job;

CREATE VIEW other_jobs AS
SELECT id, claimable IS NOT NULL AS live FROM jobs
WHERE NOT EXISTS (SELECT 1 FROM job_rows WHERE job = number);

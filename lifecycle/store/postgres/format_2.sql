-- What format 2 adds. The schema's version stays 1, so that release 0.1 still opens the store.
-- Nothing here reads the jobs, so it takes no longer in a large store.

-- The read model: see store/rows.py. `job` is jobs.number.
CREATE TABLE lifecycle.job_rows (
    job                integer PRIMARY KEY,
    tool               text COLLATE "C" NOT NULL,
    phase              text COLLATE "C" NOT NULL,
    labels             text NOT NULL,  -- a JSON object
    array_name         text COLLATE "C",
    created_us         bigint,
    updated_us         bigint,
    input_bytes        bigint,
    own_memory         boolean NOT NULL,
    first_memory_bytes bigint,
    next_memory_bytes  bigint
);
CREATE INDEX rows_by_time ON lifecycle.job_rows (phase, updated_us, created_us);

CREATE TABLE lifecycle.attempt_rows (
    job              integer NOT NULL,
    number           bigint NOT NULL,
    destination      text COLLATE "C" NOT NULL,
    nodes            text COLLATE "C" NOT NULL,  -- a JSON array
    outcome          text COLLATE "C",
    inferred         boolean NOT NULL,
    exit_code        bigint,
    retried_for      text COLLATE "C",
    memory_bytes     bigint,
    memory_by_rule   boolean NOT NULL,
    walltime_seconds double precision,
    cores            bigint,
    gpus             bigint,
    peak_bytes       bigint,
    cpu_seconds      double precision,
    queued_seconds   double precision,
    run_seconds      double precision,
    ended_us         bigint,
    PRIMARY KEY (job, number)
);
CREATE INDEX retries_by_cause ON lifecycle.attempt_rows (retried_for) WHERE retried_for IS NOT NULL;

CREATE TABLE lifecycle.label_index (
    job   integer NOT NULL,
    label integer NOT NULL,  -- a hash of its key and value
    PRIMARY KEY (job, label)
);
CREATE INDEX rows_by_label ON lifecycle.label_index (label);

-- A settled job with no row is listed here, or else its number is within the backlog.
CREATE TABLE lifecycle.missing_rows (job integer PRIMARY KEY);
CREATE TABLE lifecycle.row_backlog (up_to integer NOT NULL);
INSERT INTO lifecycle.row_backlog SELECT coalesce(max(number), 0) FROM lifecycle.jobs;

-- The triggers run with their owner's rights, since a writer's role may have none on these tables.
CREATE FUNCTION lifecycle.forget_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _number integer;
BEGIN
    IF TG_TABLE_NAME = 'jobs' THEN
        _number := coalesce(NEW.number, OLD.number);
    ELSE
        _number := OLD.job;
    END IF;
    IF TG_TABLE_NAME = 'job_rows' THEN
        DELETE FROM lifecycle.attempt_rows WHERE job = _number;
        DELETE FROM lifecycle.label_index WHERE job = _number;
    ELSE
        DELETE FROM lifecycle.job_rows WHERE job = _number;
    END IF;
    IF EXISTS (SELECT FROM lifecycle.jobs WHERE number = _number AND claimable IS NULL) THEN
        INSERT INTO lifecycle.missing_rows VALUES (_number) ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM lifecycle.missing_rows WHERE job = _number;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER row_deleted AFTER DELETE ON lifecycle.job_rows
FOR EACH ROW EXECUTE FUNCTION lifecycle.forget_row();

CREATE TRIGGER settled_job_added AFTER INSERT ON lifecycle.jobs
FOR EACH ROW WHEN (NEW.claimable IS NULL) EXECUTE FUNCTION lifecycle.forget_row();

CREATE TRIGGER settled_job_changed AFTER UPDATE OF seq, claimable ON lifecycle.jobs
FOR EACH ROW WHEN (
    (OLD.claimable IS NULL) <> (NEW.claimable IS NULL)
    OR (NEW.claimable IS NULL AND OLD.seq <> NEW.seq)
) EXECUTE FUNCTION lifecycle.forget_row();

CREATE TRIGGER job_deleted AFTER DELETE ON lifecycle.jobs
FOR EACH ROW EXECUTE FUNCTION lifecycle.forget_row();

-- No writer of ours changes a record. A row must not hide that somebody else has.
CREATE TRIGGER record_changed AFTER UPDATE OR DELETE ON lifecycle.records
FOR EACH ROW EXECUTE FUNCTION lifecycle.forget_row();

-- Does what append_all does, and then writes what format 2 keeps beside each log.
CREATE FUNCTION lifecycle.append_all_2(_appends json) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _a record;
    _job lifecycle.jobs;
BEGIN
    PERFORM lifecycle.append_all(_appends);
    FOR _a IN SELECT * FROM json_to_recordset(_appends) AS (
        job text, end_seq integer,
        job_row lifecycle.job_rows, attempt_rows lifecycle.attempt_rows[], labels integer[]
    ) LOOP
        SELECT * INTO _job FROM lifecycle.jobs WHERE id = _a.job;
        IF (_a.job_row).phase IS NOT NULL AND _job.claimable IS NULL AND _job.seq = _a.end_seq THEN
            PERFORM lifecycle.keep_row(_job.number, _a.job_row, _a.attempt_rows, _a.labels);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION lifecycle.keep_row(
    _number integer, _row lifecycle.job_rows, _attempts lifecycle.attempt_rows[], _labels integer[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _attempt lifecycle.attempt_rows;
BEGIN
    DELETE FROM lifecycle.job_rows WHERE job = _number;
    _row.job := _number;
    INSERT INTO lifecycle.job_rows SELECT _row.*;
    FOREACH _attempt IN ARRAY _attempts LOOP
        _attempt.job := _number;
        INSERT INTO lifecycle.attempt_rows SELECT _attempt.* ON CONFLICT DO NOTHING;
    END LOOP;
    IF cardinality(_labels) > 0 THEN
        INSERT INTO lifecycle.label_index SELECT _number, unnest(_labels) ON CONFLICT DO NOTHING;
    END IF;
    DELETE FROM lifecycle.missing_rows WHERE job = _number;
END $$;

-- The views are for sites' own queries: docs/sql.md.
CREATE VIEW lifecycle.settled_jobs AS
SELECT id, tool, phase, labels::jsonb, array_name,
       to_timestamp(created_us / 1e6) AS created_at, to_timestamp(updated_us / 1e6) AS updated_at,
       created_us, updated_us, input_bytes,
       (SELECT count(*) FROM lifecycle.attempt_rows WHERE job = job_rows.job) AS attempts
FROM lifecycle.job_rows JOIN lifecycle.jobs ON number = job;

CREATE VIEW lifecycle.settled_attempts AS
SELECT id AS job, a.number AS attempt, tool, labels::jsonb, destination, nodes::jsonb, outcome,
       exit_code, retried_for, memory_bytes, walltime_seconds, cores, gpus,
       peak_bytes, cpu_seconds, queued_seconds, run_seconds,
       to_timestamp(ended_us / 1e6) AS ended_at
FROM lifecycle.attempt_rows AS a JOIN lifecycle.job_rows USING (job)
JOIN lifecycle.jobs ON jobs.number = a.job;

CREATE VIEW lifecycle.other_jobs AS
SELECT id, claimable IS NOT NULL AS live FROM lifecycle.jobs
WHERE NOT EXISTS (SELECT FROM lifecycle.job_rows WHERE job = number);

-- Whoever may read the logs may read what is derived from them, and whoever may append, write it.
DO $$
DECLARE
    _grant record;
BEGIN
    FOR _grant IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee,
               privilege_type AS privilege
        FROM pg_class, aclexplode(relacl) WHERE oid = 'lifecycle.records'::regclass
    LOOP
        IF _grant.privilege = 'SELECT' THEN
            EXECUTE 'GRANT SELECT ON lifecycle.job_rows, lifecycle.attempt_rows,
                lifecycle.label_index, lifecycle.missing_rows, lifecycle.row_backlog,
                lifecycle.settled_jobs, lifecycle.settled_attempts, lifecycle.other_jobs
                TO ' || _grant.grantee;
        ELSIF _grant.privilege = 'INSERT' THEN
            EXECUTE 'GRANT INSERT, UPDATE, DELETE ON lifecycle.job_rows, lifecycle.attempt_rows,
                lifecycle.label_index, lifecycle.missing_rows, lifecycle.row_backlog
                TO ' || _grant.grantee;
        END IF;
    END LOOP;
END $$;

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

-- A job that waits for others is not claimable, so that handlers never meet it. Deleting any of
-- its rows here wakes it.
CREATE TABLE lifecycle.waits (
    job      integer NOT NULL,
    name     text COLLATE "C" NOT NULL,  -- of a job or an array
    for_slot boolean NOT NULL,
    PRIMARY KEY (job, name)
);
CREATE INDEX waits_by_name ON lifecycle.waits (name, for_slot, job);

-- The tasks that count against their array's throttle. Whoever changes them first updates the
-- array's row, which under any isolation level makes such writers take turns.
CREATE TABLE lifecycle.slots (job integer PRIMARY KEY, array_name text COLLATE "C" NOT NULL);
CREATE INDEX slots_by_array ON lifecycle.slots (array_name);
CREATE TABLE lifecycle.throttled_arrays (name text COLLATE "C" PRIMARY KEY);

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

CREATE FUNCTION lifecycle.wake() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF TG_TABLE_NAME = 'waits' THEN
        UPDATE lifecycle.jobs SET claimable = true WHERE number = OLD.job AND NOT claimable;
        RETURN NULL;
    END IF;
    DELETE FROM lifecycle.waits WHERE name = OLD.id AND NOT for_slot;
    IF TG_OP = 'DELETE' THEN
        DELETE FROM lifecycle.waits WHERE job = OLD.number;
        WITH freed AS (DELETE FROM lifecycle.slots WHERE job = OLD.number RETURNING array_name)
        DELETE FROM lifecycle.waits WHERE name = (TABLE freed) AND for_slot;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER wait_ended AFTER DELETE ON lifecycle.waits
FOR EACH ROW EXECUTE FUNCTION lifecycle.wake();

CREATE TRIGGER awaited_job_changed AFTER UPDATE OF claimable ON lifecycle.jobs
FOR EACH ROW WHEN ((OLD.claimable IS NULL) <> (NEW.claimable IS NULL))
EXECUTE FUNCTION lifecycle.wake();

CREATE TRIGGER awaited_job_deleted AFTER DELETE ON lifecycle.jobs
FOR EACH ROW EXECUTE FUNCTION lifecycle.wake();

-- Does what append_all does, and then writes what format 2 keeps beside each log.
CREATE FUNCTION lifecycle.append_all_2(_appends json) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _a record;
    _job lifecycle.jobs;
BEGIN
    PERFORM lifecycle.append_all(_appends);
    FOR _a IN SELECT * FROM ROWS FROM (json_to_recordset(_appends) AS (
        job text, after integer, end_seq integer,
        job_row lifecycle.job_rows, attempt_rows lifecycle.attempt_rows[], labels integer[],
        "array" text, throttle bigint, held boolean, must_fit boolean,
        waits_for text[], waits_for_slot boolean, wakes text[]
    )) WITH ORDINALITY WHERE end_seq IS NOT NULL LOOP
        -- The log may have moved on, if this is a second try of an append that was committed.
        SELECT * INTO _job FROM lifecycle.jobs WHERE id = _a.job AND seq = _a.end_seq;
        CONTINUE WHEN NOT FOUND;
        IF (_a.job_row).phase IS NOT NULL AND _job.claimable IS NULL THEN
            PERFORM lifecycle.keep_row(_job.number, _a.job_row, _a.attempt_rows, _a.labels);
        END IF;
        IF _a.waits_for IS NOT NULL THEN
            PERFORM lifecycle.keep_wait(_job.number, _a.waits_for, _a.waits_for_slot);
        END IF;
        IF _a.wakes IS NOT NULL THEN
            DELETE FROM lifecycle.waits WHERE name = ANY (_a.wakes) AND NOT for_slot;
        END IF;
        IF _a.held THEN
            INSERT INTO lifecycle.slots VALUES (_job.number, _a.array) ON CONFLICT DO NOTHING;
            IF FOUND AND _a.must_fit AND lifecycle.slots_taken(_a.array) > _a.throttle THEN
                RAISE USING ERRCODE = 'LC001', MESSAGE = 'no_slot', DETAIL = _a.ordinality;
            END IF;
        ELSIF NOT _a.held AND _a.after > 0 THEN
            DELETE FROM lifecycle.slots WHERE job = _job.number;
            DELETE FROM lifecycle.waits WHERE job = ANY (ARRAY(
                SELECT job FROM lifecycle.waits WHERE name = _a.array AND for_slot ORDER BY job
                LIMIT greatest(_a.throttle - lifecycle.slots_taken(_a.array), 0)));
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION lifecycle.take_turn(_arrays text[]) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO lifecycle.throttled_arrays SELECT unnest(_arrays)
    ON CONFLICT (name) DO UPDATE SET name = excluded.name;
    RETURN true;
END $$;

CREATE FUNCTION lifecycle.slots_taken(_array text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT count(*) FROM lifecycle.slots WHERE array_name = _array);
END $$;

CREATE FUNCTION lifecycle.keep_wait(_number integer, _names text[], _for_slot boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM lifecycle.waits WHERE job = _number;
    IF cardinality(_names) > 0 THEN
        INSERT INTO lifecycle.waits SELECT _number, unnest(_names), _for_slot;
        UPDATE lifecycle.jobs SET claimable = false, holder = NULL
        WHERE number = _number AND claimable;
    END IF;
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

-- The views are for sites' own queries: docs/reference/sql.md.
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
                lifecycle.waits, lifecycle.slots, lifecycle.throttled_arrays,
                lifecycle.settled_jobs, lifecycle.settled_attempts, lifecycle.other_jobs
                TO ' || _grant.grantee;
        ELSIF _grant.privilege = 'INSERT' THEN
            EXECUTE 'GRANT INSERT, UPDATE, DELETE ON lifecycle.job_rows, lifecycle.attempt_rows,
                lifecycle.label_index, lifecycle.missing_rows, lifecycle.row_backlog,
                lifecycle.waits, lifecycle.slots, lifecycle.throttled_arrays
                TO ' || _grant.grantee;
        END IF;
    END LOOP;
END $$;

-- Every call of the store is one statement, so a client that is paused or cut off never holds a
-- lock. Appends are functions because the server then keeps their plans, even behind PgBouncer.
-- The functions' settings hold those plans to the indexes. Left to itself, the planner goes by
-- statistics that are missing or stale just when it matters: after an import, a restore or a burst.

CREATE TABLE lifecycle.store_version (version integer NOT NULL);
INSERT INTO lifecycle.store_version VALUES (1);

-- No index covers seq or size_bytes, and pages keep room, so the usual append updates no index.
CREATE TABLE lifecycle.jobs (
    size_bytes bigint NOT NULL,
    epoch      bigint NOT NULL,
    claim      bigint,            -- the nonce of the call that last leased it
    number     integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    seq        integer NOT NULL,  -- where its log ends
    claimable  boolean,           -- NULL once the job is settled
    id         text COLLATE "C" NOT NULL UNIQUE,
    host       text COLLATE "C",
    holder     text COLLATE "C"
) WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX unsettled_jobs ON lifecycle.jobs (number) WHERE claimable IS NOT NULL;
CREATE INDEX free_jobs ON lifecycle.jobs (number) WHERE claimable AND holder IS NULL;
CREATE INDEX leased_jobs ON lifecycle.jobs (holder, number) WHERE holder IS NOT NULL;

-- The key fits one word. Padding a wider one would add a twelfth to the whole store.
CREATE TABLE lifecycle.records (
    nonce bigint NOT NULL,  -- lets a caller whose reply was lost recognise its own append
    job   integer NOT NULL,
    seq   integer NOT NULL,
    data  bytea NOT NULL,
    PRIMARY KEY (job, seq)
);

CREATE TABLE lifecycle.external_ids (
    turn        bigint GENERATED ALWAYS AS IDENTITY,  -- the highest had this id last
    job         integer NOT NULL,
    external_id text COLLATE "C" NOT NULL
);
CREATE INDEX external_ids_by_job ON lifecycle.external_ids (job);
-- A B-tree would refuse a long id.
CREATE INDEX jobs_by_external_id ON lifecycle.external_ids USING hash (external_id);

CREATE TABLE lifecycle.policies (
    digest  text COLLATE "C" PRIMARY KEY,
    content bytea NOT NULL
);

CREATE TABLE lifecycle.holders (
    id      text COLLATE "C" PRIMARY KEY,
    host    text NOT NULL,
    process text NOT NULL,
    expires timestamptz NOT NULL
);

CREATE VIEW lifecycle.live_holders AS
SELECT id, host, process FROM lifecycle.holders WHERE expires > statement_timestamp();

-- Returns NULL, or else a refusal, having written nothing. An error would fill the server's log.
CREATE FUNCTION lifecycle.append(
    _nonce bigint, _job text, _after integer, _records bytea[], _size_bytes bigint,
    _relist boolean, _claimable boolean, _host text, _external_ids text[],
    _digests text[], _policy_sums bytea[], _lessee text, _epoch bigint, _holder text
) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _number integer;
    _row lifecycle.jobs;
BEGIN
    -- A policy is large and nearly always here already, so it is sent only when asked for.
    IF _digests IS NOT NULL THEN
        IF EXISTS (
            SELECT FROM unnest(_digests, _policy_sums) AS given (name, sum) WHERE sum IS DISTINCT
            FROM (SELECT sha256(content) FROM lifecycle.policies WHERE digest = name)
        ) THEN
            RETURN 'policy_missing';
        END IF;
    END IF;

    IF _after > 0 THEN
        UPDATE lifecycle.jobs SET
            seq = seq + cardinality(_records),
            size_bytes = size_bytes + _size_bytes,
            claimable = CASE WHEN _relist THEN _claimable ELSE claimable END,
            host = CASE WHEN _relist THEN _host ELSE host END,
            holder = CASE WHEN _relist AND _claimable IS NULL THEN NULL ELSE holder END
        WHERE id = _job AND seq = _after AND (_lessee IS NULL OR (
            holder = _lessee AND epoch = _epoch
            AND EXISTS (SELECT FROM lifecycle.live_holders WHERE id = _lessee)))
        RETURNING number INTO _number;
    ELSIF _lessee IS NULL AND cardinality(_records) > 0 THEN
        INSERT INTO lifecycle.jobs (id, seq, size_bytes, claimable, host, holder, epoch)
        SELECT _job, cardinality(_records), _size_bytes, _claimable, _host,
               _holder, (_holder IS NOT NULL)::integer
        WHERE NOT EXISTS (SELECT FROM lifecycle.jobs WHERE id = _job)  -- a repeat uses no number
        ON CONFLICT (id) DO NOTHING
        RETURNING number INTO _number;
    END IF;

    IF _number IS NULL THEN
        -- The lock waits for an earlier try of this very append, if that is still committing.
        SELECT * INTO _row FROM lifecycle.jobs WHERE id = _job FOR UPDATE;
        IF EXISTS (SELECT FROM lifecycle.records
                   WHERE job = _row.number AND seq = _after + 1 AND nonce = _nonce) THEN
            RETURN NULL;
        ELSIF _lessee IS NOT NULL AND NOT EXISTS (
            SELECT FROM lifecycle.live_holders
            WHERE id = _lessee AND id = _row.holder AND _row.epoch = _epoch
        ) THEN
            RETURN 'lease_lost';
        ELSIF _after <> 0 OR _row.number IS NOT NULL OR cardinality(_records) > 0 THEN
            RETURN 'conflict';
        END IF;
    ELSE
        INSERT INTO lifecycle.records (job, nonce, seq, data)
        SELECT _number, _nonce, _after + place, data
        FROM unnest(_records) WITH ORDINALITY AS given (data, place);
        IF _external_ids IS NOT NULL THEN
            DELETE FROM lifecycle.external_ids
            WHERE job = _number AND external_id || '' = ANY (_external_ids);
            INSERT INTO lifecycle.external_ids (job, external_id)
            SELECT _number, unnest(_external_ids);
        END IF;
    END IF;

    -- The database may be another application's, and tuned to lose its last commits.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    RETURN NULL;
END $$;

-- Takes rows of append's arguments. Only an error can undo those that came before a refusal.
CREATE FUNCTION lifecycle.append_all(_appends json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _a record;
    _refusal text;
BEGIN
    FOR _a IN SELECT * FROM ROWS FROM (json_to_recordset(_appends) AS (
        nonce bigint, job text, after integer, records bytea[], size_bytes bigint,
        relist boolean, claimable boolean, host text, external_ids text[],
        digests text[], policy_sums bytea[], lessee text, epoch bigint, holder text
    )) WITH ORDINALITY LOOP
        _refusal := lifecycle.append(
            _a.nonce, _a.job, _a.after, _a.records, _a.size_bytes,
            _a.relist, _a.claimable, _a.host, _a.external_ids,
            _a.digests, _a.policy_sums, _a.lessee, _a.epoch, _a.holder);
        IF _refusal IS NOT NULL THEN
            RAISE USING ERRCODE = 'LC001', MESSAGE = _refusal, DETAIL = _a.ordinality;
        END IF;
    END LOOP;
END $$;

-- Takes up to _jobs jobs above _after, and stops once it has _bytes.
CREATE FUNCTION lifecycle.next_logs(
    _after integer, _newest integer, _unsettled boolean, _jobs integer, _bytes integer
) RETURNS TABLE (number integer, id text, seq integer, seqs integer[], records bytea[])
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT number, id, seq, seqs, records
    FROM (
        SELECT *, sum(size_bytes) OVER (ORDER BY number) - size_bytes AS bytes_before
        FROM (
            (SELECT number, id, seq, size_bytes FROM lifecycle.jobs
             WHERE _unsettled AND claimable IS NOT NULL AND number > _after AND number <= _newest
             ORDER BY number LIMIT _jobs)
            UNION ALL
            (SELECT number, id, seq, size_bytes FROM lifecycle.jobs
             WHERE NOT _unsettled AND number > _after AND number <= _newest
             ORDER BY number LIMIT _jobs)
        ) AS page
    ) AS page, LATERAL (
        SELECT array_agg(seq) AS seqs, array_agg(data) AS records
        FROM (SELECT seq, data FROM lifecycle.records WHERE job = number ORDER BY seq) AS ordered
    ) AS log
    WHERE bytes_before < _bytes ORDER BY number
$$;

CREATE FUNCTION lifecycle.reindex(
    _job text, _seq integer, _claimable boolean, _host text, _external_ids text[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _number integer;
BEGIN
    UPDATE lifecycle.jobs SET
        claimable = _claimable,
        host = _host,
        holder = CASE WHEN _claimable IS NOT NULL THEN holder END
    WHERE id = _job AND seq = _seq
    RETURNING number INTO _number;
    IF _number IS NULL THEN
        RETURN false;
    END IF;
    DELETE FROM lifecycle.external_ids WHERE job = _number AND external_id <> ALL (_external_ids);
    INSERT INTO lifecycle.external_ids (job, external_id)
    SELECT _number, unnest(_external_ids)
    EXCEPT SELECT job, external_id FROM lifecycle.external_ids WHERE job = _number;
    RETURN true;
END $$;

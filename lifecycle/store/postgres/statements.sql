-- name: lock_schema
-- The key spells "lifecycl".
SELECT pg_advisory_xact_lock(7811887657498141548);

-- name: schema_contents
SELECT relname::text FROM pg_namespace LEFT JOIN pg_class ON relnamespace = pg_namespace.oid
WHERE nspname = 'lifecycle';

-- name: schema_version
-- The owner is given only to a role that may act as it.
SELECT (SELECT max(version) FROM lifecycle.store_version), oid::bigint,
       CASE WHEN pg_has_role(relowner, 'MEMBER') THEN pg_get_userbyid(relowner)::text END
FROM pg_class WHERE oid = 'lifecycle.jobs'::regclass;

-- name: begin_upgrade
-- Writers queue behind our wait for the lock, so that is kept short. What is made is the owner's.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '2s';
SET LOCAL ROLE {owner};
LOCK lifecycle.jobs, lifecycle.records IN SHARE ROW EXCLUSIVE MODE;

-- name: format_2_rights
SELECT bool_and(has_table_privilege(oid, 'SELECT')),
       bool_and(has_table_privilege(oid, 'INSERT') AND has_table_privilege(oid, 'UPDATE')
                AND has_table_privilege(oid, 'DELETE'))
FROM pg_class WHERE relnamespace = 'lifecycle'::regnamespace
  AND relname IN ('job_rows', 'attempt_rows', 'label_index', 'missing_rows', 'row_backlog',
                  'waits', 'slots', 'throttled_arrays');

-- name: append
SELECT CASE
    WHEN 'lifecycle.jobs'::regclass::oid::bigint <> $16 THEN 'replaced'
    WHEN $15::bytea <> (
        SELECT sha256(data) FROM lifecycle.records
        WHERE job = (SELECT number FROM lifecycle.jobs WHERE id = $2 FOR UPDATE) AND seq = $3
    ) THEN 'conflict'
    ELSE lifecycle.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
END;

-- name: append_all
-- Returns a refusal, and the place of the append that it is for. It takes its turn at any
-- throttled arrays before it locks a job, since a task that ends locks the one that it wakes.
SELECT CASE
    WHEN 'lifecycle.jobs'::regclass::oid::bigint <> $2 THEN 'replaced'
    WHEN stale IS NOT NULL THEN 'conflict'
    ELSE nullif(lifecycle.{function}($1)::text, '')
END, coalesce(stale, 1) - 1
FROM (
    SELECT min(ordinality) AS stale
    FROM ROWS FROM (json_to_recordset($1) AS (job text, after integer, previous_sum bytea))
        WITH ORDINALITY AS given
    WHERE (SELECT {take_turn}) AND previous_sum IS NOT NULL AND previous_sum <> (
        SELECT sha256(data) FROM lifecycle.records
        WHERE job = (SELECT number FROM lifecycle.jobs WHERE id = given.job FOR UPDATE)
          AND seq = after)
) AS checked;

-- name: keep_policy
INSERT INTO lifecycle.policies VALUES ($1, $2)
ON CONFLICT (digest) DO UPDATE SET content = excluded.content;

-- name: read
SELECT jobs.seq, records.seq, data
FROM lifecycle.jobs LEFT JOIN lifecycle.records ON job = number AND records.seq > $2
WHERE id = $1 AND jobs.seq > $2 ORDER BY records.seq;

-- name: newest_job
SELECT coalesce(max(number), 0) FROM lifecycle.jobs;

-- name: next_logs
SELECT * FROM lifecycle.next_logs($1, $2, $3, $4, $5);

-- name: logs
SELECT number, id, jobs.seq, seqs, records
FROM lifecycle.jobs, LATERAL (
    SELECT array_agg(seq) AS seqs, array_agg(data) AS records
    FROM (SELECT seq, data FROM lifecycle.records WHERE job = number ORDER BY seq) AS ordered
) AS log
WHERE number = ANY ($1::integer[]);

-- name: find
SELECT id FROM lifecycle.external_ids,
    LATERAL (SELECT id FROM lifecycle.jobs WHERE number = job LIMIT 1) AS found
WHERE external_id = $1 ORDER BY turn DESC;

-- name: policy
SELECT content FROM lifecycle.policies WHERE digest = $1;

-- name: indexed
-- A job that waits is listed as claimable, as its log says.
SELECT CASE WHEN NOT claimable THEN {waits} ELSE claimable END,
       host, ARRAY(SELECT external_id FROM lifecycle.external_ids WHERE job = number)
FROM lifecycle.jobs WHERE id = $1;

-- name: ids
-- "`" is the character after "_".
SELECT id FROM lifecycle.jobs WHERE id >= $1 || '_' AND id < $1 || '`' ORDER BY number + 0;

-- name: existing
SELECT id FROM lifecycle.jobs WHERE id = ANY ($1::text[]);

-- name: slots
SELECT (SELECT id FROM lifecycle.jobs WHERE number = job) FROM lifecycle.slots WHERE array_name = $1;

-- name: reindex
SELECT lifecycle.reindex($1, $2, $3, $4, $5::text[]);

-- name: delete
-- On a second try ($4), a job that is gone counts as removed by the first.
WITH asked AS (
    SELECT * FROM unnest($1::text[], $2::bigint[], $3::bytea[]) AS asked (id, seq, last_sum)
), removed AS (
    DELETE FROM lifecycle.jobs USING asked WHERE jobs.id = asked.id AND jobs.seq = asked.seq
    AND (last_sum IS NULL OR last_sum = (
        SELECT sha256(data) FROM lifecycle.records WHERE job = number AND seq = asked.seq))
    RETURNING number, jobs.id
), records AS (
    DELETE FROM lifecycle.records WHERE job = ANY (ARRAY(SELECT number FROM removed))
), external_ids AS (
    DELETE FROM lifecycle.external_ids WHERE job = ANY (ARRAY(SELECT number FROM removed))
)
SELECT id FROM removed
UNION ALL
SELECT id FROM asked WHERE $4 AND NOT EXISTS (SELECT FROM lifecycle.jobs WHERE id = asked.id);

-- name: strays
SELECT 'records', count(*) FROM lifecycle.records
WHERE NOT EXISTS (SELECT FROM lifecycle.jobs WHERE number = job AND jobs.seq >= records.seq)
UNION ALL
SELECT 'external ids', count(*) FROM lifecycle.external_ids
WHERE NOT EXISTS (SELECT FROM lifecycle.jobs WHERE number = job);

-- name: heartbeat
WITH forgotten AS (
    DELETE FROM lifecycle.holders WHERE id IN (
        SELECT id FROM lifecycle.holders WHERE expires < statement_timestamp() AND id <> $1
        FOR UPDATE SKIP LOCKED)
)
INSERT INTO lifecycle.holders
SELECT $1, $2, $3, statement_timestamp() + make_interval(secs => $4)
WHERE 'lifecycle.jobs'::regclass::oid::bigint = $5
ON CONFLICT (id) DO UPDATE SET expires = excluded.expires
RETURNING id;

-- name: holders
SELECT id, host, process FROM lifecycle.live_holders ORDER BY id;

-- name: claim
-- Hops from one holder to the next in the index, so the jobs of live holders are never read.
WITH RECURSIVE lessees (id) AS (
    SELECT min(holder) FROM lifecycle.jobs WHERE holder IS NOT NULL
    UNION ALL
    SELECT (SELECT min(holder) FROM lifecycle.jobs WHERE holder > lessees.id)
    FROM lessees WHERE id IS NOT NULL
), dead AS (
    SELECT id FROM lessees WHERE id IS NOT NULL EXCEPT SELECT id FROM lifecycle.live_holders
), abandoned AS (
    SELECT number FROM dead, LATERAL (
        SELECT number FROM lifecycle.jobs
        WHERE holder = dead.id AND claimable AND (host IS NULL OR host = $2)
        ORDER BY number LIMIT $4 FOR UPDATE SKIP LOCKED
    ) AS oldest
), free AS (
    SELECT number FROM lifecycle.jobs
    WHERE claimable AND holder IS NULL AND (host IS NULL OR host = $2)
    ORDER BY number LIMIT $4 FOR UPDATE SKIP LOCKED
)
UPDATE lifecycle.jobs SET holder = $1, epoch = epoch + 1, claim = $3
WHERE number = ANY (ARRAY(TABLE abandoned UNION ALL TABLE free ORDER BY number LIMIT $4))
  AND EXISTS (SELECT FROM lifecycle.live_holders WHERE id = $1)
RETURNING number, id, epoch;

-- name: claim_one
-- This one waits for the row: a fact being appended must not look like another's lease.
UPDATE lifecycle.jobs SET holder = $1, epoch = epoch + 1, claim = $3
WHERE id = $4 AND claimable AND (host IS NULL OR host = $2)
  AND epoch = (
      SELECT epoch FROM lifecycle.jobs
      WHERE id = $4 AND NOT EXISTS (SELECT FROM lifecycle.live_holders WHERE id = holder))
  AND EXISTS (SELECT FROM lifecycle.live_holders WHERE id = $1)
RETURNING number, id, epoch;

-- name: unclaimed
SELECT id, coalesce((SELECT data FROM lifecycle.records WHERE job = number AND seq = 1), '')
FROM lifecycle.jobs
WHERE claimable IS NOT NULL AND claimable AND (host IS NULL OR host = $1)
  AND NOT EXISTS (SELECT FROM lifecycle.live_holders WHERE id = holder)
ORDER BY number;

-- name: claimed
SELECT number, id, epoch FROM lifecycle.jobs WHERE holder = $1 AND claim = $2;

-- name: held
SELECT id, epoch, seq FROM lifecycle.jobs WHERE holder = $1 ORDER BY number;

-- name: hand_back
UPDATE lifecycle.jobs SET holder = NULL WHERE id = ANY ($2::text[]) AND holder = $1;

-- name: hand_back_all
WITH forgotten AS (DELETE FROM lifecycle.holders WHERE id = $1)
UPDATE lifecycle.jobs SET holder = NULL WHERE holder = $1;

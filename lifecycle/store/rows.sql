-- The read model's statements, for both databases. On SQLite, `lifecycle.` is dropped and $1 is ?1.
-- A name in braces stands for other SQL, never for a user's text.

-- name: without_rows
-- The jobs that have to be folded: live, changed by a writer that keeps no rows, or not yet filled in.
SELECT number FROM (
    SELECT number FROM lifecycle.jobs WHERE claimable IS NOT NULL
    UNION ALL
    SELECT job FROM lifecycle.missing_rows
    UNION ALL
    SELECT number FROM lifecycle.jobs WHERE number <= (SELECT up_to FROM lifecycle.row_backlog)
) AS listed
WHERE (SELECT job FROM lifecycle.job_rows WHERE job = number) IS NULL;

-- name: every_job
SELECT number FROM lifecycle.jobs ORDER BY number;

-- name: candidates
SELECT job FROM lifecycle.job_rows AS found WHERE {conditions}
UNION
{without_rows}
ORDER BY 1;

-- name: tasks
-- The ids of an array's tasks begin with its name and "_", and "`" is the character after that.
SELECT number FROM lifecycle.jobs WHERE id >= $1 || '_' AND id < $1 || '`';

-- name: page
-- The range keeps PostgreSQL to its indexes while it has no statistics.
SELECT jobs.number, id, {columns}
FROM lifecycle.jobs
LEFT JOIN lifecycle.job_rows AS j ON j.job = jobs.number AND j.job BETWEEN $1 AND $2
LEFT JOIN lifecycle.attempt_rows AS a ON a.job = j.job AND a.job BETWEEN $1 AND $2
WHERE jobs.number IN ({numbers})
ORDER BY jobs.number, a.number;

-- name: census
SELECT 'phase', phase, count(*) FROM lifecycle.job_rows GROUP BY phase
UNION ALL
SELECT 'retries', retried_for, count(*) FROM lifecycle.attempt_rows
WHERE retried_for IS NOT NULL GROUP BY retried_for
UNION ALL
SELECT DISTINCT 'job', '', number FROM ({without_rows}) AS others;

-- name: latest
SELECT job FROM lifecycle.job_rows WHERE phase = $1 AND updated_us IS NOT NULL
ORDER BY updated_us DESC LIMIT $2;

-- name: last_without_rows
SELECT number FROM lifecycle.jobs
WHERE claimable IS NULL AND number IN ({without_rows}) ORDER BY number DESC LIMIT $1;

-- name: phases_in
SELECT id, phase FROM lifecycle.jobs JOIN lifecycle.job_rows ON job = number
WHERE id >= $1 || '_' AND id < $1 || '`' AND array_name = $1;

-- name: standing
-- A job's number, whether it is known to lack a row, and its labels in the index.
SELECT number,
       claimable IS NOT NULL OR number <= (SELECT up_to FROM lifecycle.row_backlog)
           OR EXISTS (SELECT 1 FROM lifecycle.missing_rows WHERE job = number),
       (SELECT coalesce(sum(label), 0) FROM lifecycle.label_index WHERE job = number)
FROM lifecycle.jobs WHERE id = $1;

-- name: strays
SELECT job FROM lifecycle.job_rows
WHERE NOT EXISTS (SELECT 1 FROM lifecycle.jobs WHERE number = job)
UNION
SELECT job FROM lifecycle.attempt_rows AS a
WHERE NOT EXISTS (SELECT 1 FROM lifecycle.job_rows WHERE job = a.job);

-- name: missing
SELECT job FROM lifecycle.missing_rows ORDER BY job DESC LIMIT $1;

-- name: backlog
SELECT up_to FROM lifecycle.row_backlog;

-- name: note_missing
INSERT INTO lifecycle.missing_rows
SELECT number FROM lifecycle.jobs
WHERE number BETWEEN $1 AND $2 AND claimable IS NULL
  AND (SELECT job FROM lifecycle.job_rows WHERE job = number) IS NULL
ON CONFLICT DO NOTHING;

-- name: lower_backlog
UPDATE lifecycle.row_backlog SET up_to = $1 WHERE up_to > $1;

-- name: delete_row
DELETE FROM lifecycle.job_rows WHERE job = $1;

-- name: delete_stray_attempts
DELETE FROM lifecycle.attempt_rows
WHERE job = $1 AND NOT EXISTS (SELECT 1 FROM lifecycle.job_rows WHERE job = $1);

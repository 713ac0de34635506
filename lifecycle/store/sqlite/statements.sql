-- The keys of job N's records lie between N << 32 and that plus 0xFFFFFFFF.

-- name: locate
SELECT number, coalesce(key & 0xFFFFFFFF, 0), CAST(data AS BLOB)
FROM jobs LEFT JOIN records ON key = (
    SELECT max(key) FROM records WHERE key BETWEEN number << 32 AND (number << 32) + 0xFFFFFFFF
)
WHERE id = ?;

-- name: lease_stands
SELECT 1 FROM jobs JOIN holders ON holders.id = jobs.holder
WHERE jobs.id = ? AND holder = ? AND epoch = ? AND expires_us > ?;

-- name: add_job
INSERT INTO jobs (id, claimable, host, holder, epoch) VALUES (?, ?, ?, ?, ?);

-- name: add_record
INSERT INTO records (key, data) VALUES (?, ?);

-- name: list
UPDATE jobs SET claimable = ?2, host = ?3
WHERE number = ?1 AND (claimable IS NOT ?2 OR host IS NOT ?3);

-- name: unlist
UPDATE jobs SET claimable = NULL, host = NULL, holder = NULL
WHERE number = ? AND claimable IS NOT NULL;

-- name: add_external_id
INSERT OR REPLACE INTO external_ids (job, external_id, turn)
VALUES (?1, ?2, coalesce((SELECT max(turn) FROM external_ids WHERE external_id = ?2), 0) + 1);

-- name: no_longer_missing
DELETE FROM missing_rows WHERE job = ?;

-- name: add_label
INSERT OR IGNORE INTO label_index (job, label) VALUES (?, ?);

-- name: end_wait
DELETE FROM waits WHERE job = ?;

-- name: add_wait
INSERT OR IGNORE INTO waits (job, name, for_slot) VALUES (?, ?, ?);

-- name: set_aside
UPDATE jobs SET claimable = 0, holder = NULL WHERE number = ? AND claimable = 1;

-- name: wake
DELETE FROM waits WHERE name = ? AND for_slot = 0;

-- name: wake_for_slots
DELETE FROM waits WHERE job IN (
    SELECT job FROM waits WHERE name = ?1 AND for_slot = 1 ORDER BY job
    LIMIT max(?2 - (SELECT count(*) FROM slots WHERE array_name = ?1), 0));

-- name: slot_fits
SELECT 1 WHERE EXISTS (SELECT 1 FROM slots WHERE job = ?1)
    OR (SELECT count(*) FROM slots WHERE array_name = ?2) < ?3;

-- name: take_slot
INSERT OR IGNORE INTO slots (job, array_name) VALUES (?, ?);

-- name: free_slot
DELETE FROM slots WHERE job = ?;

-- name: slots
SELECT id FROM slots JOIN jobs ON number = job WHERE array_name = ?;

-- name: ids
-- "`" is the character after "_".
SELECT id FROM jobs WHERE id >= ?1 || '_' AND id < ?1 || '`' ORDER BY +number;

-- name: add_policy
INSERT OR REPLACE INTO policies (digest, content)
SELECT ?1, ?2 WHERE NOT EXISTS (SELECT 1 FROM policies WHERE digest = ?1 AND content = ?2);

-- name: read
-- Damage can change a value's type. It is for the checksum to refuse, not for the driver.
SELECT key & 0xFFFFFFFF, coalesce(CAST(data AS BLOB), x'')
FROM jobs JOIN records ON key BETWEEN (number << 32) + ?2 + 1 AND (number << 32) + 0xFFFFFFFF
WHERE id = ?1 ORDER BY key;

-- name: log
SELECT key & 0xFFFFFFFF, coalesce(CAST(data AS BLOB), x'')
FROM records WHERE key BETWEEN ?1 << 32 AND (?1 << 32) + 0xFFFFFFFF ORDER BY key;

-- name: number
SELECT number FROM jobs WHERE id = ?;

-- name: id
SELECT coalesce(CAST(id AS BLOB), x'') FROM jobs WHERE number = ?;

-- name: newest_job
SELECT coalesce(max(number), 0) FROM jobs;

-- name: jobs
SELECT number, coalesce(CAST(id AS BLOB), x'') FROM jobs
WHERE number > ? AND number <= ? ORDER BY number LIMIT ?;

-- name: unsettled_jobs
SELECT number, coalesce(CAST(id AS BLOB), x'') FROM jobs INDEXED BY unsettled_jobs
WHERE claimable IS NOT NULL AND number > ? AND number <= ? ORDER BY number LIMIT ?;

-- name: find
SELECT CAST(id AS TEXT) FROM external_ids JOIN jobs ON number = job
WHERE external_id = ? ORDER BY turn DESC;

-- name: policy
SELECT CAST(content AS BLOB) FROM policies WHERE digest = ?;

-- name: indexed
-- A job that waits is listed as claimable, as its log says.
SELECT max(claimable, {waits}), host, CAST(external_id AS TEXT)
FROM jobs LEFT JOIN external_ids ON job = number WHERE id = ?;

-- name: external_ids
SELECT external_id FROM external_ids WHERE job = ?;

-- name: delete_external_id
DELETE FROM external_ids WHERE job = ? AND external_id = ?;

-- name: delete_external_ids
DELETE FROM external_ids WHERE job = ?;

-- name: delete_records
DELETE FROM records WHERE key BETWEEN ?1 << 32 AND (?1 << 32) + 0xFFFFFFFF;

-- name: delete_job
DELETE FROM jobs WHERE number = ?;

-- name: strays
SELECT 'records', count(*) FROM records WHERE key >> 32 NOT IN (SELECT number FROM jobs)
UNION ALL
SELECT 'external ids', count(*) FROM external_ids WHERE job NOT IN (SELECT number FROM jobs);

-- name: forget_expired_holders
DELETE FROM holders WHERE expires_us <= ?;

-- name: heartbeat
INSERT OR REPLACE INTO holders (id, host, process, expires_us) VALUES (?, ?, ?, ?);

-- name: holders
SELECT id, host, process FROM holders WHERE expires_us > ? ORDER BY id;

-- name: next_lease_holder
SELECT min(holder) FROM jobs INDEXED BY leased_jobs WHERE holder > ?;

-- name: free_jobs
SELECT number, id, epoch FROM jobs INDEXED BY free_jobs
WHERE claimable = 1 AND holder IS NULL AND host IS ? ORDER BY number LIMIT ?;

-- name: jobs_left_by
SELECT number, id, epoch FROM jobs INDEXED BY leased_jobs
WHERE claimable = 1 AND holder = ? AND host IS ? ORDER BY number LIMIT ?;

-- name: job_if_free
SELECT number, id, epoch FROM jobs
WHERE id = ?1 AND claimable = 1 AND (host IS NULL OR host = ?2)
  AND NOT EXISTS (SELECT 1 FROM holders WHERE holders.id = holder AND expires_us > ?3);

-- name: unclaimed
SELECT id, CAST(data AS BLOB)
FROM jobs INDEXED BY unsettled_jobs CROSS JOIN records ON key = (number << 32) + 1
WHERE claimable IS NOT NULL AND claimable = 1 AND (host IS NULL OR host = ?1)
  AND NOT EXISTS (SELECT 1 FROM holders WHERE holders.id = holder AND expires_us > ?2)
ORDER BY number;

-- name: lease
UPDATE jobs SET holder = ?, epoch = epoch + 1 WHERE number = ?;

-- name: held
SELECT id, epoch, coalesce((
    SELECT max(key) FROM records WHERE key BETWEEN number << 32 AND (number << 32) + 0xFFFFFFFF
) & 0xFFFFFFFF, 0)
FROM jobs INDEXED BY leased_jobs WHERE holder = ? ORDER BY number;

-- name: hand_back
UPDATE jobs SET holder = NULL WHERE id = ?2 AND +holder = ?1;

-- name: hand_back_all
UPDATE jobs SET holder = NULL WHERE holder = ?;

-- name: forget_holder
DELETE FROM holders WHERE id = ?;

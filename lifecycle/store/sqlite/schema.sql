-- A commit costs what it touches, so the usual append changes one page: a leaf of `records`.
-- That is why a job's row does not say where its log ends.

CREATE TABLE jobs (
    number    INTEGER PRIMARY KEY,  -- in order of creation
    id        TEXT NOT NULL UNIQUE,
    claimable INTEGER,              -- NULL once the job is settled
    host      TEXT,
    holder    TEXT,
    epoch     INTEGER NOT NULL
);
CREATE INDEX unsettled_jobs ON jobs (number) WHERE claimable IS NOT NULL;
CREATE INDEX free_jobs ON jobs (host) WHERE claimable = 1 AND holder IS NULL;
CREATE INDEX leased_jobs ON jobs (holder, host) WHERE holder IS NOT NULL;

-- One integer key keeps a job's log together and in order, with no index beside it.
CREATE TABLE records (
    key  INTEGER PRIMARY KEY,  -- (jobs.number << 32) + seq
    data BLOB NOT NULL
);

CREATE TABLE external_ids (
    job         INTEGER NOT NULL,
    external_id TEXT NOT NULL,
    turn        INTEGER NOT NULL,  -- schedulers reuse ids: the highest turn had this one last
    PRIMARY KEY (job, external_id)
) WITHOUT ROWID;
CREATE INDEX jobs_by_external_id ON external_ids (external_id, turn);

CREATE TABLE policies (
    digest  TEXT PRIMARY KEY,
    content BLOB NOT NULL
);

CREATE TABLE holders (
    id         TEXT PRIMARY KEY,
    host       TEXT NOT NULL,
    process    TEXT NOT NULL,
    expires_us INTEGER NOT NULL
) WITHOUT ROWID;

-- store/upgrade.py moves the old messages over in batches, and then drops their table.
DROP INDEX messages_by_job;
ALTER TABLE messages RENAME TO messages_of_format_1;

-- Every message, in the order of its making. A second one with the same id is a repeat.
CREATE TABLE messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    job_id TEXT,
    routing_key TEXT NOT NULL,
    stored_at REAL NOT NULL,
    body BLOB NOT NULL
);
INSERT INTO sqlite_sequence SELECT 'messages', seq FROM sqlite_sequence WHERE name = 'messages_of_format_1';

-- An id belongs to one job. The job leads because its id grows with time, which keeps inserts
-- local as the store grows.
CREATE UNIQUE INDEX messages_by_job ON messages (job_id, id);
CREATE UNIQUE INDEX messages_of_no_job ON messages (id) WHERE job_id IS NULL;

-- What attempts are searched by. `seq` is the first message that carried the attempt's ending.
CREATE TABLE attempts (
    seq INTEGER PRIMARY KEY,
    scheduler TEXT NOT NULL,
    user TEXT,
    state TEXT NOT NULL,
    failed INTEGER,
    ended_at INTEGER NOT NULL,
    cause TEXT,
    decision TEXT
);
CREATE INDEX attempts_by_scheduler ON attempts (scheduler);
CREATE INDEX attempts_by_user ON attempts (user);
CREATE INDEX attempts_by_state ON attempts (state);
CREATE INDEX attempts_by_ended_at ON attempts (ended_at);
CREATE INDEX attempts_by_failed ON attempts (failed) WHERE failed IS NOT NULL;
CREATE INDEX attempts_by_cause ON attempts (cause) WHERE cause IS NOT NULL;
CREATE INDEX attempts_by_decision ON attempts (decision) WHERE decision IS NOT NULL;

-- The nodes that an attempt's verdict suspects.
CREATE TABLE suspects (
    seq INTEGER NOT NULL,
    node TEXT NOT NULL,
    PRIMARY KEY (seq, node)
) WITHOUT ROWID;
CREATE INDEX suspects_by_node ON suspects (node);

-- Outages and bad nodes, open or not.
CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    opened_at REAL NOT NULL,
    closed_at REAL,
    body BLOB NOT NULL
);
CREATE INDEX incidents_by_closed_at ON incidents (closed_at);

-- The attempts that each incident ended.
CREATE TABLE victims (
    attempt_id TEXT PRIMARY KEY,
    job_id TEXT NOT NULL,
    incident_id TEXT NOT NULL,
    kind TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX victims_by_incident ON victims (incident_id, job_id);

-- Restarts that wait for an outage, a cap, the breaker or a pause to end.
CREATE TABLE waits (
    attempt_id TEXT PRIMARY KEY,
    scheduler TEXT NOT NULL,
    cluster TEXT NOT NULL,
    user TEXT NOT NULL,
    code TEXT NOT NULL,
    incident_id TEXT,
    dry INTEGER NOT NULL,
    until REAL NOT NULL,
    released_at REAL,
    body BLOB NOT NULL
);

-- For each incident of a node: the grounds, and what was done. `out` is set while it gets no jobs.
CREATE TABLE suspicions (
    incident_id TEXT PRIMARY KEY,
    node TEXT NOT NULL,
    out INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX suspicions_by_node ON suspicions (node);
CREATE INDEX suspicions_out ON suspicions (out) WHERE out;

-- GPUs' faults from the nodes' kernel logs. Of a flood, one of each kind is kept for each minute.
CREATE TABLE kernel_faults (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    host TEXT NOT NULL,
    minute INTEGER NOT NULL,
    kind TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (host, minute, kind)
);

-- The running jobs that are watched: how each stands, and what has been learnt of it.
CREATE TABLE watched (
    key TEXT PRIMARY KEY,
    status TEXT NOT NULL,
    gpus INTEGER NOT NULL,
    good_until REAL NOT NULL,
    standing BLOB NOT NULL,
    learnt BLOB NOT NULL
);

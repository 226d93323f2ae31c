-- The attempts get more columns. store/upgrade.py makes them anew from the messages after `seq`, in
-- batches, and then drops this table.
CREATE TABLE messages_to_note AS SELECT 0 AS seq;
DELETE FROM suspects;
DROP TABLE attempts;

-- What attempts are searched by. `seq` is the first message that carried the attempt's ending.
-- `cause` and `fingerprint` are those of the newest verdict, and only failures have a cost.
-- `name` and `nodes`, one a line, have no index, since every ending would pay for it.
CREATE TABLE attempts (
    seq INTEGER PRIMARY KEY,
    scheduler TEXT NOT NULL,
    user TEXT,
    state TEXT NOT NULL,
    failed INTEGER,
    ended_at INTEGER NOT NULL,
    cause TEXT,
    decision TEXT,
    fingerprint TEXT,
    cpu_s INTEGER,
    gpu_s INTEGER,
    name TEXT,
    nodes TEXT NOT NULL
);
CREATE INDEX attempts_by_scheduler ON attempts (scheduler);
CREATE INDEX attempts_by_user ON attempts (user);
CREATE INDEX attempts_by_state ON attempts (state);
CREATE INDEX attempts_by_ended_at ON attempts (ended_at);
CREATE INDEX attempts_by_failed ON attempts (failed) WHERE failed IS NOT NULL;
CREATE INDEX attempts_by_cause ON attempts (cause) WHERE cause IS NOT NULL;
CREATE INDEX attempts_by_decision ON attempts (decision) WHERE decision IS NOT NULL;
-- It holds all that store/faults.py adds up.
CREATE INDEX attempts_by_fingerprint ON attempts (fingerprint, cause, ended_at, user, cpu_s, gpu_s)
    WHERE fingerprint IS NOT NULL;

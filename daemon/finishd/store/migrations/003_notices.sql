-- What each recipient is to hear of, until its topic is closed. `seq` is the last message about it.
-- `topic` is null until the row has been sorted, and `said` stands for what was told of it.
CREATE TABLE news (
    recipient TEXT NOT NULL,
    key TEXT NOT NULL,
    seq INTEGER,
    at REAL NOT NULL,
    topic TEXT,
    said TEXT,
    PRIMARY KEY (recipient, key)
) WITHOUT ROWID;
CREATE INDEX news_by_topic ON news (topic, recipient, at);

-- Notices that have yet to be delivered, once for each channel.
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    recipient TEXT NOT NULL,
    made_at REAL NOT NULL,
    due_at REAL NOT NULL DEFAULT 0,
    tries INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    body BLOB NOT NULL
);
CREATE INDEX outbox_by_channel ON outbox (channel, recipient);

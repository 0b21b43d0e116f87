/**
 * Entry N takes the store from version N to N + 1. A released entry is never edited.
 * A `record` is a protobuf message, and the columns beside it are only what a query needs.
 */
export const migrations: readonly string[] = [
  `
  CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID;

  CREATE TABLE operations (
    position INTEGER PRIMARY KEY,
    caller TEXT NOT NULL,
    id TEXT NOT NULL,
    ended_at INTEGER,
    record BLOB NOT NULL,
    response BLOB,
    UNIQUE (caller, id)
  ) STRICT;
  CREATE INDEX operations_running ON operations (position) WHERE ended_at IS NULL;

  CREATE TABLE events (
    caller TEXT NOT NULL,
    sequence INTEGER NOT NULL,
    time INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (caller, sequence)
  ) STRICT, WITHOUT ROWID;

  CREATE TABLE leases (
    resource TEXT PRIMARY KEY,
    noun TEXT NOT NULL,
    caller TEXT NOT NULL,
    operation TEXT NOT NULL,
    ttl_ms INTEGER NOT NULL,
    deadline REAL NOT NULL
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX leases_by_deadline ON leases (deadline);

  CREATE TABLE lease_clock (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    boot TEXT NOT NULL,
    uptime REAL NOT NULL,
    reading REAL NOT NULL
  ) STRICT;

  CREATE TABLE labels (
    noun TEXT NOT NULL,
    caller TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (noun, caller, key, value, id)
  ) STRICT, WITHOUT ROWID;

  CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    state INTEGER NOT NULL,
    record BLOB NOT NULL,
    operation TEXT NOT NULL DEFAULT ''
  ) STRICT;
  CREATE INDEX workspaces_by_caller ON workspaces (caller, id);
  CREATE INDEX workspaces_by_state ON workspaces (state, caller, id);
  `,
];

-- This script makes the tables, or adds to those of the first release. It is safe to run again.
BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS picoflow_sessions (
    id TEXT PRIMARY KEY, flow TEXT NOT NULL, owner TEXT, tenant TEXT NOT NULL, status TEXT NOT NULL,
    step TEXT NOT NULL, revision INTEGER NOT NULL, commit_id TEXT NOT NULL, errors INTEGER NOT NULL,
    pending INTEGER NOT NULL, updated_at INTEGER NOT NULL, due_at INTEGER, head TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS picoflow_by_updated ON picoflow_sessions (updated_at, id, status, flow, tenant);
CREATE INDEX IF NOT EXISTS picoflow_by_owner ON picoflow_sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX IF NOT EXISTS picoflow_by_due ON picoflow_sessions (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS picoflow_by_pending ON picoflow_sessions (updated_at, id) WHERE pending > 0;
CREATE INDEX IF NOT EXISTS picoflow_by_errors ON picoflow_sessions (updated_at, id) WHERE errors > 0;

CREATE TABLE IF NOT EXISTS picoflow_commits (
    session_id TEXT NOT NULL, revision INTEGER NOT NULL, records TEXT NOT NULL,
    PRIMARY KEY (session_id, revision)
);

CREATE TRIGGER IF NOT EXISTS picoflow_delete AFTER DELETE ON picoflow_sessions BEGIN
    DELETE FROM picoflow_commits WHERE session_id = OLD.id;
END;

-- The first release saves through this view, and may share the file.
CREATE VIEW IF NOT EXISTS picoflow_save AS
    SELECT *, 0 AS base_revision, '' AS base_commit_id, '' AS rows FROM picoflow_sessions WHERE false;

CREATE TRIGGER IF NOT EXISTS picoflow_save INSTEAD OF INSERT ON picoflow_save BEGIN
    SELECT RAISE(ABORT, 'the revision has moved')
    WHERE (SELECT revision || commit_id FROM picoflow_sessions WHERE id = NEW.id)
        IS NOT nullif(NEW.base_revision, 0) || NEW.base_commit_id;
    INSERT INTO picoflow_sessions VALUES (
        NEW.id, NEW.flow, NEW.owner, NEW.tenant, NEW.status, NEW.step, NEW.revision, NEW.commit_id,
        NEW.errors, NEW.pending, NEW.updated_at, NEW.due_at, NEW.head
    ) ON CONFLICT (id) DO UPDATE SET
        status = NEW.status, step = NEW.step, revision = NEW.revision, commit_id = NEW.commit_id,
        errors = NEW.errors, pending = NEW.pending, updated_at = NEW.updated_at, due_at = NEW.due_at,
        head = NEW.head;
    INSERT INTO picoflow_commits SELECT NEW.id, NEW.base_revision + key + 1, value FROM json_each(NEW.rows);
END;

-- Format 2 adds no column to the tables above, since the first release's saves would then fail. SQLite keeps
-- these indexes up to date whichever release writes. _queries.py repeats their conditions word for word.
CREATE INDEX IF NOT EXISTS picoflow_by_flow_due ON picoflow_sessions (flow, due_at, id) WHERE due_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS picoflow_format_1 ON picoflow_sessions (updated_at, id)
    WHERE substr(head, 1, 20) = '{"schema_version":1,';
CREATE INDEX IF NOT EXISTS picoflow_format_1_pending ON picoflow_sessions (updated_at, id)
    WHERE pending > 0 AND substr(head, 1, 20) = '{"schema_version":1,';
CREATE INDEX IF NOT EXISTS picoflow_format_1_errors ON picoflow_sessions (updated_at, id)
    WHERE errors > 0 AND substr(head, 1, 20) = '{"schema_version":1,';
CREATE INDEX IF NOT EXISTS picoflow_format_1_stuck ON picoflow_sessions (updated_at, id)
    WHERE substr(head, 1, 20) = '{"schema_version":1,'
    AND (head LIKE '%"status":"unknown"%'
        OR replace(head, '"delivery_failures":0', '') LIKE '%"delivery_failures":%');

-- The side tables, which _side_rows.py describes. Only sessions in format 2 have rows in them.
CREATE TABLE IF NOT EXISTS picoflow_runs (
    session_id TEXT NOT NULL, memory INTEGER NOT NULL, last_number INTEGER NOT NULL, revision INTEGER NOT NULL,
    place INTEGER NOT NULL, start INTEGER NOT NULL, size INTEGER NOT NULL, copy TEXT,
    PRIMARY KEY (session_id, memory, last_number, revision, place)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS picoflow_keys (
    session_id TEXT NOT NULL, key INTEGER NOT NULL, revision INTEGER NOT NULL,
    PRIMARY KEY (session_id, key, revision)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS picoflow_windows (
    session_id TEXT NOT NULL, memory INTEGER NOT NULL, start INTEGER NOT NULL, PRIMARY KEY (session_id, memory)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS picoflow_listings (
    session_id TEXT NOT NULL, list TEXT NOT NULL, at INTEGER NOT NULL, item TEXT NOT NULL,
    PRIMARY KEY (session_id, list, at, item)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS picoflow_by_list ON picoflow_listings (list, at, session_id, item);

-- Unlike a foreign key, a trigger also works for a connection that has not asked for it.
CREATE TRIGGER IF NOT EXISTS picoflow_delete_side_rows AFTER DELETE ON picoflow_sessions BEGIN
    DELETE FROM picoflow_runs WHERE session_id = OLD.id;
    DELETE FROM picoflow_keys WHERE session_id = OLD.id;
    DELETE FROM picoflow_windows WHERE session_id = OLD.id;
    DELETE FROM picoflow_listings WHERE session_id = OLD.id;
END;

-- A save is one row that is inserted into this view. So it is atomic, and no transaction is ever left open by
-- a cancelled task. `records` is the last commit, and each column after it is a JSON array or NULL.
CREATE VIEW IF NOT EXISTS picoflow_save_2 AS
    SELECT *, 0 AS base_revision, '' AS base_commit_id, '' AS records, '' AS earlier_records,
        '' AS runs, '' AS keys, '' AS windows, '' AS listings
    FROM picoflow_sessions WHERE false;

CREATE TRIGGER IF NOT EXISTS picoflow_save_2 INSTEAD OF INSERT ON picoflow_save_2 BEGIN
    SELECT RAISE(ABORT, 'the revision has moved') WHERE NOT coalesce(
        (SELECT revision IS NEW.base_revision AND commit_id IS NEW.base_commit_id
         FROM picoflow_sessions WHERE id = NEW.id),
        NEW.base_revision IS NULL);
    INSERT INTO picoflow_sessions VALUES (
        NEW.id, NEW.flow, NEW.owner, NEW.tenant, NEW.status, NEW.step, NEW.revision, NEW.commit_id,
        NEW.errors, NEW.pending, NEW.updated_at, NEW.due_at, NEW.head
    ) ON CONFLICT (id) DO UPDATE SET
        status = NEW.status, step = NEW.step, revision = NEW.revision, commit_id = NEW.commit_id,
        errors = NEW.errors, pending = NEW.pending, updated_at = NEW.updated_at, due_at = NEW.due_at,
        head = NEW.head;
    INSERT INTO picoflow_commits
        SELECT NEW.id, coalesce(NEW.base_revision, 0) + key + 1, value FROM json_each(NEW.earlier_records);
    INSERT INTO picoflow_commits VALUES (NEW.id, NEW.revision, NEW.records);
    INSERT INTO picoflow_runs
        SELECT NEW.id, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
            json_extract(value, '$[3]'), json_extract(value, '$[4]'), json_extract(value, '$[5]'),
            json_extract(value, '$[6]')
        FROM json_each(NEW.runs);
    INSERT INTO picoflow_keys
        SELECT NEW.id, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(NEW.keys);
    DELETE FROM picoflow_windows WHERE session_id = NEW.id AND NEW.windows IS NOT NULL;
    INSERT INTO picoflow_windows
        SELECT NEW.id, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(NEW.windows);
    DELETE FROM picoflow_listings WHERE session_id = NEW.id AND NEW.listings IS NOT NULL;
    INSERT INTO picoflow_listings
        SELECT NEW.id, json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
        FROM json_each(NEW.listings);
END;

-- A row for each owner's profile. The id is a hash of the tenant and the owner.
CREATE TABLE IF NOT EXISTS picoflow_profiles (
    id TEXT PRIMARY KEY, revision INTEGER NOT NULL, commit_id TEXT NOT NULL, updated_at INTEGER NOT NULL,
    head TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS picoflow_profiles_by_updated ON picoflow_profiles (updated_at, id);

-- Each session as an export has it. An action, an approval or a stop is taken from the head if that keeps it,
-- and otherwise from the latest commit that archived it. A newer SQLite takes a subquery's JSON for text,
-- hence the json() around each.
DROP VIEW IF EXISTS picoflow_documents;
CREATE VIEW picoflow_documents AS
SELECT s.id, json_set(json_remove(s.head, '$.outline'),
    '$.actions', json((SELECT json_group_array(json(value)) FROM (
        SELECT value, max(revision) FROM (
            SELECT CAST(key AS INTEGER) AS position, revision, value
            FROM picoflow_commits, json_each(records, '$.journal[0].archive.actions') WHERE session_id = s.id
            UNION ALL
            SELECT coalesce(json_extract(s.head, '$.outline.actions.positions[' || key || ']'), key),
                s.revision + 1, value
            FROM json_each(s.head, '$.actions')
        ) GROUP BY position ORDER BY position))),
    '$.approvals', json((SELECT json_group_array(json(value)) FROM (
        SELECT value, max(revision) FROM (
            SELECT CAST(key AS INTEGER) AS position, revision, value
            FROM picoflow_commits, json_each(records, '$.journal[0].archive.approvals') WHERE session_id = s.id
            UNION ALL
            SELECT coalesce(json_extract(s.head, '$.outline.approvals.positions[' || key || ']'), key),
                s.revision + 1, value
            FROM json_each(s.head, '$.approvals')
        ) GROUP BY position ORDER BY position))),
    '$.stops', json((SELECT json_group_array(json(value)) FROM (
        SELECT value, max(revision) FROM (
            SELECT CAST(key AS INTEGER) AS position, revision, value
            FROM picoflow_commits, json_each(records, '$.journal[0].archive.stops') WHERE session_id = s.id
            UNION ALL
            SELECT coalesce(json_extract(s.head, '$.outline.stops.positions[' || key || ']'), key),
                s.revision + 1, value
            FROM json_each(s.head, '$.stops')
        ) GROUP BY position ORDER BY position))),
    '$.journal', json((SELECT json_group_array(json_remove(value, '$.archive')) FROM (
        SELECT value FROM picoflow_commits, json_each(records, '$.journal')
        WHERE session_id = s.id ORDER BY revision))),
    '$.sequence', json((SELECT json_group_array(json(value)) FROM (
        SELECT value FROM picoflow_commits, json_each(records, '$.sequence')
        WHERE session_id = s.id ORDER BY revision, key))),
    '$.logs', json((SELECT json_group_array(json(value)) FROM (
        SELECT value FROM picoflow_commits, json_each(records, '$.logs')
        WHERE session_id = s.id ORDER BY revision, key))),
    '$.memories', json((SELECT json_group_object(m.key, json_set(m.value, '$.messages', json((
        SELECT json_group_array(json(value)) FROM (
            SELECT e.value FROM picoflow_commits, json_each(records, '$.messages') e
            WHERE session_id = s.id AND coalesce(json_extract(e.value, '$.memory'), 'main') = m.key
            ORDER BY revision, e.key)))))
        FROM json_each(s.head, '$.memories') m))
) AS document
FROM picoflow_sessions s;

-- The store runs this script unless this view and picoflow_profiles both exist.
CREATE VIEW IF NOT EXISTS picoflow_format_2 AS
    SELECT id FROM picoflow_sessions WHERE substr(head, 1, 20) = '{"schema_version":2,';

COMMIT;

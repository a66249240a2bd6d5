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

-- A save is one INSERT into this view. So it is atomic, and no transaction is ever left open by a
-- cancelled task or shared between two.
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

CREATE VIEW IF NOT EXISTS picoflow_documents AS
SELECT s.id, json_set(s.head,
    '$.journal', (SELECT json_group_array(json(value)) FROM (
        SELECT value FROM picoflow_commits, json_each(records, '$.journal')
        WHERE session_id = s.id ORDER BY revision)),
    '$.sequence', (SELECT json_group_array(json(value)) FROM (
        SELECT value FROM picoflow_commits, json_each(records, '$.sequence')
        WHERE session_id = s.id ORDER BY revision, key)),
    '$.logs', (SELECT json_group_array(json(value)) FROM (
        SELECT value FROM picoflow_commits, json_each(records, '$.logs')
        WHERE session_id = s.id ORDER BY revision, key)),
    '$.memories', (SELECT json_group_object(m.key, json_set(m.value, '$.messages', (
        SELECT json_group_array(json(value)) FROM (
            SELECT e.value FROM picoflow_commits, json_each(records, '$.messages') e
            WHERE session_id = s.id AND coalesce(json_extract(e.value, '$.memory'), 'main') = m.key
            ORDER BY revision, e.key))))
        FROM json_each(s.head, '$.memories') m)
) AS document
FROM picoflow_sessions s;

COMMIT;

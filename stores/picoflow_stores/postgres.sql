-- JSON is kept as text: jsonb refuses NUL, and would reorder keys and rewrite numbers.
CREATE TABLE IF NOT EXISTS picoflow_sessions (
    id text COLLATE "C" PRIMARY KEY, flow text NOT NULL, owner text, tenant text NOT NULL, status text NOT NULL,
    step text NOT NULL, revision integer NOT NULL, commit_id text NOT NULL, errors integer NOT NULL,
    pending integer NOT NULL, updated_at bigint NOT NULL, due_at bigint, head text NOT NULL
);
CREATE INDEX IF NOT EXISTS picoflow_by_updated ON picoflow_sessions (updated_at, id, status, flow, tenant);
CREATE INDEX IF NOT EXISTS picoflow_by_owner ON picoflow_sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX IF NOT EXISTS picoflow_by_due ON picoflow_sessions (due_at) WHERE due_at IS NOT NULL;
-- These have all the columns of by_updated, or a planner with no statistics yet would walk that instead.
CREATE INDEX IF NOT EXISTS picoflow_by_pending ON picoflow_sessions (updated_at, id, status, flow, tenant)
    WHERE pending > 0;
CREATE INDEX IF NOT EXISTS picoflow_by_errors ON picoflow_sessions (updated_at, id, status, flow, tenant)
    WHERE errors > 0;

CREATE TABLE IF NOT EXISTS picoflow_commits (
    session_id text COLLATE "C" NOT NULL REFERENCES picoflow_sessions ON DELETE CASCADE,
    revision integer NOT NULL, commit_id text NOT NULL, records text NOT NULL,
    PRIMARY KEY (session_id, revision)
);

-- The json operators refuse NUL too, so the view hides it behind a marker while it works.
CREATE OR REPLACE VIEW picoflow_documents AS
SELECT s.id, replace((
    WITH head AS (SELECT replace(s.head, '\u0000', '\u0001picoflow-nul')::json AS value),
    items AS (
        SELECT list.key AS list, item.value, c.revision, item.ordinality
        FROM picoflow_commits c,
            json_each(replace(c.records, '\u0000', '\u0001picoflow-nul')::json) list,
            json_array_elements(list.value) WITH ORDINALITY item
        WHERE c.session_id = s.id
    )
    SELECT json_object_agg(key, value)::text FROM (
        SELECT field.key, field.value FROM head, json_each(head.value) field WHERE field.key <> 'memories'
        UNION ALL
        SELECT list, json_agg(value ORDER BY revision, ordinality) FROM items WHERE list <> 'messages' GROUP BY list
        UNION ALL
        SELECT 'memories', coalesce(json_object_agg(m.key, json_build_object(
            'start', m.value -> 'start', 'summary', m.value -> 'summary', 'messages', (
                SELECT coalesce(json_agg(value ORDER BY revision, ordinality), '[]') FROM items
                WHERE list = 'messages' AND coalesce(value ->> 'memory', 'main') = m.key))), '{}')
        FROM head, json_each(head.value -> 'memories') m
    ) fields
), '\u0001picoflow-nul', '\u0000') AS document
FROM picoflow_sessions s;

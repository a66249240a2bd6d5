-- This script makes the tables, or adds to those of the first release. Run it in one transaction. It is safe
-- to run again.

-- If the sessions are in a later schema of the search path, new tables in the first one would hide them.
SELECT set_config('search_path', relnamespace::regnamespace::text, true) FROM pg_class
WHERE oid = to_regclass('picoflow_sessions');

-- JSON is kept as text: jsonb refuses NUL, and would reorder keys and rewrite numbers.
CREATE TABLE IF NOT EXISTS picoflow_sessions (
    id text COLLATE "C" PRIMARY KEY, flow text NOT NULL, owner text, tenant text NOT NULL, status text NOT NULL,
    step text NOT NULL, revision integer NOT NULL, commit_id text NOT NULL, errors integer NOT NULL,
    pending integer NOT NULL, updated_at bigint NOT NULL, due_at bigint, head text NOT NULL
);
-- Writes wait here until the end. Taking a weaker lock first could deadlock with them.
LOCK picoflow_sessions IN SHARE ROW EXCLUSIVE MODE;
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

-- Format 2 adds no column to the tables above, since the first release may share them. The server keeps these
-- indexes up to date whichever release writes. _queries.py repeats their conditions word for word.
CREATE INDEX IF NOT EXISTS picoflow_by_flow_due ON picoflow_sessions (flow, due_at, id) WHERE due_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS picoflow_format_1 ON picoflow_sessions (updated_at, id, status, flow, tenant)
    WHERE substr(head, 1, 20) = '{"schema_version":1,';
CREATE INDEX IF NOT EXISTS picoflow_format_1_pending ON picoflow_sessions (updated_at, id, status, flow, tenant)
    WHERE pending > 0 AND substr(head, 1, 20) = '{"schema_version":1,';
CREATE INDEX IF NOT EXISTS picoflow_format_1_errors ON picoflow_sessions (updated_at, id, status, flow, tenant)
    WHERE errors > 0 AND substr(head, 1, 20) = '{"schema_version":1,';
CREATE INDEX IF NOT EXISTS picoflow_format_1_stuck ON picoflow_sessions (updated_at, id, status, flow, tenant)
    WHERE substr(head, 1, 20) = '{"schema_version":1,'
    AND (head LIKE '%"status":"unknown"%'
        OR replace(head, '"delivery_failures":0', '') LIKE '%"delivery_failures":%');

-- If the sessions were dropped or restored from before format 2, any side tables have lost their foreign keys.
DO $$ DECLARE name text; BEGIN
    FOR name IN
        SELECT oid::regclass::text FROM pg_class
        WHERE relname IN ('picoflow_runs', 'picoflow_keys', 'picoflow_windows', 'picoflow_listings')
            AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
            AND NOT EXISTS (SELECT FROM picoflow_sessions WHERE substr(head, 1, 20) <> '{"schema_version":1,')
            AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = pg_class.oid AND contype = 'f')
    LOOP EXECUTE 'DROP TABLE ' || name; END LOOP;
END $$;

-- The side tables, which _side_rows.py describes. Only sessions in format 2 have rows in them.
CREATE TABLE IF NOT EXISTS picoflow_runs (
    session_id text COLLATE "C" NOT NULL REFERENCES picoflow_sessions ON DELETE CASCADE,
    memory bigint NOT NULL, last_number bigint NOT NULL, revision integer NOT NULL, place integer NOT NULL,
    start integer NOT NULL, size integer NOT NULL, copy text,
    PRIMARY KEY (session_id, memory, last_number, revision, place)
);
CREATE TABLE IF NOT EXISTS picoflow_keys (
    session_id text COLLATE "C" NOT NULL REFERENCES picoflow_sessions ON DELETE CASCADE,
    key bigint NOT NULL, revision integer NOT NULL, PRIMARY KEY (session_id, key, revision)
);
CREATE TABLE IF NOT EXISTS picoflow_windows (
    session_id text COLLATE "C" NOT NULL REFERENCES picoflow_sessions ON DELETE CASCADE,
    memory bigint NOT NULL, start bigint NOT NULL, PRIMARY KEY (session_id, memory)
);
CREATE TABLE IF NOT EXISTS picoflow_listings (
    session_id text COLLATE "C" NOT NULL REFERENCES picoflow_sessions ON DELETE CASCADE,
    list text COLLATE "C" NOT NULL, at bigint NOT NULL, item text COLLATE "C" NOT NULL,
    PRIMARY KEY (session_id, list, at, item)
);
CREATE INDEX IF NOT EXISTS picoflow_by_list ON picoflow_listings (list, at, session_id, item);

-- A row for each owner's profile. The id is a hash of the tenant and the owner.
CREATE TABLE IF NOT EXISTS picoflow_profiles (
    id text COLLATE "C" PRIMARY KEY, revision integer NOT NULL, commit_id text NOT NULL,
    updated_at bigint NOT NULL, head text NOT NULL
);
CREATE INDEX IF NOT EXISTS picoflow_profiles_by_updated ON picoflow_profiles (updated_at, id);

-- Each session as an export has it. An action, an approval or a stop is taken from the head if that keeps it,
-- and otherwise from the latest commit that archived it. The json operators refuse NUL too, so the view hides
-- it behind a marker while it works.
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
        SELECT field.key, field.value FROM head, json_each(head.value) field
        WHERE field.key NOT IN ('memories', 'outline', 'actions', 'approvals', 'stops')
        UNION ALL
        SELECT name, (
            SELECT coalesce(json_agg(value ORDER BY place), '[]') FROM (
                SELECT DISTINCT ON (place) place, value FROM (
                    SELECT archived.key::bigint AS place, items.revision, archived.value
                    FROM items, json_each(items.value -> 'archive' -> name) archived WHERE list = 'journal'
                    UNION ALL
                    SELECT coalesce((positions ->> (n::integer - 1))::bigint, n), s.revision + 1, kept
                    FROM head, LATERAL (SELECT head.value -> 'outline' -> name -> 'positions') o (positions),
                        json_array_elements(head.value -> name) WITH ORDINALITY k (kept, n)
                ) versions ORDER BY place, revision DESC
            ) latest)
        FROM unnest(ARRAY['actions', 'approvals', 'stops']) name
        UNION ALL
        SELECT 'journal', coalesce(json_agg(
            (SELECT json_object_agg(key, field.value) FROM json_each(items.value) field WHERE key <> 'archive')
            ORDER BY revision), '[]')
        FROM items WHERE list = 'journal'
        UNION ALL
        SELECT name, (SELECT coalesce(json_agg(value ORDER BY revision, ordinality), '[]') FROM items WHERE list = name)
        FROM unnest(ARRAY['sequence', 'logs']) name
        UNION ALL
        SELECT 'memories', coalesce(json_object_agg(m.key, json_build_object(
            'start', m.value -> 'start', 'summary', m.value -> 'summary', 'messages', (
                SELECT coalesce(json_agg(value ORDER BY revision, ordinality), '[]') FROM items
                WHERE list = 'messages' AND coalesce(value ->> 'memory', 'main') = m.key))), '{}')
        FROM head, json_each(head.value -> 'memories') m
    ) fields
), '\u0001picoflow-nul', '\u0000') AS document
FROM picoflow_sessions s;

-- The store runs this script unless this view and picoflow_profiles both exist.
CREATE OR REPLACE VIEW picoflow_format_2 AS
    SELECT id FROM picoflow_sessions WHERE substr(head, 1, 20) = '{"schema_version":2,';

-- A scope is a project, a session or the global one. Writers lock its row.
CREATE TABLE scopes (
    id       integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind     text NOT NULL CHECK (kind IN ('project', 'session', 'global')),
    key      text NOT NULL CHECK ((kind = 'global') = (key = '')),
    written  bigint NOT NULL DEFAULT 0, -- facts ever stored, and so the next one's position
    facts    bigint NOT NULL DEFAULT 0,
    terms    bigint NOT NULL DEFAULT 0, -- summed over its facts
    model_id integer NOT NULL DEFAULT 0,
    embedded bigint NOT NULL DEFAULT 0, -- the position up to which that model has seen its facts
    UNIQUE (kind, key)
);

-- A ref is the scope's id in the upper 32 bits and the fact's position in the lower.
CREATE TABLE facts (
    ref        bigint PRIMARY KEY CHECK (ref >> 32 = scope_id),
    scope_id   integer NOT NULL,
    id         text COLLATE "C" NOT NULL,
    digest     bytea NOT NULL,
    text       text NOT NULL,
    confidence double precision NOT NULL CHECK (confidence BETWEEN 0 AND 1),
    valid_from timestamptz,
    invalid_at timestamptz,
    source     text NOT NULL,
    stored_at  timestamptz NOT NULL,
    UNIQUE (id, scope_id),
    UNIQUE (digest, scope_id)
);
CREATE INDEX ON facts (invalid_at) WHERE invalid_at IS NOT NULL;

-- The full-text index. Postgres will not use a GIN index under row-level security, and has no BM25.
CREATE TABLE postings (
    scope_id integer NOT NULL,
    term     text COLLATE "C" NOT NULL,
    block    bigint NOT NULL,
    entries  bytea NOT NULL,
    PRIMARY KEY (scope_id, term, block)
);
ALTER TABLE postings ALTER entries SET STORAGE EXTERNAL;

-- A model is known by its name and by its vector for one fixed text.
CREATE TABLE models (
    id    integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name  text NOT NULL,
    probe real[] NOT NULL
);

CREATE TABLE embeddings (
    ref      bigint PRIMARY KEY CHECK (ref >> 32 = scope_id),
    scope_id integer NOT NULL,
    model_id integer NOT NULL,
    vector   halfvec NOT NULL
);
ALTER TABLE embeddings ALTER vector SET STORAGE MAIN;

-- The vectors of 4,096 consecutive refs, at a bit for each dimension.
CREATE TABLE sketches (
    scope_id integer NOT NULL,
    block    bigint NOT NULL,
    model_id integer NOT NULL,
    version  uuid NOT NULL DEFAULT gen_random_uuid(),
    bits     bytea NOT NULL,
    PRIMARY KEY (scope_id, block)
);
ALTER TABLE sketches ALTER bits SET STORAGE EXTERNAL;

-- What each run has been shown.
CREATE TABLE readers (
    name    text PRIMARY KEY,
    shown   bigint[] NOT NULL DEFAULT '{}',
    read_at timestamptz NOT NULL DEFAULT now()
);

-- The keys are settings of one transaction. Without them, only global facts are there.
CREATE POLICY reach ON scopes USING (kind = 'global'
    OR kind = 'project' AND key = current_setting('autonomic.project', true)
    OR kind = 'session' AND key = current_setting('autonomic.session', true));

-- The owner's commands may list the scopes. That opens no fact: they too enter one scope at a time.
CREATE POLICY catalogue ON scopes FOR SELECT USING (current_setting('autonomic.catalogue', true) = 'on');

-- The scopes in reach, in three look-ups however many others there are.
CREATE VIEW reach AS
    SELECT * FROM scopes WHERE kind = 'global' AND key = '' UNION ALL
    SELECT * FROM scopes WHERE kind = 'project' AND key = current_setting('autonomic.project', true) UNION ALL
    SELECT * FROM scopes WHERE kind = 'session' AND key = current_setting('autonomic.session', true);

CREATE POLICY reach ON facts USING (scope_id = ANY (ARRAY(SELECT id FROM reach)));
CREATE POLICY reach ON postings USING (scope_id = ANY (ARRAY(SELECT id FROM reach)));
CREATE POLICY reach ON embeddings USING (scope_id = ANY (ARRAY(SELECT id FROM reach)));
CREATE POLICY reach ON sketches USING (scope_id = ANY (ARRAY(SELECT id FROM reach)));

ALTER TABLE scopes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE facts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE postings ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE embeddings ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE sketches ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;

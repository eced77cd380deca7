-- One text for SQLite and PostgreSQL. Times are milliseconds since 1970, chunk bounds microseconds.
-- A released migration is never edited: its checksum is stored, and a change is a new file.

-- The active supervisor. `epoch` is unique so that PostgreSQL treats it as a key: a transaction that
-- share-locks the key holds off a takeover, but not a renewal.
CREATE TABLE lease (
    id         BIGINT PRIMARY KEY,
    epoch      BIGINT NOT NULL UNIQUE,
    holder     TEXT   NOT NULL,
    expires_ms BIGINT NOT NULL,
    storage    TEXT   NOT NULL
);
INSERT INTO lease VALUES (1, 0, '', 0, '');

-- `revision` rises with every change to a pipeline, and orders its ledger.
CREATE TABLE pipelines (
    id           TEXT   PRIMARY KEY,
    uid          TEXT   NOT NULL UNIQUE,
    revision     BIGINT NOT NULL,
    mode         TEXT   NOT NULL,
    spec_version BIGINT NOT NULL,
    anchored     BIGINT NOT NULL,
    identity     TEXT   NOT NULL
);

CREATE TABLE specs (
    pipeline    TEXT   NOT NULL,
    version     BIGINT NOT NULL,
    data_source TEXT   NOT NULL,
    document    TEXT   NOT NULL,
    columns     TEXT   NOT NULL,
    created_ms  BIGINT NOT NULL,
    PRIMARY KEY (pipeline, version)
);

CREATE TABLE table_columns (
    data_source TEXT   NOT NULL,
    field_id    BIGINT NOT NULL,
    name        TEXT   NOT NULL,
    input_name  TEXT   NOT NULL,
    type        TEXT   NOT NULL,
    PRIMARY KEY (data_source, field_id)
);

-- The anchor is the place just after the last published record, with that record's leader epoch.
CREATE TABLE offsets (
    pipeline     TEXT   NOT NULL,
    topic        TEXT   NOT NULL,
    partition_no BIGINT NOT NULL,
    committed    BIGINT NOT NULL,
    anchor       BIGINT,
    leader_epoch BIGINT,
    PRIMARY KEY (pipeline, topic, partition_no)
);

-- Each time that a committed offset was set other than by publishing.
CREATE TABLE moves (
    pipeline     TEXT   NOT NULL,
    revision     BIGINT NOT NULL,
    topic        TEXT   NOT NULL,
    partition_no BIGINT NOT NULL,
    kind         TEXT   NOT NULL,
    from_offset  BIGINT,
    to_offset    BIGINT,
    cause        TEXT   NOT NULL,
    moved_ms     BIGINT NOT NULL,
    PRIMARY KEY (pipeline, revision, topic, partition_no)
);

CREATE TABLE task_groups (
    pipeline          TEXT   NOT NULL,
    group_no          BIGINT NOT NULL,
    term              BIGINT NOT NULL DEFAULT 0,
    leader            TEXT,
    tasks             TEXT   NOT NULL DEFAULT '[]',
    open_sequence     TEXT,
    last_sequence     BIGINT NOT NULL DEFAULT 0,
    last_published    BIGINT,
    last_published_by TEXT,
    resets            BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (pipeline, group_no)
);

-- A sequence enters when it is sealed. `revision` is the pipeline's at that moment.
CREATE TABLE sequences (
    pipeline      TEXT   NOT NULL,
    revision      BIGINT NOT NULL,
    group_no      BIGINT NOT NULL,
    number        BIGINT NOT NULL,
    spec_version  BIGINT NOT NULL,
    state         TEXT   NOT NULL,
    reason        TEXT   NOT NULL,
    start_offsets TEXT   NOT NULL,
    end_offsets   TEXT   NOT NULL,
    pause_ms      BIGINT NOT NULL,
    sealed_ms     BIGINT NOT NULL,
    counts        TEXT,
    published_by  TEXT,
    published_ms  BIGINT,
    PRIMARY KEY (pipeline, revision),
    UNIQUE (pipeline, group_no, number)
);
CREATE INDEX sequences_sealed ON sequences (pipeline, group_no, number) WHERE state = 'sealed';

-- `path` is relative to the storage root. `content` is rows, rejects, drops or positions.
CREATE TABLE files (
    path        TEXT   PRIMARY KEY,
    data_source TEXT   NOT NULL,
    pipeline    TEXT   NOT NULL,
    revision    BIGINT NOT NULL,
    content     TEXT   NOT NULL,
    chunk_start BIGINT,
    chunk_end   BIGINT,
    row_count   BIGINT NOT NULL,
    byte_count  BIGINT NOT NULL,
    checksum    TEXT   NOT NULL
);
CREATE INDEX files_of_table ON files (data_source, content, path);
CREATE INDEX files_of_sequence ON files (pipeline, revision);

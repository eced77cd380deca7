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

-- `revision` rises with every change to a pipeline, and orders its ledger. `rejects` counts those committed so far.
-- `folds` rises whenever sequences are folded together. `scaled_to` is the autoscaler's last task count.
CREATE TABLE pipelines (
    id           TEXT   PRIMARY KEY,
    uid          TEXT   NOT NULL UNIQUE,
    revision     BIGINT NOT NULL,
    mode         TEXT   NOT NULL,
    spec_version BIGINT NOT NULL,
    anchored     BIGINT NOT NULL,
    identity     TEXT   NOT NULL,
    rejects      BIGINT NOT NULL DEFAULT 0,
    folds        BIGINT NOT NULL DEFAULT 0,
    scaled_to    BIGINT
);

CREATE TABLE specs (
    pipeline    TEXT   NOT NULL,
    version     BIGINT NOT NULL,
    data_source TEXT   NOT NULL,
    document    TEXT   NOT NULL,
    columns     TEXT   NOT NULL,
    rollup      TEXT   NOT NULL,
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

-- The anchor is the place just after the last published record, with that record's leader epoch. `newest` is the
-- latest event time published.
CREATE TABLE offsets (
    pipeline     TEXT   NOT NULL,
    topic        TEXT   NOT NULL,
    partition_no BIGINT NOT NULL,
    committed    BIGINT NOT NULL,
    anchor       BIGINT,
    leader_epoch BIGINT,
    newest       BIGINT,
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

-- A sequence enters when it is sealed. `revision` is the pipeline's at that moment. A row that stands for several
-- (`folded` of them) is that of the last, and reaches back to `first_revision`.
CREATE TABLE sequences (
    pipeline           TEXT   NOT NULL,
    revision           BIGINT NOT NULL,
    first_revision     BIGINT NOT NULL,
    folded             BIGINT NOT NULL DEFAULT 1,
    group_no           BIGINT NOT NULL,
    number             BIGINT NOT NULL,
    spec_version       BIGINT NOT NULL,
    state              TEXT   NOT NULL,
    reason             TEXT   NOT NULL,
    start_offsets      TEXT   NOT NULL,
    end_offsets        TEXT   NOT NULL,
    pause_ms           BIGINT NOT NULL,
    sealed_ms          BIGINT NOT NULL,
    counts             TEXT,
    published_by       TEXT,
    published_ms       BIGINT,
    published_revision BIGINT,
    PRIMARY KEY (pipeline, revision),
    UNIQUE (pipeline, group_no, number)
);
CREATE INDEX sequences_sealed ON sequences (pipeline, group_no, number) WHERE state = 'sealed';

-- `version` rises with every change to a data source's files. Each change locks this row first, so versions become
-- visible in order. `files` counts those that it has ever had. `settings_of` is the pipeline whose
-- tableConfig holds even after that pipeline is terminated.
CREATE TABLE data_sources (
    name        TEXT   PRIMARY KEY,
    uid         TEXT   NOT NULL,
    created_ms  BIGINT NOT NULL,
    version     BIGINT NOT NULL DEFAULT 0,
    files       BIGINT NOT NULL DEFAULT 0,
    settings_of TEXT
);

-- `path` is relative to the storage root. `content` is rows, rejects, drops or positions.
-- `state` is live, unused, replaced, expired or deleted. A replaced file's row goes with its object.
-- Only files of one `era` (the revision of the last move before them) and `shape` (a checksum of their metrics) merge.
-- `raw_rows` is what `row_count` would be had no merge rolled rows up. `generation` counts the merges behind a file.
-- `added_version` is later than `created_version` only for a segment that was marked used again.
-- `released_ms` is when it was found that no snapshot has the file any more.
CREATE TABLE files (
    path            TEXT   PRIMARY KEY,
    data_source     TEXT   NOT NULL,
    number          BIGINT NOT NULL,
    pipeline        TEXT   NOT NULL,
    first_revision  BIGINT NOT NULL,
    last_revision   BIGINT NOT NULL,
    spec_version    BIGINT NOT NULL,
    era             BIGINT NOT NULL,
    shape           TEXT   NOT NULL,
    content         TEXT   NOT NULL,
    chunk_start     BIGINT NOT NULL,
    chunk_end       BIGINT NOT NULL,
    row_count       BIGINT NOT NULL,
    raw_rows        BIGINT NOT NULL,
    byte_count      BIGINT NOT NULL,
    checksum        TEXT   NOT NULL,
    first_reject    BIGINT,
    generation      BIGINT NOT NULL,
    added_ms        BIGINT NOT NULL,
    state           TEXT   NOT NULL,
    created_version BIGINT NOT NULL,
    added_version   BIGINT NOT NULL,
    removed_version BIGINT,
    released_ms     BIGINT,
    statistics      TEXT   NOT NULL
);
CREATE UNIQUE INDEX files_of_table ON files (data_source, number);
CREATE INDEX files_of_pipeline ON files (pipeline, last_revision, path);
CREATE INDEX files_of_rejects ON files (pipeline, first_reject) WHERE state = 'live' AND first_reject IS NOT NULL;
CREATE INDEX files_by_size ON files (data_source, byte_count) WHERE state = 'live';
CREATE INDEX files_by_chunk ON files (data_source, content, chunk_end) WHERE state = 'live';
CREATE INDEX files_unused ON files (data_source, number) WHERE state = 'unused';
CREATE INDEX files_to_delete ON files (data_source, released_ms) WHERE state IN ('replaced', 'expired');

-- The changes to segments and to rejects that an Iceberg table has yet to take up. `added` and `removed` list paths.
CREATE TABLE commits (
    data_source TEXT   NOT NULL,
    content     TEXT   NOT NULL,
    version     BIGINT NOT NULL,
    added       TEXT   NOT NULL,
    removed     TEXT   NOT NULL,
    offsets     TEXT   NOT NULL,
    PRIMARY KEY (data_source, content, version)
);

-- The Iceberg tables of a data source: `name` is rows, rejects or outside. Each has taken up the commits through
-- `version`, and its oldest snapshot is that of `oldest`. `pruned` is the last commit that is no longer listed.
-- `metadata` is the path of the current metadata file, which an outside catalog keeps for itself.
-- `promised`, in the entry for rows, is the latest version that was ever sent to an outside catalog.
CREATE TABLE followers (
    data_source TEXT   NOT NULL,
    name        TEXT   NOT NULL,
    content     TEXT   NOT NULL,
    version     BIGINT NOT NULL DEFAULT 0,
    oldest      BIGINT NOT NULL DEFAULT 0,
    pruned      BIGINT NOT NULL DEFAULT 0,
    promised    BIGINT NOT NULL DEFAULT 0,
    metadata    TEXT   NOT NULL DEFAULT '',
    PRIMARY KEY (data_source, name)
);

-- Version 1 of the database. docs/reference/history.md describes it for users.

CREATE TABLE folders (
    path TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    problems TEXT NOT NULL
);

CREATE TABLE hardware (
    id INTEGER PRIMARY KEY,
    sha256 TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    identity TEXT NOT NULL
);

CREATE TABLE parts (
    hardware INTEGER NOT NULL REFERENCES hardware,
    kind TEXT NOT NULL,
    component TEXT NOT NULL,
    slot TEXT,
    model TEXT,
    serial TEXT,
    firmware TEXT,
    PRIMARY KEY (hardware, kind, component)
) WITHOUT ROWID;
CREATE INDEX parts_by_serial ON parts (serial);

CREATE TABLE layouts (
    id INTEGER PRIMARY KEY,
    sha256 TEXT NOT NULL UNIQUE,
    measured TEXT NOT NULL,
    clauses TEXT NOT NULL
);

CREATE TABLE columns (
    layout INTEGER NOT NULL REFERENCES layouts,
    position INTEGER NOT NULL,
    check_id TEXT NOT NULL,
    part TEXT NOT NULL,
    component TEXT NOT NULL,
    metric TEXT NOT NULL,
    unit TEXT NOT NULL,
    conditions TEXT NOT NULL,
    higher_is_better INTEGER NOT NULL,
    judged INTEGER NOT NULL,
    PRIMARY KEY (layout, position)
) WITHOUT ROWID;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    sha256 TEXT UNIQUE,
    host TEXT NOT NULL,
    started TEXT NOT NULL,
    misdated TEXT,
    origin TEXT NOT NULL,
    verdict TEXT NOT NULL,
    plan TEXT NOT NULL,
    sku TEXT NOT NULL,
    repaired TEXT,
    folder TEXT NOT NULL,
    path TEXT NOT NULL,
    finished INTEGER NOT NULL,
    sealed INTEGER NOT NULL,
    damage TEXT,
    compared INTEGER NOT NULL,
    fleet_command TEXT,
    hardware INTEGER NOT NULL REFERENCES hardware,
    layout INTEGER NOT NULL REFERENCES layouts,
    software TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX runs_by_host ON runs (host, started);
CREATE INDEX runs_by_folder ON runs (folder);
CREATE INDEX runs_by_hardware ON runs (hardware);

CREATE TABLE fleet_runs (
    first_run TEXT PRIMARY KEY,
    last_run TEXT NOT NULL,
    tasks INTEGER NOT NULL,
    failed TEXT NOT NULL,
    jobs TEXT NOT NULL
);

-- One row for each run and not for each value: a year of 1,024 nodes has some 15 million values.
CREATE TABLE figures (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    list TEXT NOT NULL
);

CREATE VIEW measurements AS
SELECT runs.id AS run, host, started, origin, plan, check_id, columns.component, serial, metric,
       json_extract(list, '$[' || position || ']') AS value, unit, conditions
FROM runs
JOIN figures ON figures.run = runs.id
JOIN columns ON columns.layout = runs.layout
LEFT JOIN parts ON parts.hardware = runs.hardware AND parts.kind = columns.part
    AND parts.component = columns.component;

CREATE VIEW findings AS
SELECT runs.id AS run, host, started, origin,
       json_extract(value, '$.id') AS check_id,
       json_extract(value, '$.component') AS component,
       json_extract(value, '$.outcome') AS outcome,
       json_extract(value, '$.cause') AS cause,
       json_extract(value, '$.message') AS message
FROM runs, json_each(record, '$.checks')
WHERE json_extract(value, '$.outcome') <> 'passed' AND json_extract(value, '$.consequence_of') IS NULL;

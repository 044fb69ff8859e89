-- An event table for MySQL 8.0.17 or MariaDB 10.6, or later. Run this in the application's database.
--
-- MySQL lets no procedure create a trigger, so a view writes the three that each table needs:
--
--   mysql -N -r -e "SELECT statement FROM aftercommit_triggers WHERE table_name = 'orders'" shop | mysql shop
--
-- Triggers do not fire for TRUNCATE, nor for the changes that a foreign key cascades.
-- The source's user needs SELECT, UPDATE and DELETE on aftercommit_events, and SELECT on the watched tables.

CREATE TABLE IF NOT EXISTS aftercommit_events (
    event_id        BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    xid             VARCHAR(200),
    connector_id    VARCHAR(40),
    object_key      VARCHAR(8000) NOT NULL,
    object_name     VARCHAR(130) NOT NULL,
    object_function VARCHAR(40) NOT NULL,
    event_priority  INT NOT NULL DEFAULT 1,
    event_time      DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    event_status    INT NOT NULL DEFAULT 0,
    event_comment   VARCHAR(100),
    INDEX aftercommit_events_due (event_status, event_priority, event_time, event_id)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- A key is region=EU;id=41, with a backslash (5C) before each backslash and semicolon (3B) within a value.
-- In the templates, {row} stands for OLD or NEW.
CREATE OR REPLACE SQL SECURITY INVOKER VIEW aftercommit_triggers AS
WITH
key_parts AS (
    SELECT k.table_name AS table_name, k.seq_in_index AS place, CONCAT(
        QUOTE(CONCAT(IF(k.seq_in_index > 1, ';', ''), k.column_name, '=')), ', ',
        REPLACE(CASE
            WHEN c.data_type LIKE '%binary' OR c.data_type LIKE '%blob' THEN 'HEX({value})'
            WHEN c.data_type = 'timestamp' THEN 'TIMESTAMP(''1970-01-01'') + INTERVAL UNIX_TIMESTAMP({value}) SECOND'
            WHEN c.data_type = 'float' THEN '{value} * 1e0'
            WHEN c.data_type = 'bit' THEN '{value} + 0'
            WHEN c.collation_name IS NULL THEN '{value}'
            ELSE 'REPLACE(REPLACE(CONVERT({value} USING utf8mb4), X''5C'', X''5C5C''), X''3B'', X''5C3B'')'
        END, '{value}', CONCAT('{row}.`', REPLACE(k.column_name, '`', '``'), '`'))) AS part
    FROM information_schema.statistics k
    JOIN information_schema.columns c ON c.table_name = k.table_name AND c.column_name = k.column_name
    WHERE k.table_schema = DATABASE() AND c.table_schema = DATABASE() AND k.index_name = 'PRIMARY'
        AND k.table_name <> 'aftercommit_events'
),
object_keys AS (
    SELECT table_name, CONCAT('CONCAT(', GROUP_CONCAT(part ORDER BY place SEPARATOR ', '), ')') AS template
    FROM key_parts GROUP BY table_name
),
bodies (verb, body) AS (
    SELECT 'INSERT', 'VALUES ({table}, ''Create'', {new})'
    UNION ALL SELECT 'DELETE', 'VALUES ({table}, ''Delete'', {old})'
    UNION ALL SELECT 'UPDATE', CONCAT(
        'SELECT {table}, ''Delete'', {old} FROM DUAL WHERE HEX({old}) <> HEX({new}) ',
        'UNION ALL SELECT {table}, IF(HEX({old}) = HEX({new}), ''Update'', ''Create''), {new}')
)
SELECT table_name, CONCAT(
    'CREATE TRIGGER aftercommit_', LOWER(verb), '_', CRC32(table_name), ' AFTER ', verb,
    ' ON `', REPLACE(table_name, '`', '``'), '` FOR EACH ROW ',
    'INSERT INTO aftercommit_events (object_name, object_function, object_key) ',
    REPLACE(REPLACE(REPLACE(body,
        '{old}', REPLACE(template, '{row}', 'OLD')),
        '{new}', REPLACE(template, '{row}', 'NEW')),
        '{table}', QUOTE(CONCAT(DATABASE(), '.', table_name))),
    ';') AS statement
FROM object_keys CROSS JOIN bodies;

-- Copies the schema public of one PostgreSQL database into another, and keeps it in step.
-- The source needs wal_level = logical. The server reads both URLs from its environment:
--   SOURCE_URL=postgresql://... TARGET_URL=postgresql://... aftercommit serve --init sql/mirror.sql

CREATE ASYNCEVENTLISTENER mirror (
  LISTENERCLASS 'DBSynchronizer'
  INITPARAMS 'url=${TARGET_URL}'
  MANUALSTART false
  ALERTTHRESHOLD 60000
);

CREATE SOURCE origin (
  SOURCETYPE 'postgres'
  INITPARAMS 'url=${SOURCE_URL}'
  INCLUDE 'public.*'
) ASYNCEVENTLISTENER (mirror);

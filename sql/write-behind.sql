-- A write-behind table in GemFire XD's own words: clients commit here, and PostgreSQL follows.
--   TARGET_URL=postgresql://... aftercommit serve --server-groups sync --init sql/write-behind.sql

CREATE DISKSTORE backlog MAXLOGSIZE 64 ('backlog' 1024);

CREATE ASYNCEVENTLISTENER warehouse (
  LISTENERCLASS 'com.pivotal.gemfirexd.callbacks.DBSynchronizer'
  INITPARAMS 'url=${TARGET_URL}'
  ENABLEBATCHCONFLATION true
  BATCHSIZE 1000
  BATCHTIMEINTERVAL 500
  ENABLEPERSISTENCE true
  DISKSTORENAME backlog
  MAXQUEUEMEMORY 64
  ALERTTHRESHOLD 30000
) SERVER GROUPS (sync);

CREATE TABLE stock (
  item     varchar(20) NOT NULL PRIMARY KEY,
  quantity int NOT NULL
) PARTITION BY PRIMARY KEY ASYNCEVENTLISTENER (warehouse);

CALL SYS.START_ASYNC_EVENT_LISTENER('warehouse');

PUT INTO stock VALUES ('bolt', 100), ('nut', 250);
UPDATE stock SET quantity = quantity - 1 WHERE item = 'bolt';

CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('warehouse', true, 60);

#!/usr/bin/env bash
# Wrote `data`, with `aftercommit` and `psql` on the PATH. Once a release has these formats, leave
# `data` as it is, and write another directory for each new version.
set -euo pipefail
cd "$(dirname "$0")"
export AFTERCOMMIT_PASSWORD=admin-test-password PGPASSWORD=admin-test-password PICKY=1 PICKY_OUTPUT=/dev/null

sql() { psql -qAtX -v ON_ERROR_STOP=1 postgresql://admin@127.0.0.1:1597/aftercommit "$@"; }
start() {
    aftercommit serve --name stored --listen 127.0.0.1:1597 &
    server=$!
    until sql -c '' 2> /dev/null; do kill -0 $server; sleep 0.1; done
}
trap 'kill -9 $server' EXIT
rm -rf data

start
sql << SQL
CREATE USER clerk PASSWORD 'clerk-password' ROLE writer;
CREATE DISKSTORE spill 'spill' 50 MAXLOGSIZE 2;
CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'FileWriter' INITPARAMS 'path=audit.json' DISKSTORENAME spill MAXQUEUEMEMORY 0);
CREATE ASYNCEVENTLISTENER picky (LISTENERCLASS 'picky' MANUALSTART false MAXRETRYATTEMPTS 0
    INITPARAMS 'user=app,secret=$(sql -c "CALL SYS.ENCRYPT_PASSWORD('app', 'hush')")');
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id serial PRIMARY KEY, total numeric(8, 2) NOT NULL DEFAULT 9.5 CHECK (total > 0), note text)
    ASYNCEVENTLISTENER (audit);
CREATE TABLE notes (id int PRIMARY KEY, note text) ASYNCEVENTLISTENER (picky);
MAPPINGS FOR audit SOURCE 'shop.orders' ALIAS sales COLUMNS (id, total AS amount);
OPTIONS FOR audit NAMESPACE 'north';
INSERT INTO shop.orders (note) VALUES ('$(printf '%02000d' 0)');
$(yes 'UPDATE shop.orders SET total = total + 1;' | head -40)
INSERT INTO notes VALUES (1, 'good'), (2, 'bad');
CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('picky', true, 10);
SQL
kill $server
wait $server

# These are in the journal alone, since the server is killed before its next checkpoint.
checkpoint=$(cksum data/checkpoint)
start
sql << SQL
CREATE USER watcher PASSWORD 'watcher-password';
ALTER TABLE shop.orders ADD COLUMN paid bool;
INSERT INTO shop.orders (total, paid) VALUES (1.25, true);
UPDATE notes SET note = 'mended' WHERE id = 2;
CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('picky', true, 10);
SQL
trap - EXIT
kill -9 $server
wait $server || true
[ "$checkpoint" = "$(cksum data/checkpoint)" ]
rm data/secret-key
# Both end in hundreds of kilobytes of zeros, which are laid down ahead of need.
truncate -s '<16K' data/catalog/db data/journal/*.journal

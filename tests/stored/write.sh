#!/usr/bin/env bash
# Writes `data` anew, with `aftercommit` and `psql` on the PATH, and PostgreSQL's server from Debian or in PG_BINDIR.
# Once a release has these formats, leave `data` as it is, and write another directory for each new version.
set -euo pipefail
stored=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
cd "$scratch"
cp -R "$stored/listeners" .
export AFTERCOMMIT_PASSWORD=admin-test-password PGPASSWORD=admin-test-password PICKY=1 PICKY_OUTPUT=/dev/null
export SHOP_URL="postgresql://shop@localhost/postgres?host=$scratch/postgres"

releases=(/usr/lib/postgresql/*/bin)
as_owner=()
mkdir postgres
if [ "$(id -u)" = 0 ]; then
    as_owner=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    chown 65534 . postgres
fi
pg_ctl() { "${as_owner[@]}" "${PG_BINDIR:-${releases[-1]}}/pg_ctl" --silent -D postgres "$@"; }
server=
trap '[ -z "$server" ] || kill -9 $server; pg_ctl stop -m immediate; rm -rf "$scratch"' EXIT
pg_ctl init -o '-U shop --auth=trust --encoding=UTF8 --locale=C --no-sync'
pg_ctl start -l postgres/log -o "-c wal_level=logical -c listen_addresses= -k $scratch/postgres"

shop() { psql -qAtX -v ON_ERROR_STOP=1 -h "$scratch/postgres" -U shop postgres "$@"; }
sql() { psql -qAtX -v ON_ERROR_STOP=1 postgresql://admin@127.0.0.1:1597/aftercommit "$@"; }
flush() { sql -c "CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('$1', true, 60)"; }
start() {
    aftercommit serve --name stored --listen 127.0.0.1:1597 &
    server=$!
    until sql -c '' 2> /dev/null; do kill -0 $server; sleep 0.1; done
}

shop -f "$stored/../../sql/event-table-postgres.sql" -f - << SQL
CREATE TABLE stock (item text PRIMARY KEY, count int, cost numeric);
CREATE TABLE visits (id int PRIMARY KEY);
CALL aftercommit_watch('visits');
INSERT INTO stock VALUES ('bolt', 1, 2);
INSERT INTO visits VALUES (1);
SQL
start
sql << SQL
CREATE USER clerk PASSWORD 'clerk-password' ROLE writer;
CREATE DISKSTORE spill 'spill' 50 MAXLOGSIZE 2;
CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'FileWriter' INITPARAMS 'path=audit.json' DISKSTORENAME spill MAXQUEUEMEMORY 0);
CREATE ASYNCEVENTLISTENER picky (LISTENERCLASS 'picky' MANUALSTART false MAXRETRYATTEMPTS 0
    INITPARAMS 'user=app,secret=$(sql -c "CALL SYS.ENCRYPT_PASSWORD('app', 'hush')")');
CREATE ASYNCEVENTLISTENER ledger (LISTENERCLASS 'FileWriter' INITPARAMS 'path=ledger.json' MANUALSTART false);
CREATE ASYNCEVENTLISTENER late (LISTENERCLASS 'FileWriter' INITPARAMS 'path=late.json');
CREATE SOURCE depot (SOURCETYPE 'postgres' INITPARAMS 'url=\${SHOP_URL}' INCLUDE 'stock' EXCLUDECOLUMNS 'cost')
    ASYNCEVENTLISTENER (ledger, late);
CREATE SOURCE door (SOURCETYPE 'eventtable' INITPARAMS 'url=\${SHOP_URL}' POLLPERIOD 50) ASYNCEVENTLISTENER (ledger);
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id serial PRIMARY KEY, total numeric(8, 2) NOT NULL DEFAULT 9.5 CHECK (total > 0), note text)
    ASYNCEVENTLISTENER (audit);
CREATE TABLE notes (id int PRIMARY KEY, note text) ASYNCEVENTLISTENER (picky);
MAPPINGS FOR audit SOURCE 'shop.orders' ALIAS sales COLUMNS (id, total AS amount);
OPTIONS FOR audit NAMESPACE 'north';
INSERT INTO shop.orders (note) VALUES ('$(printf '%02000d' 0)');
$(yes 'UPDATE shop.orders SET total = total + 1;' | head -40)
INSERT INTO notes VALUES (1, 'good'), (2, 'bad');
SQL
flush picky
flush ledger
shop -c "UPDATE stock SET count = 2"
flush ledger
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
CALL SYS.BACKFILL('ledger', 'stock');
SQL
flush picky
flush ledger
shop -c "UPDATE stock SET count = 3" -c "INSERT INTO visits VALUES (2)"
flush ledger
sql -c "CALL SYS.STOP_ASYNC_EVENT_LISTENER('ledger')"
shop -c "DELETE FROM stock"
until [ "$(sql -c "SELECT queued FROM sys.queues WHERE listener = 'ledger'")" = 1 ]; do sleep 0.1; done
kill -9 $server
wait $server || true
server=
[ "$checkpoint" = "$(cksum data/checkpoint)" ]

rm data/secret-key
# These end in hundreds of kilobytes of zeros, which are laid down ahead of need.
for file in data/catalog/db data/journal/*.journal; do
    used=$(od -Ad -tx1 -w1 "$file" | awk 'NF == 2 { last = $1 } END { print last + 0 }')
    truncate -s "<$((used - used % 4096 + 8192))" "$file"
done
rm -rf "$stored/data"
cp -R data "$stored"

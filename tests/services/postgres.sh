#!/usr/bin/env bash
# PostgreSQL's server, psql and pgbench. PG_BINDIR names another release's programs.
# shellcheck source=tests/install.sh
source "$(dirname "$0")/../install.sh"

apt_install "${PG_BINDIR:-/usr/lib/postgresql/*/bin}/initdb" postgresql

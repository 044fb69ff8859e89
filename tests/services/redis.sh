#!/usr/bin/env bash
# shellcheck source=tests/install.sh
source "$(dirname "$0")/../install.sh"

apt_install redis-server redis-server

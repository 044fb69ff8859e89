#!/usr/bin/env bash
# What reads the metrics and the status page.
# shellcheck source=tests/install.sh
source "$(dirname "$0")/../install.sh"

apt_install curl curl
apt_install promtool prometheus
apt_install chromium chromium fonts-dejavu-core

#!/usr/bin/env bash
# What reads docker/compose.yaml and runs its scripts. No Docker engine is needed.
# shellcheck source=tests/install.sh
source "$(dirname "$0")/../install.sh"

apt_install /usr/bin/docker-compose docker-compose
apt_install /usr/lib/python3/dist-packages/yaml python3-yaml
apt_install curl curl
apt_install openssl openssl

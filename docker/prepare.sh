#!/bin/sh
# Makes what compose.yaml needs, once: passwords in .env, and a self-signed certificate in tls/.
set -eu
cd "$(dirname "$0")"
umask 077

if [ ! -e .env ]; then
    for name in AFTERCOMMIT_PASSWORD AFTERCOMMIT_CLUSTER_SECRET SOURCE_PASSWORD TARGET_PASSWORD; do
        secret=$(openssl rand -hex 24)
        echo "$name=$secret"
    done > .env.draft
    mv .env.draft .env
fi

if [ ! -e tls/server.crt ]; then
    mkdir -p tls
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 825 \
        -subj /CN=aftercommit -addext subjectAltName=DNS:localhost,DNS:a,DNS:b,DNS:c,IP:127.0.0.1 \
        -keyout tls/server.key -out tls/server.crt
    # The containers' user has to read both. On this host the directory keeps others out.
    chmod 644 tls/server.key tls/server.crt
fi

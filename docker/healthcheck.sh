#!/bin/sh
# Succeeds while the server beside it is ready. The request stays on loopback and carries no
# secret, so the certificate, which need not name 127.0.0.1, is not checked.
exec curl --fail --silent --show-error --max-time 4 --noproxy '*' --insecure \
    "http${AFTERCOMMIT_TLS_CERT:+s}://127.0.0.1:${AFTERCOMMIT_HTTP##*:}/readyz"

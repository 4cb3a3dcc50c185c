#!/bin/sh
# Starts the worker. The settings are written once, and are then the owner's to edit.
set -eu
own=${CREDENTIALS:-/credentials}/worker
install -d -m 700 "$AUTONOMIC_HOME"
[ -e "$AUTONOMIC_HOME/config.toml" ] || cat >"$AUTONOMIC_HOME/config.toml" <<SETTINGS
[temporal]
address = "127.0.0.1:17233"
worker = "compose"
relay = true
tls_server_name = "temporal"
tls_ca = "$own/ca.pem"
tls_cert = "$own/own.pem"
tls_key = "$own/own.key"

[brain]
database_url = "postgres://postgres:$(cat "$own/database-password")@/postgres?host=/run/postgresql"
SETTINGS

# Docker restarts containers in no order, and the server may restart while it settles.
for _ in $(seq 60); do
  autonomic status >/dev/null 2>&1 && break
  sleep 1
done
exec autonomic up

#!/bin/sh
# Waits for the Temporal server, and creates the namespace if it is not there.
set -eu
own=${CREDENTIALS:-/credentials}/temporal
export TEMPORAL_ADDRESS="${TEMPORAL_ADDRESS:-temporal:7233}" TEMPORAL_TLS_SERVER_NAME=temporal \
  TEMPORAL_TLS_CA="$own/ca.pem" TEMPORAL_TLS_CERT="$own/own.pem" TEMPORAL_TLS_KEY="$own/own.key"

# Listing succeeds only once the server has loaded the namespace.
for _ in $(seq 120); do
  temporal workflow list --limit 1 >/dev/null 2>&1 && exit 0
  temporal operator namespace create --namespace default --retention 168h 2>/dev/null || true
  sleep 1
done
temporal workflow list --limit 1

#!/bin/sh
# Starts the Temporal server. A client certificate is what lets a caller in, so it has no authorizer.
set -eu
DEPLOY=$(cd "$(dirname "$0")" && pwd)
CREDENTIALS=${CREDENTIALS:-/credentials}
SQL_PASSWORD=$(cat "$CREDENTIALS/temporal/database-password")
export DEPLOY CREDENTIALS SQL_PASSWORD
exec temporal-server --config-file "$DEPLOY/temporal.yaml" --allow-no-auth start

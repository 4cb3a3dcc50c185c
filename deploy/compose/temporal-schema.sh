#!/bin/sh
# Creates Temporal's two databases, or brings them up to this version's schema.
set -eu
SQL_PASSWORD=$(cat "${CREDENTIALS:-/credentials}/temporal/database-password")
export SQL_PASSWORD SQL_PLUGIN=postgres12 SQL_USER=temporal SQL_HOST="${SQL_HOST:-temporal-db}" SQL_PORT="${SQL_PORT:-5432}"

for database in temporal visibility; do
  temporal-sql-tool --database "$database" create-database
  temporal-sql-tool --database "$database" setup-schema --version 0.0
  temporal-sql-tool --database "$database" update-schema --schema-name "postgresql/v12/$database"
done

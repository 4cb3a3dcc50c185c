#!/bin/sh
# Runs first: checks whose stack this is, and generates its credentials.
set -eu

# The worker's ports admit one user id. A wrong guess would admit somebody else.
owner=$(stat -c %u /deploy)
if [ "$AUTONOMIC_UID" = 0 ]; then
  echo "The worker does not run as root. Give this checkout to an ordinary user, and set AUTONOMIC_UID to that user's id." >&2
  exit 1
elif [ "$AUTONOMIC_UID" != "$owner" ]; then
  echo "This checkout belongs to user id $owner, but the worker would admit user id $AUTONOMIC_UID. As its owner, run:" >&2
  echo "  echo AUTONOMIC_UID=\$(id -u) >> .env && docker compose up --build" >&2
  exit 1
fi

# Docker creates a missing workspace as root's.
find /workspace -maxdepth 0 -user root -empty -exec chown "$AUTONOMIC_UID:$(stat -c %g /deploy)" {} +
exec sh /deploy/credentials.sh

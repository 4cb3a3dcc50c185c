#!/bin/sh
# Generates, once, what the services need to trust each other. Each gets a folder of its own under
# $CREDENTIALS, and compose mounts only that folder into it.
set -eu
cd "${CREDENTIALS:-/credentials}"
[ ! -e worker/complete ] || exit 0
mkdir -p temporal temporal-db memory-db worker
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# certificate FILE NAME [OPTION...] writes FILE.pem and FILE.key.
certificate() {
  file=$1 name=$2
  shift 2
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650 \
    -subj "/CN=$name" -keyout "$file.key" -out "$file.pem" "$@" 2>"$scratch/log" || { cat "$scratch/log" >&2 && false; }
}
issue() {
  certificate "$1/own" "$1" -CA "$scratch/ca.pem" -CAkey "$scratch/ca.key" \
    -addext basicConstraints=critical,CA:FALSE -addext "subjectAltName=DNS:$1" -addext "extendedKeyUsage=$2"
  cp "$scratch/ca.pem" "$1/ca.pem"
}

# The authority's key is thrown away, so these two certificates are all that there will ever be.
certificate "$scratch/ca" "Autonomic compose"
issue temporal serverAuth,clientAuth
issue worker clientAuth
openssl rand -hex 24 | tee temporal-db/password >temporal/database-password
openssl rand -hex 24 | tee memory-db/password >worker/database-password

# The images run as different users. Docker keeps volumes out of reach of the host's users.
chmod -R a+rX temporal temporal-db memory-db worker
touch worker/complete

#!/bin/sh
# Installs the program, its systemd user unit, shell completions and manual, from a built checkout or an
# unpacked archive.
#
#   sh deploy/install.sh [PREFIX]      PREFIX is ~/.local unless given; DESTDIR stages the files
set -eu
from=$(cd "$(dirname "$0")/.." && pwd)
prefix=$(realpath -m "${1:-$HOME/.local}")
to=${DESTDIR:-}$prefix
umask 022

# write FILE puts standard input there.
write() { install -D -m 644 /dev/stdin "$to/$1"; }

install -D -m 755 "$from/bin/autonomic" "$to/bin/autonomic"
"$from/bin/autonomic" completion bash | write share/bash-completion/completions/autonomic
"$from/bin/autonomic" completion zsh | write share/zsh/site-functions/_autonomic
"$from/bin/autonomic" completion fish | write share/fish/vendor_completions.d/autonomic.fish

units=share/systemd/user
[ "$prefix" != /usr ] || units=lib/systemd/user
program=$(printf '%s/bin/autonomic' "$prefix" | sed 's/%/%%/g; s/[\\&|]/\\&/g')
sed "s|/usr/bin/autonomic|\"$program\"|" "$from/deploy/autonomic.service" | write "$units/autonomic.service"

mkdir -p "$to/share/doc/autonomic"
(cd "$from" && cp -R README.md CHANGELOG.md LICENSE docs examples "$to/share/doc/autonomic")

[ -n "${DESTDIR:-}" ] && exit
echo "Installed $prefix/bin/autonomic"
case ":$PATH:" in
*":$prefix/bin:"*) ;;
*) echo "Add $prefix/bin to your PATH." ;;
esac

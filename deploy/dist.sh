#!/usr/bin/env bash
# Packs a built checkout as an archive and a Debian package, with their checksums.
#
#   bash deploy/dist.sh VERSION FOLDER      COMPRESSION is the gzip level, by default 6
set -euo pipefail
version=${1#v}
mkdir -p "$2"
out=$(realpath "$2")
cd "$(dirname "$0")/.."
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# An untagged build sorts before every release.
[[ $version == [0-9]*.* ]] || version=0~git.$version
arch=$(go env GOARCH)
archive=autonomic-$version-linux-$arch
package=autonomic_${version}_$arch.deb
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

level=${COMPRESSION:-6}
tar --create --use-compress-program "gzip -n -$level" --file "$out/$archive.tar.gz" --transform "s|^|$archive/|S" \
  --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX --mtime="@$SOURCE_DATE_EPOCH" \
  bin/autonomic deploy/install.sh deploy/autonomic.service README.md CHANGELOG.md LICENSE docs examples

DESTDIR=$stage sh deploy/install.sh /usr
cp LICENSE "$stage/usr/share/doc/autonomic/copyright"
glibc=$(objdump --private-headers bin/autonomic | grep -o 'GLIBC_[0-9.]*[0-9]' | sort --version-sort | tail -n 1)
mkdir "$stage/DEBIAN"
cat >"$stage/DEBIAN/control" <<CONTROL
Package: autonomic
Version: $version
Architecture: $arch
Maintainer: The Autonomic project
Section: devel
Priority: optional
Installed-Size: $(du --summarize --apparent-size -k "$stage/usr" | cut -f 1)
Depends: libc6 (>= ${glibc#GLIBC_}), ca-certificates, git, tzdata
Description: local-first engine that lets AI agents work without being trusted
 Runs YAML workflows on an embedded Temporal server, behind an offline
 dependency gate, a syntax-tree check of generated code and a sandbox per node.
CONTROL
chmod -R u+w,go-w,a+rX "$stage"
dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$stage" "$out/$package" >/dev/null

cd "$out"
sha256sum "$archive.tar.gz" "$package" | tee SHA256SUMS

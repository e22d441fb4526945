#!/bin/sh
# Usage: scripts/release.sh VERSION DIRECTORY
# Builds one archive per platform, and checksums.txt. PLATFORMS narrows the list.
set -eu

version=${1:?give the version, as in: make release VERSION=v1.0.0}
mkdir -p "${2:?give the directory for the archives}"
out=$(cd "$2" && pwd)
cd "$(dirname "$0")/.."

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

archives=
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	os=${platform%/*} arch=${platform#*/}
	name=envoy-rls_${version}_${os}_$arch
	echo "$name.tar.gz"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch \
		go build -trimpath -ldflags "-s -w -X main.version=$version" -o "$stage/$name/envoy-rls" ./cmd/envoy-rls
	git ls-files -z ':(glob)*.md' 'LICENSE*' docs envoy examples | tar -cf - --null -T - | tar -xf - -C "$stage/$name"
	tar -czf "$out/$name.tar.gz" --owner=0 --group=0 --numeric-owner -C "$stage" "$name"
	archives="$archives $name.tar.gz"
done

cd "$out"
# shellcheck disable=SC2086 # one argument per archive
sha256sum $archives >checksums.txt

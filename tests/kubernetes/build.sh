#!/usr/bin/env bash
# build.sh DIR: build what `make kubernetes` runs into DIR/bin, from Debian's packages.
# It needs Debian 12, installs nothing, and takes about ten minutes.
set -euo pipefail
testserver=$(realpath "$(dirname "$0")/testserver.go")
mkdir -p "$1"/bin
top=$(realpath "$1")
mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian}
export GO111MODULE=off GOTOOLCHAIN=local CGO_ENABLED=0 GOCACHE=$top/gocache

# apt_in SUITE ARGUMENT...: apt-get, with its own lists and with no package installed.
apt_in() {
    local suite=$1 home=$top/apt-$1
    shift
    mkdir -p "$home"/{lists,archives}/partial
    printf "%s [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main\n" \
        deb deb-src >"$home/sources.list"
    (cd "$home/archives" && apt-get -qq -o Dir::Etc::SourceList="$home/sources.list" \
        -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$home/lists" -o Dir::State::Status=/dev/null \
        -o Dir::Cache="$home" -o APT::Sandbox::User="$(id -un)" "$@")
}

# unpack SUITE PATTERN: extract the downloaded packages that match under DIR/SUITE.
unpack() {
    find "$top/apt-$1/archives" -name "$2.deb" -exec dpkg --extract {} "$top/$1" \;
}

# etcd, and the current storage layer with its tests, come from Debian's unstable suite.
build_current() (
    apt_in sid update
    apt_in sid install --download-only --no-install-recommends golang-go golang-etcd-server-dev \
        golang-k8s-{apiserver,apiextensions-apiserver}-dev golang-github-stretchr-testify-dev
    apt_in sid download etcd-server
    unpack sid 'golang-*'
    unpack sid 'etcd-server_*'
    cp "$top/sid/usr/bin/etcd" "$top/bin"

    GOROOT=$(printf '%s\n' "$top"/sid/usr/lib/go-1.* | tail -n 1)
    export GOROOT GOPATH=$top/sid/usr/share/gocode
    cd "$GOPATH/src"
    layer=k8s.io/apiserver/pkg/storage/etcd3
    cp "$testserver" "$layer/testserver/test_server.go"
    "$GOROOT/bin/go" test -c -vet=off -o "$top/bin/storage.test" "$layer"
    "$GOROOT/bin/go" build -o "$top/bin/apiextensions-apiserver" k8s.io/apiextensions-apiserver
)

# Debian has the source of a whole kube-apiserver only for release 1.20.
build_kube_apiserver() (
    apt_in bookworm update
    apt_in bookworm download golang-1.19-{go,src} golang-github-{json-iterator-go,modern-go-reflect2}-dev
    apt_in bookworm source --download-only kubernetes
    unpack bookworm 'golang-*'

    export GOROOT=$top/bookworm/usr/lib/go-1.19 GOPATH=$top/kubernetes
    PATH=$GOROOT/bin:$PATH
    project=k8s.io/kubernetes
    mkdir -p "$GOPATH/src/$project"
    cd "$GOPATH/src/$project"
    tar --extract --strip-components 1 --file "$top"/apt-bookworm/archives/kubernetes_*.orig.tar.*
    # The vendored copies of these two are too old for this Go.
    for library in github.com/{json-iterator/go,modern-go/reflect2}; do
        rm -r "vendor/$library"
        cp -rL "$top/bookworm/usr/share/gocode/src/$library" "vendor/$library"
    done
    # The source comes without its generated OpenAPI definitions.
    packages=$(grep -rlF --include '*.go' +k8s:openapi-gen= cmd pkg plugin staging |
        sed -E "/code-generator|sample-apiserver/d; s|/[^/]*$||; s|^staging/src|vendor|; s|^|$project/|" |
        sort -u | paste -sd ,)
    go run ./vendor/k8s.io/kube-openapi/cmd/openapi-gen --input-dirs "$packages" \
        --output-base "$GOPATH/src" --output-package "$project/pkg/generated/openapi" \
        --output-file-base zz_generated.openapi --report-filename /dev/null --go-header-file /dev/null
    go build -tags providerless -o "$top/bin/kube-apiserver" \
        -ldflags "-X $project/vendor/k8s.io/component-base/version.gitVersion=v1.20.0" ./cmd/kube-apiserver
)

build_current
build_kube_apiserver

# shellcheck shell=bash
# Installs and starts the outside programs that ignored tests and benchmarks need.

tools="$PWD/target/ci"
started=()
temporary=()
trap '((${#started[@]} == 0)) || kill "${started[@]}"; rm -rf "${temporary[@]}"' EXIT

as_root=()
[[ $EUID -eq 0 ]] || as_root=(sudo)

install_debian() {
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

# unpack FOLDER PACKAGE...: for a package that would start a system service if it were installed.
unpack() {
    mkdir -p "$1"
    (cd "$1" && apt-get download -qq "${@:2}")
    for package in "$1"/*.deb; do
        dpkg-deb --extract "$package" "$1"
    done
}

# Unpacks the packages, and those that they need, unless they are installed already.
unpack_missing() {
    local missing
    mapfile -t missing < <(apt-get install --simulate --no-upgrade --no-install-recommends "${@:2}" | awk '/^Inst/ {print $2}')
    ((${#missing[@]} == 0)) || unpack "$1" "${missing[@]}"
}

unpack_prometheus() {
    local folder="$tools/prometheus" packages=(prometheus)
    if [[ ! -x $folder/usr/bin/promtool ]]; then
        "${as_root[@]}" apt-get update -qq
        # From Debian 13, promtool has a package of its own.
        [[ -z $(apt-cache search --names-only '^promtool$') ]] || packages+=(promtool)
        unpack "$folder" "${packages[@]}"
    fi
    export PATH="$folder/usr/bin:$PATH"
}

unpack_nginx() {
    export PATH="$PATH:/usr/sbin:$tools/nginx/usr/sbin"
    command -v nginx >/dev/null || { "${as_root[@]}" apt-get update -qq && unpack "$tools/nginx" nginx; }
}

# nginx is unpacked again, since a module loads only into the version that it was built for.
unpack_nginx_with_lua() {
    export NGINX_LUA_ROOT="$tools/lua"
    [[ ! -x $NGINX_LUA_ROOT/usr/sbin/nginx ]] || return 0
    "${as_root[@]}" apt-get update -qq
    unpack "$NGINX_LUA_ROOT" nginx libnginx-mod-http-lua libnginx-mod-http-ndk lua-resty-core lua-resty-lrucache lua-cjson \
        libluajit2-5.1-2 libluajit2-5.1-common libpcre3
}

# Sets `jdk25` to the folder of that release's programs. One peer needs its preview API.
install_jdk25() {
    local javac folder="$tools/jdk25"
    for javac in /usr/lib/jvm/*/bin/javac $(type -ap javac) "$folder/bin/javac"; do
        if [[ -x $javac && $("$javac" --version) == "javac 25"* ]]; then
            jdk25=$(dirname "$javac")
            export PATH="$PATH:$jdk25"
            return
        fi
    done
    if ! command -v micromamba >/dev/null; then
        echo "Install JDK 25, or micromamba to fetch it with." >&2
        return 1
    fi
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge openjdk=25 >/dev/null
    jdk25="$folder/bin"
    export PATH="$PATH:$jdk25"
}

# The peer is copied beside its packages, since Node.js looks for them there.
install_dbos() {
    command -v npm >/dev/null || install_debian nodejs npm
    mkdir -p "$tools/dbos"
    cp bench/peers/dbos/* "$tools/dbos"
    npm ci --silent --prefix "$tools/dbos" --no-audit --ignore-scripts
    export PEER_ON_DBOS="$tools/dbos/order.mjs"
}

# PostgreSQL does not run as root, and another user may not be able to reach the repository.
unpack_postgres() {
    local folder package
    folder=$(mktemp -d)
    temporary+=("$folder")
    "${as_root[@]}" apt-get update -qq
    package=$(apt-cache depends postgresql | grep -o -m 1 'postgresql-[0-9][0-9]*')
    unpack_missing "$folder" "$package"
    chmod a+rx "$folder"
    local bin="usr/lib/postgresql/${package#postgresql-}/bin"
    POSTGRES_LIBRARIES="$folder/usr/lib/$(uname -m)-linux-gnu"
    export POSTGRES_PATH="$folder/$bin:/$bin:/usr/bin:/bin" POSTGRES_LIBRARIES
}

install_peers() {
    command -v javac >/dev/null || install_debian default-jdk-headless
    install_jdk25
    command -v node >/dev/null || install_debian nodejs
    command -v wrk >/dev/null || install_debian wrk
    command -v openssl >/dev/null || install_debian openssl
    unpack_nginx
    unpack_nginx_with_lua
}

install_temporal() {
    local folder="$tools/temporal"
    if ! command -v temporal >/dev/null && [[ ! -x $folder/bin/temporal ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "Install Temporal's command-line program, or micromamba to fetch it with." >&2
            return 1
        fi
        micromamba create --yes --quiet --prefix "$folder" --channel conda-forge temporalio-cli >/dev/null
    fi
    export PATH="$PATH:$folder/bin"
}

install_public_api() {
    CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --debug --locked --root "$tools/cargo" cargo-public-api@0.52.0
    export PATH="$tools/cargo/bin:$PATH"
}

install_programs() {
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check --requirement .ci/requirements.txt
    export PATH="$tools/python/bin:$PATH"
    command -v javac >/dev/null || install_debian default-jdk-headless
    command -v chromedriver >/dev/null || install_debian chromium chromium-driver fonts-dejavu-core
    command -v luacheck >/dev/null || install_debian lua-check
    command -v npm >/dev/null || install_debian nodejs npm
    npm install --silent --prefix "$tools/node" --no-save --no-audit eslint@9.39.1 @eslint/js@9.39.1 typescript@5.9.3 \
        @types/node@20 oauth2-mock-server@8.2.3
    # It looks for what it imports beside itself.
    cp .ci/eslint.config.mjs "$tools/node"
    export PATH="$tools/node/node_modules/.bin:$PATH"
    unpack_nginx
    unpack_prometheus
    install_temporal
}

start_httpbin() {
    local log="$tools/httpbin.log"
    : >"$log"
    flask --app httpbin:app run --host 127.0.0.1 --port 0 >>"$log" 2>&1 &
    started+=($!)
    for _ in {1..300}; do
        if HTTPBIN_URL=$(grep -o -m 1 'http://127.0.0.1:[0-9]*' "$log"); then
            export HTTPBIN_URL
            return
        fi
        sleep 0.1
    done
    cat "$log" >&2
    return 1
}

free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# Takes further flags for it.
# shellcheck disable=SC2120
start_temporal() {
    local log="$tools/temporal.log" port
    port=$(free_port)
    mkdir -p "$tools"
    temporal server start-dev --headless --ip 127.0.0.1 --port "$port" --log-level error "$@" >"$log" 2>&1 &
    started+=($!)
    export TEMPORAL_TEST_SERVER="127.0.0.1:$port"
    for _ in {1..100}; do
        if temporal operator namespace describe --address "$TEMPORAL_TEST_SERVER" --namespace default &>/dev/null; then
            return
        fi
        sleep 0.2
    done
    cat "$log" >&2
    return 1
}

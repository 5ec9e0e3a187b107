# shellcheck shell=bash
# Installs and starts the outside programs that ignored tests need.

tools="$PWD/target/ci"
started=()
trap '((${#started[@]} == 0)) || kill "${started[@]}"' EXIT

install_debian() {
    local as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
}

install_programs() {
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check --requirement .ci/requirements.txt
    export PATH="$tools/python/bin:$PATH"
    command -v javac >/dev/null || install_debian default-jdk-headless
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

# shellcheck shell=bash
# Starts Debian's PostgreSQL and MariaDB, and conda-forge's MySQL, on loopback, with TLS, for the ignored tests of `sql`
# steps. Needs programs.sh.

# Makes a certificate authority, and a certificate for `localhost` and none for 127.0.0.1.
make_certificates() {
    local new_key=(-x509 -days 2 -noenc -newkey ec -pkeyopt ec_paramgen_curve:prime256v1)
    openssl req "${new_key[@]}" -subj /CN=authority -keyout "$1/ca.key" -out "$1/ca.pem" 2>/dev/null
    openssl req "${new_key[@]}" -subj /CN=localhost -keyout "$1/server.key" -out "$1/server.pem" -CA "$1/ca.pem" \
        -CAkey "$1/ca.key" -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE 2>/dev/null
}

# wait_for_line LOG TEXT
wait_for_line() {
    for _ in {1..300}; do
        grep -q "$2" "$1" && return
        sleep 0.1
    done
    cat "$1" >&2
    return 1
}

start_databases() {
    # Neither server runs as root, and another user may not be able to reach the repository.
    local folder password=pw-4f9c2e71 as_user=() port postgres
    folder=$(mktemp -d)
    temporary+=("$folder")
    # shellcheck disable=SC2154 # programs.sh sets it.
    "${as_root[@]}" apt-get update -qq
    postgres=$(apt-cache depends postgresql | grep -o -m 1 'postgresql-[0-9][0-9]*')
    unpack_missing "$folder" "$postgres" mariadb-server-core mariadb-client-core
    make_certificates "$folder"
    echo "$password" >"$folder/password"
    printf '%s;\n' 'CREATE DATABASE shop' "CREATE USER app IDENTIFIED BY '$password'" 'GRANT ALL ON shop.* TO app' \
        >"$folder/init.sql"
    if [[ $EUID -eq 0 ]]; then
        chown -R nobody "$folder"
        as_user=(setpriv --reuid nobody --regid nogroup --clear-groups)
    fi
    local bin="usr/lib/postgresql/${postgres#postgresql-}/bin" base=/usr
    [[ ! -x $folder/usr/sbin/mariadbd ]] || base="$folder/usr"
    as_user+=(env --chdir "$folder" "PATH=$folder/$bin:/$bin:$base/sbin:$base/bin:/usr/bin:/bin"
        "LD_LIBRARY_PATH=$folder/usr/lib/$(uname -m)-linux-gnu")

    port=$(free_port)
    "${as_user[@]}" initdb --pgdata postgres --username app --pwfile password --auth scram-sha-256 --encoding UTF8 \
        --no-locale --no-sync >/dev/null
    "${as_user[@]}" postgres -D postgres -h 127.0.0.1 -p "$port" -k '' -c fsync=off -c deadlock_timeout=100ms \
        -c timezone=Asia/Tokyo -c ssl=on -c "ssl_cert_file=$folder/server.pem" -c "ssl_key_file=$folder/server.key" \
        >"$folder/postgres.log" 2>&1 &
    started+=($!)
    export POSTGRES_TEST_URL="postgres://app:$password@127.0.0.1:$port/postgres"

    port=$(free_port)
    "${as_user[@]}" mariadb-install-db --no-defaults "--basedir=$base" "--datadir=$folder/mariadb" --skip-test-db \
        --skip-name-resolve --innodb-log-file-size=8M >/dev/null
    "${as_user[@]}" mariadbd --no-defaults "--basedir=$base" "--datadir=$folder/mariadb" "--socket=$folder/socket" \
        --bind-address=127.0.0.1 "--port=$port" --skip-name-resolve --innodb-log-file-size=8M \
        --character-set-server=utf8mb4 --default-time-zone=+09:00 "--init-file=$folder/init.sql" \
        "--ssl-cert=$folder/server.pem" "--ssl-key=$folder/server.key" >"$folder/mariadb.log" 2>&1 &
    started+=($!)
    export MYSQL_TEST_URL="mysql://app:$password@127.0.0.1:$port/shop"

    port=$(free_port)
    micromamba create --yes --quiet --always-copy --prefix "$folder/mysql" --channel conda-forge mysql-server >/dev/null
    local mysqld=("${as_user[@]}" "$folder/mysql/bin/mysqld" --no-defaults "--datadir=$folder/mysql-data")
    "${mysqld[@]}" --initialize-insecure 2>"$folder/mysql.log"
    "${mysqld[@]}" "--socket=$folder/mysql-socket" --mysqlx=OFF --bind-address=127.0.0.1 "--port=$port" \
        --skip-name-resolve --skip-log-bin --default-time-zone=+09:00 "--init-file=$folder/init.sql" \
        "--ssl-cert=$folder/server.pem" "--ssl-key=$folder/server.key" >"$folder/mysql.log" 2>&1 &
    started+=($!)
    export MYSQL_ITSELF_TEST_URL="mysql://app:$password@127.0.0.1:$port/shop"

    export DATABASE_TEST_CA="$folder/ca.pem"
    wait_for_line "$folder/postgres.log" 'ready to accept connections'
    wait_for_line "$folder/mariadb.log" 'ready for connections'
    wait_for_line "$folder/mysql.log" 'ready for connections'
}

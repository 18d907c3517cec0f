#!/usr/bin/env bash
# Stands in for ZooKeeper's script of this name: the same commands, variables and pid file, and the
# lines of output that other scripts look for.

readonly START_LIMIT_S=600 STOP_LIMIT_S=60 STATUS_LIMIT_S=10

usage() {
    echo "Usage: $0 [--config DIR] {start|start-foreground|stop|restart|status|started|version|print-cmd} [FILE]" >&2
    exit 2
}

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Links are not followed, so that one in ZooKeeper's bin directory finds that installation's files.
home=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd) || exit

if [[ $1 == --config ]]; then
    (($# > 2)) || usage
    ZOOCFGDIR=$2
    shift 2
fi
(($# == 1 || $# == 2)) || usage
readonly action=$1 named_config=$2

for candidate in "$home/conf" "$home/etc/zookeeper" /etc/ringkeeper; do
    [[ -z $ZOOCFGDIR && -d $candidate ]] && ZOOCFGDIR=$candidate
done
: "${ZOOCFGDIR:=$home/conf}"

# These were written for a shell with no strict options, which is why this script sets none.
for candidate in "$ZOOCFGDIR/zookeeper-env.sh" "$ZOOCFGDIR/java.env"; do
    [[ -f $candidate ]] || continue
    # A carriage return would otherwise become part of each value.
    # shellcheck source=/dev/null
    source <(tr -d '\r' <"$candidate")
done

find_server() {
    server=${RINGKEEPER_BIN:-$(PATH=$(dirname -- "$0"):$PATH type -P ringkeeper)}
    type -P -- "$server" >/dev/null ||
        fail "Cannot find ${server:-ringkeeper}; put it on the PATH, or name it in RINGKEEPER_BIN."
}

# Sets `config` and `settings`.
find_config() {
    local flags flag
    config=${named_config:-${ZOOCFG:-zoo.cfg}}
    [[ $config == */* ]] || config=$ZOOCFGDIR/$config
    [[ $config == /* ]] || config=$PWD/$config
    [[ -r $config ]] || fail "Cannot read $config; name the file, or its directory with --config."
    echo "Using config: $config" >&2
    # The last of two settings wins, so JVMFLAGS overrides SERVER_JVMFLAGS, as with ZooKeeper.
    IFS=$' \t\r\n' read -r -d '' -a flags <<<"$SERVER_JVMFLAGS $JVMFLAGS"
    settings=()
    for flag in "${flags[@]}"; do
        case $flag in
        -D*=*) settings+=("$flag") ;;
        -D?*) settings+=("$flag=") ;;
        @* | -XX:VMOptionsFile=*) fail "$flag may hold settings; move them into zoo.cfg or JVMFLAGS." ;;
        *) [[ $action == stop || $action == status || $action == started ]] || echo "Ignoring $flag, which only a JVM has." >&2 ;;
        esac
    done
}

# Has the server read the configuration, so that there is no second parser to disagree with it.
# Even when it fails, `data_dir` is set if the file names one.
check_config() {
    local facts status key value
    facts=$("$server" --check-config --log-level error "${settings[@]}" "$config")
    status=$?
    while IFS='=' read -r key value; do
        case $key in
        dataDir) data_dir=$value ;;
        dataLogDir) data_log_dir=$value ;;
        clientPortAddress) client_host=${value:-localhost} ;;
        clientPort) client_port=$value ;;
        secureClientPortAddress) secure_host=${value:-localhost} ;;
        secureClientPort) secure_port=$value ;;
        probeAddress) probe_host=${value:-localhost} ;;
        probePort) probe_port=$value ;;
        esac
    done <<<"$facts"
    pid_file=${ZOOPIDFILE:-${data_dir:+$data_dir/zookeeper_server.pid}}
    return "$status"
}

# An operator sets this so that a volume that failed to mount is not taken for a new server.
check_directories() {
    local dir
    [[ $ZOO_DATADIR_AUTOCREATE_DISABLE ]] || return 0
    for dir in "$data_dir" "$data_log_dir"; do
        [[ -d $dir/ringkeeper || -d $dir/version-2 ]] ||
            fail "$dir has no data, and ZOO_DATADIR_AUTOCREATE_DISABLE is set; correct the path, or create $dir/ringkeeper."
    done
}

# Two starts at once would each write the pid file.
take_turn() {
    exec 9<"$config" && flock 9 || exit
}

# Sets `pid`, and succeeds if that is still our server. After a reboot the number may be anyone's.
# A ZooKeeper counts too, so that `restart` replaces one.
is_running() {
    local words its_config
    pid=$(tr -d '[:space:]' 2>/dev/null <"$pid_file")
    [[ $pid =~ ^[1-9][0-9]*$ ]] || return 1
    mapfile -d '' -t words 2>/dev/null <"/proc/$pid/cmdline" || return 1
    [[ ${words[0]##*/} == "${server##*/}" || ${words[*]} == *' org.apache.zookeeper.server.'* ]] || return 1
    its_config=${words[-1]}
    [[ $its_config == /* ]] || its_config=/proc/$pid/cwd/$its_config
    [[ $its_config -ef $config ]] ||
        fail "$pid_file names process $pid, which runs ${words[-1]}; name that file, or delete the pid file if it is stale."
}

start() {
    local log_dir=$data_dir log first_byte deadline=$((SECONDS + START_LIMIT_S))
    [[ -d $home/conf ]] && log_dir=$home/logs
    log_dir=${ZOO_LOG_DIR:-$log_dir}
    log=$log_dir/zookeeper-${USER:-$(id -un)}-server-$HOSTNAME.out
    echo -n "Starting zookeeper ... "
    if is_running; then
        echo "already running as process $pid."
        exit 1
    fi
    if ! { mkdir -p -- "$log_dir" "$(dirname -- "$pid_file")" && : >>"$log" && : >"$pid_file"; }; then
        echo "FAILED TO START"
        fail "Run this as the user who owns the data, or set ZOO_LOG_DIR and ZOOPIDFILE."
    fi
    first_byte=$(($(wc -c <"$log") + 1))
    setsid "$server" "${settings[@]}" "$config" </dev/null >>"$log" 2>&1 9<&- &
    pid=$!
    echo -n "$pid" >"$pid_file"
    # The port would not tell: another program may be the one that answers there, and a member
    # serves only once the others have been started.
    until tail -c "+$first_byte" -- "$log" | grep -q 'listening for clients'; do
        if ! kill -0 "$pid" 2>/dev/null; then
            rm -f -- "$pid_file"
            echo "FAILED TO START"
            fail "$(tail -c "+$first_byte" -- "$log" | tail -n 20)"
        fi
        ((SECONDS < deadline)) || fail "Process $pid is still starting after $START_LIMIT_S s; see $log."
        sleep 0.05
    done
    echo STARTED
}

stop() {
    local deadline=$((SECONDS + STOP_LIMIT_S))
    echo -n "Stopping zookeeper ... "
    if ! is_running; then
        echo "no zookeeper to stop (none is named in $pid_file)"
        return
    fi
    kill "$pid" || fail "Run this as the user who started the server."
    while is_running; do
        ((SECONDS < deadline)) || fail "Process $pid has not ended in $STOP_LIMIT_S s; kill -9 loses no acknowledged write."
        sleep 0.05
    done
    rm -f -- "$pid_file"
    echo STOPPED
}

# Prints the server's answer to $1. Over TLS it shows the server's own certificate, unless
# CLIENT_JVMFLAGS names a client's key store, as it must with ZooKeeper.
ask() {
    local flags flag prefix key own=()
    IFS=$' \t\r\n' read -r -d '' -a flags <<<"$CLIENT_JVMFLAGS"
    for prefix in ssl ssl.quorum metricsProvider.ssl; do
        [[ $CLIENT_JVMFLAGS == *-Dzookeeper.ssl.keyStore.location=* ]] || break
        for key in keyLocation password passwordPath; do own+=("-D$prefix.keyStore.$key="); done
        for flag in "${flags[@]}"; do
            [[ $flag == -Dzookeeper.ssl.keyStore.*=* ]] && own+=("-D$prefix.${flag#-Dzookeeper.ssl.}")
        done
    done
    timeout "$STATUS_LIMIT_S" "$server" --ask "$1" --log-level error "${settings[@]}" "${own[@]}" "$config"
}

# Unlike `status`, this lets a roll go on past a member that waits for it.
started() {
    local answer
    [[ $probe_port ]] || {
        status
        return
    }
    answer=$(ask started)
    [[ $answer == *'"started" : '* ]] || fail "Ringkeeper does not answer on $probe_host:$probe_port."
    echo "${answer#*$'\r\n\r\n'}"
    [[ $answer == *'"started" : true'* ]]
}

status() {
    local answer
    if [[ $client_port ]]; then
        echo "Client port found: $client_port. Client address: $client_host. Client SSL: false."
    else
        echo "Client port found: $secure_port. Client address: $secure_host. Client SSL: true."
    fi
    answer=$(ask srvr)
    grep '^Mode: ' <<<"$answer" && return
    echo "Error contacting service. It is probably not running."
    [[ $answer == *'not currently serving'* ]] && echo "It answers, but has no quorum or no vote; its log and /ready say which." >&2
    exit 1
}

find_server
case $action in
version)
    exec "$server" --version
    ;;
print-cmd)
    find_config
    printf '%q ' "$server" "${settings[@]}"
    printf '%q\n' "$config"
    ;;
status)
    find_config
    check_config || exit 1
    status
    ;;
started)
    find_config
    check_config || exit 1
    started
    ;;
stop)
    find_config
    # A mistake elsewhere in the file must not keep a server from being stopped.
    check_config || [[ $pid_file ]] || exit 1
    take_turn
    stop
    ;;
start | restart)
    find_config
    # Checked first, so that a restart with a bad file leaves the running server alone.
    check_config || exit 1
    check_directories
    take_turn
    [[ $action == restart ]] && stop
    start
    ;;
start-foreground)
    find_config
    check_config || exit
    check_directories
    exec "$server" "${settings[@]}" "$config"
    ;;
*)
    usage
    ;;
esac

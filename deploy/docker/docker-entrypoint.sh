#!/usr/bin/env bash
# Turns the variables of the zookeeper image into zoo.cfg and myid where those files are missing,
# then runs the command.
set -euo pipefail

readonly HEADING='# Written from the ZOO_* variables when the container started.'
declare -rA KEYS=(
    [ZOO_4LW_COMMANDS_WHITELIST]=4lw.commands.whitelist
    [ZOO_ADMINSERVER_ENABLED]=admin.enableServer
    [ZOO_AUTOPURGE_PURGEINTERVAL]=autopurge.purgeInterval
    [ZOO_AUTOPURGE_SNAPRETAINCOUNT]=autopurge.snapRetainCount
    [ZOO_DATA_DIR]=dataDir
    [ZOO_DATA_LOG_DIR]=dataLogDir
    [ZOO_INIT_LIMIT]=initLimit
    [ZOO_MAX_CLIENT_CNXNS]=maxClientCnxns
    [ZOO_STANDALONE_ENABLED]=standaloneEnabled
    [ZOO_SYNC_LIMIT]=syncLimit
    [ZOO_TICK_TIME]=tickTime
)

print_config() {
    local variable lines servers=${ZOO_SERVERS:-server.1=localhost:2888:3888}
    echo "$HEADING"
    for variable in "${!KEYS[@]}"; do
        [[ -z ${!variable-} ]] || echo "${KEYS[$variable]}=${!variable}"
    done
    # Members that were given only a TLS port must not get a plain one.
    [[ $servers == *';'* || (${ZOO_SERVERS-} && ${ZOO_CFG_EXTRA-} == *secureClientPort=*) ]] ||
        echo clientPort=2181
    read -r -d '' -a lines <<<"$servers ${ZOO_CFG_EXTRA-}" || true
    printf '%s\n' "${lines[@]}"
}

# Whole or not at all, since a file that exists is never written again.
publish() {
    cat >"$1.$$"
    mv -- "$1.$$" "$1"
}

provide_config() {
    local file=$ZOO_CONF_DIR/zoo.cfg
    if [[ -e $file ]]; then
        if [[ ${ZOO_SERVERS-}${ZOO_CFG_EXTRA-} ]] && ! grep -qxF "$HEADING" "$file"; then
            echo "Ignoring ZOO_SERVERS and ZOO_CFG_EXTRA, since $file exists; put their settings in it." >&2
        fi
        return
    fi
    if [[ ${ZOO_MY_ID-} && -v ZOO_SERVERS && ! $ZOO_SERVERS =~ [^[:space:]] ]]; then
        # As a failed template leaves it. Each member would otherwise serve a tree of its own.
        echo "ZOO_SERVERS is set but empty; list the servers in it, or unset it." >&2
        exit 2
    fi
    if [[ ! -w $ZOO_CONF_DIR ]]; then
        # zookeeper-env.sh leads commands that bypass this script to the same place.
        export ZOOCFG=$ZOO_DATA_DIR/generated/zoo.cfg
        file=$ZOOCFG
        mkdir -p -- "${file%/*}"
    fi
    # ZOO_CFG_EXTRA may hold passwords.
    print_config | (umask 027 && publish "$file")
}

provide_id() {
    local file=$ZOO_DATA_DIR/myid
    if [[ ! -e $file ]]; then
        echo "${ZOO_MY_ID:-1}" | publish "$file"
    elif [[ ${ZOO_MY_ID-} && $(tr -d '[:space:]' <"$file") != "$ZOO_MY_ID" ]]; then
        echo "Ignoring ZOO_MY_ID=$ZOO_MY_ID, since $file holds another id; check the volume, or delete that file." >&2
    fi
}

if [[ ${1-} == zkServer.sh && $EUID == 0 ]]; then
    for dir in "$ZOO_DATA_DIR" "$ZOO_DATA_LOG_DIR" "$ZOO_LOG_DIR"; do
        mkdir -p -- "$dir"
        find -H "$dir" -writable ! -user zookeeper -exec chown --no-dereference zookeeper {} +
    done
    exec setpriv --reuid zookeeper --regid zookeeper --init-groups "$0" "$@"
fi
# A client needs neither file, and may have nowhere to write them.
if [[ ${1-} != zkCli.sh && ${1-} != rkcli && ${1-} != rkbench ]]; then
    provide_config
    provide_id
fi
exec "$@"

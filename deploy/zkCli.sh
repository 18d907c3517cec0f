#!/usr/bin/env bash
# Stands in for ZooKeeper's script of this name. rkcli takes the same arguments and commands, and
# the -D settings that the Java client would get.
IFS=$' \t\r\n' read -r -d '' -a flags <<<"$CLIENT_JVMFLAGS $JVMFLAGS"
settings=()
for flag in "${flags[@]}"; do
    [[ $flag == -D*=* ]] && settings+=("$flag")
done
PATH=$(dirname -- "$0"):$PATH exec rkcli "${settings[@]}" "$@"

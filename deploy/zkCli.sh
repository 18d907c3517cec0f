#!/usr/bin/env bash
# Stands in for ZooKeeper's script of this name. rkcli takes the same arguments and commands.
PATH=$(dirname -- "$0"):$PATH exec rkcli "$@"

#!/usr/bin/env bash
# zkServer.sh reads this. Where /conf is read-only, the entry point has written zoo.cfg elsewhere.
[[ -e $ZOOCFGDIR/zoo.cfg ]] || : "${ZOOCFG:=$ZOO_DATA_DIR/generated/zoo.cfg}"

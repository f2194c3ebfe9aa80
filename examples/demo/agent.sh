#!/bin/sh
# The demo's scripted agent. It calls no model: it copies prepared answers, one of them wrong.
set -eu
prompt=$(cat)
answer=$DRIVER_UNIT
target=split/$DRIVER_UNIT.py
case $DRIVER_UNIT in
cli) target=split/__main__.py ;;
share)
    # It gets this one right only once its prompt shows the test that failed.
    case $prompt in *test_no_cent_is_lost*) ;; *) answer=share_first_try ;; esac
    ;;
esac
echo "writing $target"
sleep 1
cp "$(dirname "$0")/answers/$answer.py" "$target"
echo "{\"summary\": \"Write $target\", \"usage\": {\"cost_usd\": 0}}" >"$DRIVER_RESULT"

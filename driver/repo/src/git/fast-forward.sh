# shellcheck shell=sh
# Brings a checkout's index and files from one commit to another, and moves its branch with them.
#
# `git merge --ff-only` moves whatever HEAD names when it ends, so a `git switch` at that instant
# has it move the wrong branch. This holds the index's lock throughout, and names the branch.
# It is one process, so that it ends whole even if the driver is killed.
#
# Arguments: the index, what HEAD must be, the two commits, and the ref to move (or nothing).
# checkout.rs has the exit codes.
index=$1 head=$2 from=$3 to=$4 ref=$5
draft=$index.driver

set -C
true >"$index.lock" || exit 10
trap 'rm -f "$draft" "$draft.lock" "$index.lock"' EXIT
trap 'exit 1' HUP INT TERM
# This is asked beside the dry run, since every landing waits for both.
check_head() { [ "$(git rev-parse HEAD --symbolic-full-name HEAD)" = "$head" ]; }
check_head &
head_is_right=$!

on_draft() { GIT_INDEX_FILE=$draft git "$@"; }
copy_index() { [ ! -e "$index" ] || cp -p "$index" "$draft"; }
move_files() { on_draft read-tree -m -u "$1" "$2" && mv -f "$draft" "$index"; }

[ ! -e "$draft.lock" ] || rm -f "$draft.lock"
copy_index || exit 12
on_draft read-tree -n -m -u "$from" "$to" 2>/dev/null
refused=$?
wait "$head_is_right" || exit 11
if [ "$refused" != 0 ]; then
    # A file that was only touched counts as edited until the index is refreshed.
    on_draft update-index -q --refresh >/dev/null
    on_draft read-tree -n -m -u "$from" "$to" || exit 12
fi
move_files "$from" "$to" || exit 1
if [ -n "$ref" ] && ! git update-ref -m "driver: land" "$ref" "$to" "$from"; then
    copy_index && move_files "$to" "$from" || exit 1
    exit 12
fi

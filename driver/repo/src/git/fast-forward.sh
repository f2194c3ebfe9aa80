# shellcheck shell=sh
# Brings a checkout's index and files from one commit to another, and moves its branch with them.
#
# `git merge --ff-only` moves whatever HEAD names when it ends, so a `git switch` at that instant
# has it move the wrong branch. This holds the index's lock throughout, and names the branch.
# It is one process, so that it ends whole even if the driver is killed.
#
# Arguments: the index, what HEAD must be, the two commits, the ref to move (or nothing), whether
# to refresh the index first, and then git with its options. checkout.rs has the exit codes.
index=$1 head=$2 from=$3 to=$4 ref=$5 refresh=$6
shift 6
draft=$index.driver name='' at=''

set -C
true >"$index.lock" || exit 10
trap 'rm -f "$draft" "$draft.lock" "$index.lock"' EXIT
trap 'exit 1' HUP INT TERM
copy_index() { [ ! -e "$index" ] || cp -p "$index" "$draft"; }
on_draft() { GIT_INDEX_FILE=$draft "$@"; }

# Where the branch is a file beside HEAD, no git is needed to read them.
{ read -r _ name <"${index%/*}/HEAD" && read -r at <"${index%/*}/$name"; } 2>/dev/null
[ "$at
$name" = "$head" ] || [ "$("$@" rev-parse HEAD --symbolic-full-name HEAD)" = "$head" ] || exit 11

[ ! -e "$draft.lock" ] || rm -f "$draft.lock"
copy_index || exit 12
[ "$refresh" = false ] || on_draft "$@" update-index -q --refresh >/dev/null
on_draft "$@" read-tree -m -u "$from" "$to" || exit 13
mv -f "$draft" "$index" || exit 1
if [ -n "$ref" ] && ! "$@" update-ref -m "driver: land" "$ref" "$to" "$from"; then
    copy_index && on_draft "$@" read-tree -m -u "$to" "$from" && mv -f "$draft" "$index" || exit 1
    exit 12
fi

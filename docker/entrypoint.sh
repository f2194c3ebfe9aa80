#!/bin/sh
# Runs the driver under an init, as the owner of the working folder and with no privileges.
# The image's USER alone could not do that: files written to a bind mount must have its owner's uid.
set -eu

if [ "$(id -u)" != 0 ]; then
    helper=/usr/local/libexec/driver-setpriv
    if [ -x "$helper" ]; then
        if "$helper" --reuid 0 true 2>/dev/null; then
            # A setuid program loses variables such as TMPDIR and LD_LIBRARY_PATH.
            DRIVER_EXPORTS=$(export -p) exec "$helper" --reuid 0 --regid 0 --clear-groups "$0" "$@"
        elif [ ! -w . ]; then
            echo "driver: uid $(id -u) cannot write $PWD, and this container may not change its user." >&2
            # shellcheck disable=SC2016 # It is for the reader's shell.
            echo '  fix: add --user "$(id -u):$(id -g)"' >&2
            exit 2
        fi
    fi
    exec setpriv --no-new-privs tini -- driver "$@"
fi
eval "${DRIVER_EXPORTS:-}"
unset DRIVER_EXPORTS

uid=$(stat -c %u .)
gid=$(stat -c %g .)
# Docker Desktop shows a mount as root's and lets any user write to it.
if [ "$uid" = 0 ] && setpriv --reuid 1000 --regid 1000 --clear-groups \
    sh -c 'test -w . && { test ! -e .git || test -w .git; }'; then
    uid=1000 gid=1000
fi

groups=$gid
engine=${DOCKER_HOST:-unix:///var/run/docker.sock}
if [ -S "${engine#unix://}" ]; then
    groups=$groups,$(stat -L -c %g "${engine#unix://}")
fi

# ssh refuses a user with no name.
if [ -w /etc/passwd ] && ! getent passwd "$uid" >/dev/null; then
    echo "driver:x:$uid:$gid:driver:$HOME:/bin/sh" >>/etc/passwd
fi

exec setpriv --reuid "$uid" --regid "$gid" --groups "$groups" \
    --no-new-privs --inh-caps -all --bounding-set -all \
    tini -- driver "$@"

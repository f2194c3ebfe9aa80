#!/usr/bin/env bash
# The steps of action.yml, which passes its inputs as variables.
set -euo pipefail
source_folder=$(cd "$(dirname "$0")/.." && pwd)
prefix=$RUNNER_TEMP/driver

install_driver() {
    if [[ $RELEASE == source ]]; then
        cargo install --locked --features temporal --root "$prefix" --path "$source_folder"
    else
        # By default, the release that this copy of the action belongs to.
        local own
        own=v$(sed -n 's/^version = "\(.*\)"$/\1/p' "$source_folder/Cargo.toml")
        PATH=$prefix/bin:$PATH sh "$source_folder/packaging/install.sh" \
            --repository "$REPOSITORY" --release "${RELEASE:-$own}" --prefix "$prefix"
    fi
    echo "$prefix/bin" >>"$GITHUB_PATH"
}

run_job() {
    # xargs splits words and honours quotes as a shell does, but runs and expands nothing.
    local word code=0 words=(run "$JOB" --ci)
    if [[ $ARGS == *[![:space:]]* ]]; then
        xargs printf '%s\0' <<<"$ARGS" >"$RUNNER_TEMP/driver-args"
        while IFS= read -r -d '' word; do words+=("$word"); done <"$RUNNER_TEMP/driver-args"
    fi
    if ! git config user.email >/dev/null; then
        git config user.name 'github-actions[bot]'
        git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
    fi
    # The token stays off the disk, where a session could read it.
    git config "credential.$GITHUB_SERVER_URL.helper" \
        "!printf 'username=x-access-token\npassword=%s\n' \"\$GH_TOKEN\" #"
    # The inputs are not for agents and checks, whose own scripts may read these names.
    unset JOB ARGS
    "$prefix/bin/driver" "${words[@]}" || code=$?
    # 20: time or money is spent, and the work so far is pushed. 40: another trigger has the job.
    case $code in 0 | 20 | 40) ;; *) exit "$code" ;; esac
}

case $1 in
    install) install_driver ;;
    run) run_job ;;
esac

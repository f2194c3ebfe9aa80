# shellcheck shell=sh
# Usage: PROGRAM CHECKOUT WORKSPACE ARGUMENT...
# A container engine lives outside the view, where the checkout's path is the user's real checkout.
# So its client gets the workspace's real path in its folder, its arguments and its variables.
_program=$1 _from=$2 _to=$3
shift 3

# Sets $_moved to $1, with the workspace in place of the checkout.
move() {
    _moved='' _rest=$1
    while [ "${_rest#*"$_from"}" != "$_rest" ]; do
        _moved=$_moved${_rest%%"$_from"*}
        _rest=${_rest#*"$_from"}
        case $_moved in *[[:alnum:]._]) _moved=$_moved$_from && continue ;; esac
        case $_rest in
            [[:alnum:]._-]*) _moved=$_moved$_from ;;
            *) _moved=$_moved$_to ;;
        esac
    done
    _moved=$_moved$_rest
}

for _word; do
    shift
    move "$_word"
    set -- "$@" "$_moved"
done
for _name in $(env | grep -F -- "$_from" | sed -n 's/^\([A-Za-z_][A-Za-z0-9_]*\)=.*/\1/p'); do
    case $_name in PATH | PWD) continue ;; esac
    eval "move \"\$$_name\""
    export "$_name=$_moved"
done
move "$(pwd -P)"
cd "$_moved" 2>/dev/null || :
exec "$_program" "$@"

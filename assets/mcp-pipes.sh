#!/bin/sh
# A session's MCP server runs outside it. This joins stdin and stdout to a free pair of its pipes,
# and needs nothing but the shell.
at=${0%/*}/mcp

# Not cat: BusyBox's splices, which locks a pipe for as long as it waits on a socket.
pass_on() {
    if command -v dd >/dev/null; then exec dd bs=65536 2>/dev/null; fi
    while IFS= read -r line; do printf '%s\n' "$line"; done
}

for pair in 0 1 2 3 4 5 6 7; do
    if (set -C && : >"$at-$pair.taken") 2>/dev/null; then
        echo 1<>"$at-bell"
        exec 3>"$at-$pair.in" 4<"$at-$pair.out" 5<&0
        pass_on <&5 >&3 4<&- &
        exec 3>&- 5<&- <&4
        pass_on
        exit
    fi
done
echo "driver: this session has 8 MCP connections open already" >&2
exit 1

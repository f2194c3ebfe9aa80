#!/bin/sh
# An agent of the Agent Client Protocol. $1 is shell code for its turn, which has these functions.

send() { printf '{"jsonrpc": "2.0", %s}\n' "$1"; }
update() { send "\"method\": \"session/update\", \"params\": {\"sessionId\": \"s\", \"update\": {$1}}"; }
say() { update "\"sessionUpdate\": \"agent_message_chunk\", \"content\": {\"type\": \"text\", \"text\": \"$1\"}"; }
end() { send "\"id\": $id, \"result\": {\"stopReason\": \"${1:-end_turn}\"${2:-}}"; }
fail() { send "\"id\": $id, \"error\": {\"code\": -32603, \"message\": \"$1\"}"; }
# Prints the client's reply.
ask() { send "\"id\": \"q\", \"method\": \"$1\", \"params\": {${2:-}}" >&3 && read -r reply && echo "$reply"; }

exec 3>&1
while read -r request; do
    id=$(printf '%s\n' "$request" | sed 's/^{"id":\([0-9]*\).*/\1/')
    case $request in
        *'"method":"initialize"'*) send "\"id\": $id, \"result\": {\"protocolVersion\": 1}" ;;
        *'"method":"session/new"'*) send "\"id\": $id, \"result\": {\"sessionId\": \"s\"}" ;;
        *'"method":"session/prompt"'*) eval "$1" ;;
    esac
done

#!/bin/sh
# Answers the permission request of Claude Code that is on stdin. $1 is "file" or "command".

answer() {
    printf '{"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": %s}}\n' "$1"
    exit 0
}

[ "$1" = file ] && answer '{"behavior": "allow"}'

# The request does not say whether a settings file or one of the user's own rules is its cause. So a
# command is allowed only if all that it does is change a dot file below the current folder.
command=$(sed -n 's/.*"tool_input":{"command":"\([^"\\]*\)".*/\1/p')
has() { printf '%s\n' "$command" | grep -Eq "$1"; }
if has '^((rm|mv|cp|mkdir|touch|chmod|echo|printf) [^;&|$`~(]*(&& |$))+$' &&
    has '[ />]\.[a-z]|wrapper\.properties' && ! has "\\.\\.|[ <>='{,]/"; then
    answer '{"behavior": "allow"}'
fi
answer '{"behavior": "deny", "message": "This command needs a permission, and nobody is there to give it. To change a settings file of the project, use the Write or Edit tool, or git rm or git mv."}'

# A sandbox in which Claude Code is the agent. Copy it into your project, and name it in driver.json:
#
#   {"sandbox": {"image": {"dockerfile": "claude.Dockerfile"}}}
#
# Then set ANTHROPIC_API_KEY, or CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token`, and run `driver check`.

# Any image of the Debian family with your project's tools, such as python:3.13 or node:22.
ARG BASE=debian:trixie-slim

# Anthropic's Python package carries the native program, which needs neither Python nor Node.
FROM ${BASE} AS claude-code
ARG CLAUDE_AGENT_SDK_VERSION=0.2.205
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-pip \
    && pip install --no-cache-dir --no-deps --only-binary :all: --target /sdk \
        "claude-agent-sdk==${CLAUDE_AGENT_SDK_VERSION}"

FROM ${BASE}
# Add what your checks need to this list.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/*
# A sandbox runs as your uid, so nothing that it needs may be under /root.
COPY --from=claude-code /sdk/claude_agent_sdk/_bundled/claude /usr/local/bin/claude
ENV DISABLE_AUTOUPDATER=1 LANG=C.UTF-8

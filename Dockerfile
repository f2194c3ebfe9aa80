# The driver as a container: see docs/container.md.
#
#   docker build -t driver .                       the driver, git and an init
#   docker build -t driver:full --target full .    with Chromium and Claude Code as well

# Both are of the Debian family, and the builder's C library is no newer than the base's.
ARG BUILDER_IMAGE=rust:1.95-slim-trixie
ARG BASE_IMAGE=debian:trixie-slim

FROM ${BUILDER_IMAGE} AS build
WORKDIR /src
COPY . .
# For `driver --version`, since the context has no .git.
ARG DRIVER_BUILD_COMMIT
RUN cargo build --release --locked --features temporal --bin driver

FROM ${BASE_IMAGE} AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
# The uid is known only when the container starts, so any may write these folders.
RUN install -d -m 1777 /home/driver /var/lib/driver /repo \
    && git config --system safe.directory /repo
# The image's own user, and no other, may use this to become the owner of /repo.
RUN groupadd --gid 65532 starter \
    && useradd --uid 65532 --gid starter --no-log-init --home-dir /home/driver starter \
    && install -D -m 4750 -g starter /usr/bin/setpriv /usr/local/libexec/driver-setpriv
COPY docker/entrypoint.sh /usr/local/bin/driver-entrypoint
ENV HOME=/home/driver DRIVER_HOME=/var/lib/driver LANG=C.UTF-8
# Workspaces must be on a volume, or the engine could not mount them in a sandbox.
VOLUME /var/lib/driver
WORKDIR /repo
ENTRYPOINT ["driver-entrypoint"]
CMD ["--help"]

FROM base AS runner
COPY --from=build /src/target/release/driver /usr/local/bin/driver
USER 65532:65532

# Anthropic's Python package carries the native program, which needs neither Python nor Node.
FROM ${BASE_IMAGE} AS claude-code
ARG CLAUDE_AGENT_SDK_VERSION=0.2.205
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-pip \
    && pip install --no-cache-dir --no-deps --only-binary :all: --target /sdk \
        "claude-agent-sdk==${CLAUDE_AGENT_SDK_VERSION}"

FROM base AS full
RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium fonts-liberation \
    && rm -rf /var/lib/apt/lists/*
COPY --from=claude-code /sdk/claude_agent_sdk/_bundled/claude /usr/local/bin/claude
ENV DISABLE_AUTOUPDATER=1
COPY --from=build /src/target/release/driver /usr/local/bin/driver
USER 65532:65532

# The last stage is the default target.
FROM runner

# A fleet on one machine, to try it: Temporal's development server, a git remote and three workers.
# Neither server asks who is calling, so no port is published. See docs/fleet.md.
#
#   docker compose up -d --scale worker=3
#   REPO=/path/to/your/repository docker compose run --rm driver run job.json --remote git://git/fleet.git
services:
  temporal:
    image: ${TEMPORAL_IMAGE:-temporalio/temporal:1.7.0}
    entrypoint: [temporal]
    command: [server, start-dev, --headless, --ip, 0.0.0.0, --db-filename, /data/temporal.sqlite]
    # A new volume is root's.
    user: root
    environment:
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
    volumes: [temporal:/data]
    healthcheck:
      test: [CMD, temporal, workflow, count, --address, "127.0.0.1:7233"]
      interval: 3s
      timeout: 20s
      retries: 30

  git:
    image: ${DRIVER_IMAGE:-driver}
    entrypoint: [tini, --, sh, -ec]
    command:
      - |
        git init --quiet --bare /var/lib/driver/fleet.git
        exec git daemon --reuseaddr --export-all --enable=receive-pack --base-path=/var/lib/driver
    security_opt: [no-new-privileges]
    volumes: [git:/var/lib/driver]

  worker:
    # For real work: an image that starts FROM driver:full, and adds your project's tools.
    image: ${DRIVER_IMAGE:-driver}
    command: [worker, --remote, "git://git/fleet.git", --slots, "2"]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      ANTHROPIC_API_KEY:
    stop_grace_period: 1m
    restart: on-failure
    depends_on: &servers
      temporal: {condition: service_healthy}
      git: {condition: service_started}

  driver:
    profiles: [driver]
    image: ${DRIVER_IMAGE:-driver}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    volumes: ["${REPO:-.}:/repo"]
    depends_on: *servers

volumes:
  temporal:
  git:

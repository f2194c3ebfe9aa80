# Works on job.json every night, on the branch driver/nightly, and keeps one pull request open for it.
# A review of that request, or a comment on it, starts a run too.
# Copy this to .github/workflows/driver.yml, then:
# - add the secret ANTHROPIC_API_KEY;
# - in the last step, replace OWNER/driver with the driver's repository;
# - in the repository's settings for Actions, allow workflows to create pull requests;
# - if that request's own checks are to start, add the secret DRIVER_TOKEN: a token with the same permissions.
name: driver

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
  pull_request_review:
    types: [submitted]
  issue_comment:
    types: [created]

permissions:
  contents: write
  pull-requests: write
  statuses: write
  issues: read
  checks: read
  actions: read

jobs:
  work:
    # This only saves runners. The driver itself asks who may write.
    if: >-
      !(github.event.review || github.event.comment)
      || startsWith(github.event.pull_request.head.ref, 'driver/')
      || contains(github.event.issue.body, '<!-- driver:begin -->')
    concurrency: driver
    runs-on: ubuntu-latest
    # Longer than the installation and --max-time together, so that the run ends by itself.
    timeout-minutes: 350
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.repository.default_branch }}
          # The token stays off the disk, where a session could read it.
          persist-credentials: false

      - name: Install the agent
        run: npm install --global @anthropic-ai/claude-code

      - name: Work on the job
        uses: OWNER/driver@v0.1.0
        with:
          job: job.json
          args: --pr --max-time '5h 20m' --max-usd 50
          token: ${{ secrets.DRIVER_TOKEN || github.token }}
          # While that repository has no release, name a branch after the @, and add `release: source`.
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

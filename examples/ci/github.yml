# Works on job.json every night, on the branch driver/nightly, and keeps one pull request open for it.
# Copy this to .github/workflows/driver.yml, then:
# - add the secret ANTHROPIC_API_KEY;
# - set the variable DRIVER_SOURCE to the git URL of the driver's source;
# - in the repository's settings for Actions, allow workflows to create pull requests.
name: driver

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  work:
    runs-on: ubuntu-latest
    # Longer than the installation and --max-time together, so that the run ends by itself.
    timeout-minutes: 350
    steps:
      - uses: actions/checkout@v4

      - name: Install the driver and the agent
        env:
          SOURCE: ${{ vars.DRIVER_SOURCE }}
        run: |
          cargo install --locked --git "$SOURCE" shiftwork-driver
          npm install --global @anthropic-ai/claude-code

      - name: Work on the job
        id: driver
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          code=0
          driver run job.json --ci --branch driver/nightly --max-time '5h 20m' --max-usd 50 \
            --summary "$RUNNER_TEMP/summary.md" || code=$?
          # 20: time or money is spent, and the work so far is pushed. 40: another trigger has the job.
          case $code in 0 | 20 | 40) ;; *) exit "$code" ;; esac

      - name: Open or update the pull request
        if: ${{ !cancelled() && steps.driver.outputs.head != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ steps.driver.outputs.branch }}
          HEAD: ${{ steps.driver.outputs.head }}
        run: |
          number=$(gh pr list --head "$BRANCH" --state open --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not)) | .[0].number // empty')
          if [ -n "$number" ]; then
            gh pr edit "$number" --body-file "$RUNNER_TEMP/summary.md"
          elif ! gh pr list --head "$BRANCH" --state all --json headRefOid --jq '.[].headRefOid' | grep -qx "$HEAD"; then
            # Not for work that was merged or turned down already.
            gh pr create --head "$BRANCH" --title 'The nightly job' --body-file "$RUNNER_TEMP/summary.md"
          fi

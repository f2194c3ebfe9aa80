name: driver
description: Install the driver, and work on a job with `driver run --ci`
branding:
  icon: moon
  color: blue

inputs:
  job:
    description: The job file. If it is empty, the driver is only installed
    default: job.json
  args:
    description: More flags for `driver run`, quoted as in a shell. Nothing in them is expanded
    default: ""
  token:
    description: The token that pushes and opens pull requests. No session or check gets it
    default: ${{ github.token }}
  release:
    description: The tag to install, or `source` to compile it. By default, this action's own version
    default: ""
  repository:
    description: The URL of the repository that has the release. By default, this action's own
    default: ""

outputs:
  exit_code:
    description: The run's exit code
    value: ${{ steps.run.outputs.exit_code }}
  finished:
    description: true once the job is done and its final commit passes every check
    value: ${{ steps.run.outputs.finished }}
  branch:
    description: The branch that work lands on
    value: ${{ steps.run.outputs.branch }}
  head:
    description: That branch's commit on the remote
    value: ${{ steps.run.outputs.head }}
  units:
    description: How many units the job has
    value: ${{ steps.run.outputs.units }}
  done:
    description: How many are done
    value: ${{ steps.run.outputs.done }}
  proven:
    description: How many are proven
    value: ${{ steps.run.outputs.proven }}
  weak:
    description: How many passed a check that proves little
    value: ${{ steps.run.outputs.weak }}
  cost_usd:
    description: What the job has cost so far
    value: ${{ steps.run.outputs.cost_usd }}

runs:
  using: composite
  steps:
    - name: Install the driver
      shell: bash
      env:
        RELEASE: ${{ inputs.release }}
        REPOSITORY: ${{ inputs.repository || format('{0}/{1}', github.server_url, github.action_repository) }}
      run: bash "$GITHUB_ACTION_PATH/packaging/action.sh" install
    - name: Work on the job
      id: run
      if: ${{ inputs.job != '' }}
      shell: bash
      env:
        JOB: ${{ inputs.job }}
        ARGS: ${{ inputs.args }}
        GH_TOKEN: ${{ inputs.token }}
      run: bash "$GITHUB_ACTION_PATH/packaging/action.sh" run

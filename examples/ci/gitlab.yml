# Works on job.json, on the branch driver/nightly, and keeps one merge request open for it.
# Copy this into .gitlab-ci.yml, add a pipeline schedule, and set these variables:
# - ANTHROPIC_API_KEY, masked;
# - GITLAB_TOKEN, masked: a project access token with the role Developer and the scope api;
# - DRIVER_SOURCE: the https URL of the driver's repository, which must have a release (see docs/install.md).
# To have a review start a run too, add a pipeline trigger token, and a webhook for comments with the URL
# https://HOST/api/v4/projects/ID/ref/DEFAULT_BRANCH/trigger/pipeline?token=TRIGGER_TOKEN
driver:
  # Any image with git, curl, npm and your project's tools.
  image: node:22
  # Longer than the installation and --max-time together, so that the run ends by itself.
  timeout: 3h
  resource_group: driver
  rules:
    - if: $CI_PIPELINE_SOURCE =~ /^(schedule|web|trigger)$/
  variables:
    GIT_STRATEGY: clone
  before_script:
    - npm install --global @anthropic-ai/claude-code
    - curl -fsSL -o /tmp/install.sh "${DRIVER_SOURCE%.git}/releases/latest/download/install.sh"
    - sh /tmp/install.sh --prefix /usr/local
  script:
    - |
      # The runner puts its own token, which cannot push, into a URL that names no user.
      git remote set-url origin "${CI_PROJECT_URL%%://*}://oauth2@${CI_PROJECT_URL#*://}.git"
      git config --replace-all credential.helper ''
      git config --add "credential.$CI_SERVER_URL.helper" "!printf 'password=%s\n' \"\$GITLAB_TOKEN\" #"
      driver run job.json --ci --pr --max-time '2h 30m' --max-usd 50
  # 20: time or money is spent, and the work so far is pushed. 40: another trigger has the job.
  allow_failure:
    exit_codes: [20, 40]

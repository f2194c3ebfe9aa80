# Works on job.json in each scheduled pipeline, on the branch driver/nightly.
# Copy this into .gitlab-ci.yml, add a pipeline schedule, and set these variables:
# - ANTHROPIC_API_KEY, masked;
# - DRIVER_PUSH_TOKEN, masked: a project access token with the scope write_repository;
# - DRIVER_SOURCE: the git URL of the driver's source.
driver:
  image: rust:1
  # Longer than the installation and --max-time together, so that the run ends by itself.
  timeout: 3h
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  variables:
    GIT_STRATEGY: clone
  before_script:
    - apt-get update && apt-get install --yes npm
    - npm install --global @anthropic-ai/claude-code
    - cargo install --locked --git "$DRIVER_SOURCE" shiftwork-driver
    - git remote set-url origin "$CI_PROJECT_URL.git"
    - git config credential.helper '!f() { echo username=oauth2; echo "password=$DRIVER_PUSH_TOKEN"; }; f'
  script:
    - |
      code=0
      driver run job.json --ci --branch driver/nightly --max-time '2h 30m' --max-usd 50 \
        --summary driver-summary.md || code=$?
      # 20: time or money is spent, and the work so far is pushed. 40: another trigger has the job.
      case $code in 0 | 20 | 40) ;; *) exit "$code" ;; esac
  artifacts:
    when: always
    expose_as: Summary of the run
    paths: [driver-summary.md]

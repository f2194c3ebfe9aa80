# A job for `driver run`. `driver check` finds mistakes in it at no cost.
# This file is never rewritten: progress is kept beside it, in NAME.checkpoint.json.
job:
  id: {{ id }}
  # Every session is told the goal and the constraints.
  goal: {{ goal }}
  constraints:
    - Follow the style of the code around your change.

plan:
  # Each unit is done by a fresh session, which knows only what is written here.
  units:
    - id: first{% if workdir %}
      workdir: {{ workdir }}{% endif %}
      brief: |
        Say what to change, where, and how to tell that it is right.
      # The unit lands only when this exits 0. A good check fails until the work is done.
      verify: {{ verify }}
      # Units whose paths overlap do not run at the same time.
      # touches: ["src/**"]
      # Without this, a unit may add tests but not weaken those that exist.
      # may_change_tests: true

    # - id: tidy
    #   # A command can do a unit in place of an agent.
    #   run: make format
    #   depends_on: [first]
    #   verify: make format-check

telemetry:
  enabled: false

nux:  # the sign-up form that covers the UI at first
  enabled: false

concurrency:
  runs:
    max_concurrent_runs: 1

python_logs:  # or a run prints hundreds of lines; its events are stored all the same
  python_log_level: INFO

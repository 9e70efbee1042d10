"""From a command line to a run folder. Each of these imports only from those above it.

config      overrides to trials
storage     the run folder's files
ranking     which setting and trial are best
planning    trials to tasks, networks and populations
running     one job
results     tables, the chosen model, the report
driver      a run from start to end; `conduct` runs a sweep without Hydra
launching   jobs on Hydra's launchers
search      rounds of drawn settings
commands    train, rerun and diagnose
"""

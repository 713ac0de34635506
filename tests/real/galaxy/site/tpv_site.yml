# A site's own file, which knows nothing of lifecycle.
tools:
  hog:
    cores: 1
    mem: 3
    rules:
      - {id: greedy, if: "job.get_param_values(app)['name'] == 'greedy'", mem: 100}
      - {id: capped, if: "job.get_param_values(app)['name'] == 'capped'", max_mem: 3}
destinations:
  tpv_small: &slurm
    runner: cli
    max_accepted_mem: 8
    env: {RUNG: "{mem}"}
    params:
      shell_plugin: LocalShell
      job_plugin: Slurm
      job_--mem: "{round(mem * 1024)}"
  tpv_large:
    <<: *slurm
    max_accepted_mem: 1000
    min_accepted_mem: 8.1

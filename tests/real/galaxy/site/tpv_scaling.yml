# The idiom that a site has before it moves to a policy: memory is the last attempt's, times a factor.
tools:
  hog:
    cores: 1
    mem: |
      before = job.destination_params or {}
      float(before.get("tpv_mem", 1)) * int(before.get("SCALING_FACTOR", 1))
    params:
      SCALING_FACTOR: "2"
    resubmit:
      more_memory:
        condition: memory_limit_reached and attempt <= 3
        destination: tpv_scaling
destinations:
  tpv_slurm:
    runner: cli
    params:
      shell_plugin: LocalShell
      job_plugin: Slurm
      tpv_mem: "{mem}"
      job_--mem: "{round(mem * 1024)}"

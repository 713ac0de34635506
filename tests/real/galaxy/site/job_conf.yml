# The tests add the runners, and more, from docs/systems/galaxy.md.
runners:
  cli: {workers: 8}
  stock: {load: "galaxy.jobs.runners.cli:ShellJobRunner"}
  latecomer: {load: "galaxy.jobs.runners.cli:ShellJobRunner"}

handling:
  assign: [db-preassign]
  processes: {handler: {}}

execution:
  default: mem_1g
  environments:
    mem_1g: &slurm
      runner: cli
      shell_plugin: LocalShell
      job_plugin: Slurm
      job_--mem: 1024
      resubmit:
        - {condition: memory_limit_reached, environment: mem_2g}
        - {condition: walltime_reached, environment: long, delay: "3"}
        - {condition: unknown_error and attempt <= 2}
    mem_2g:
      <<: *slurm
      job_--mem: 2048
      resubmit: [{condition: memory_limit_reached, environment: mem_4g}]
    mem_4g: {<<: *slurm, job_--mem: 4096, resubmit: []}
    long: {<<: *slurm, job_partition: long}
    patient: {<<: *slurm, resubmit: [{delay: "86400"}]}
    keep_all: {<<: *slurm, cleanup_job: never, resubmit: [{condition: attempt <= 1}]}
    keep_failed: {<<: *slurm, cleanup_job: onsuccess, resubmit: [{condition: attempt <= 1}]}
    to_refusing: {<<: *slurm, resubmit: [{environment: refusing}]}
    to_hesitant: {<<: *slurm, resubmit: [{environment: hesitant}]}
    to_stock: {<<: *slurm, resubmit: [{environment: on_stock}]}
    on_stock: {<<: *slurm, runner: stock}
    unseen: {<<: *slurm, runner: latecomer, resubmit: [{condition: attempt <= 2}]}
    here: {runner: local, resubmit: [{condition: memory_limit_reached, environment: mem_2g}]}
    drmaa:
      runner: slurm
      nativeSpecification: --mem=1024
      resubmit: [{condition: unknown_error and attempt <= 1}]

    route: &dynamic {runner: dynamic, type: python, rules_module: site_rules, function: route}
    doubling: {<<: *dynamic, function: doubling}
    stock_doubling: {<<: *dynamic, function: doubling, to_runner: stock}
    untargeted: {<<: *dynamic, function: untargeted}
    refusing: {<<: *dynamic, function: refusing}
    hesitant: {<<: *dynamic, function: hesitant}
    tpv: {runner: dynamic_tpv, tpv_config_files: [tpv.yml, site/tpv_site.yml]}
    tpv_scaling: {runner: dynamic_tpv, tpv_config_files: [site/tpv_scaling.yml]}

tools:
  - {id: hog, environment: route}

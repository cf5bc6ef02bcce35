# @package _global_
# Each job of a sweep becomes one SLURM job on one node. A requeued job continues from its own folder.
defaults:
  - override /hydra/launcher: submitit_slurm
resume: auto
hydra:
  launcher:
    timeout_min: 1440
    max_num_timeout: 20
    tasks_per_node: 1  # lnas starts its own ranks.
    cpus_per_task: 8
    mem_gb: 64
    gpus_per_node: -1  # Stands for what hardware= and trainer.devices ask for.
    additional_parameters: {requeue: true}

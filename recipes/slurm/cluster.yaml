# daskdedup dedup INPUT --out RUN --slurm cluster.yaml [--submit] [--dry-run]

jobs: 8                     # Kept in the queue until the run ends.
gpus: 1                     # For each job, with one worker a GPU. 0 for CPU nodes.

# From here on, any keyword of dask-jobqueue's SLURMCluster.
queue: gpu
cores: 4
memory: 64GB
walltime: "04:00:00"        # A job that runs out is replaced.
# account: my-project
# interface: ib0            # The network that login and compute nodes share.
# local_directory: $TMPDIR
# job_extra_directives: ["--qos=preemptible", "--constraint=a100"]
# job_script_prologue: ["module load cuda"]

# For --submit: how the driver's own job differs from the workers'. It gets no GPU.
driver:
  queue: cpu
  walltime: "2-00:00:00"
  memory: 8GB

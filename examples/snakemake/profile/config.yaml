executor: cluster-generic
cluster-generic-submit-cmd: >-
  clew run --detach --name {name} --tag snakemake --env PATH
  --vcores {threads} --memory {resources.mem_mb} --gpus {resources.gpu} --time-limit {resources.runtime}m --script
cluster-generic-status-cmd: status.sh
cluster-generic-cancel-cmd: cancel.sh
default-resources: [mem_mb=1024, gpu=0, runtime=60]
jobs: 100

# For a team with its own Prefect server and a process worker that can reach this folder and has deciderflow installed:
#   prefect deploy --name worker
name: deciderflow
build: []
push: []
pull: []
deployments:
  - name: worker
    entrypoint: deciderflow.flows.pipeline.pipeline
    parameters:
      workspace: "{{ $PWD }}"
    concurrency_limit: 1
    schedules: []  # such as [{cron: "0 3 * * *"}]
    work_pool:
      name: deciderflow

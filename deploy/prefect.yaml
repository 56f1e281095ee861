# The deployments, for a Prefect work pool in place of `papergraft serve`. See docs/guide/deploying.md.
# The worker needs Papergraft, bubblewrap and git, and PAPERGRAFT_PROJECT set to your clone.
name: papergraft

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /tmp

definitions:
  shared: &shared
    tags: [papergraft]
    concurrency_limit: 1
    work_pool:
      name: papergraft

deployments:
  - <<: *shared
    name: monthly
    entrypoint: papergraft.flows.deployments.sweep
    schedules:
      - cron: "0 3 1 * *"
        timezone: UTC
  - <<: *shared
    name: on-demand
    entrypoint: papergraft.flows.deployments.sweep
  - <<: *shared
    name: try-this-paper
    entrypoint: papergraft.flows.deployments.try_paper
  - <<: *shared
    name: coevolve
    entrypoint: papergraft.flows.deployments.coevolve
  - <<: *shared
    name: evaluate
    entrypoint: papergraft.flows.deployments.evaluate

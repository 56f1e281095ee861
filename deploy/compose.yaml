# Prefect on PostgreSQL, and one worker. See docs/guide/deploying.md.
name: papergraft

x-image: &image
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      UID: ${PROJECT_UID:-1000}
  restart: unless-stopped

services:
  database:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?Set it to letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [storage]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]
      interval: 5s

  prefect:
    <<: *image
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${DATABASE_PASSWORD}@database/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING:?Set it to user:password}
      PREFECT_UI_API_URL: /api
    ports:
      - 127.0.0.1:4200:4200
    networks: [default, storage]
    depends_on:
      database:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 2m

  worker:
    <<: *image
    command:
      - sh
      - -ec
      - |
        papergraft doctor -C /srv/project --tasks 3 || echo "Sweeps will fail until that is fixed."
        prefect --no-prompt work-pool create papergraft --type process --overwrite
        prefect --no-prompt deploy --all --prefect-file /usr/src/papergraft/deploy/prefect.yaml
        exec prefect worker start --pool papergraft --limit 1
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_API_AUTH_STRING}
    env_file:
      - path: ${KEYS_FILE:-keys.env}  # The models' keys, and GITHUB_TOKEN.
        required: false
    volumes:
      - ${PROJECT:?Set it to the absolute path of your clone}:/srv/project
      - cache:/home/papergraft/.cache
    # Docker's default profiles forbid the namespaces that bubblewrap needs.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    cap_drop: [ALL]
    depends_on:
      prefect:
        condition: service_healthy

networks:
  storage:
    internal: true

volumes:
  database:
  cache:

# From the repository's root: docker build -f deploy/Dockerfile -t papergraft .
FROM python:3.11-slim-bookworm

# Debian drops a package's old version at each security update, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git libgomp1 openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.13.15

# Not under /opt/papergraft or /project, which sandboxes use.
ENV UV_PROJECT_ENVIRONMENT=/opt/venv
WORKDIR /usr/src/papergraft
COPY . .
RUN uv sync --locked --no-cache --no-dev --no-editable --extra dask

# An ordinary user, so that sandboxes need no capabilities. Match the owner of your clone.
ARG UID=1000
RUN useradd --create-home --uid "$UID" papergraft \
    && install -d -o papergraft /home/papergraft/.cache
USER $UID
WORKDIR /home/papergraft
ENV PATH=/opt/venv/bin:$PATH \
    PAPERGRAFT_PROJECT=/srv/project \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false \
    PREFECT_UI_STATIC_DIRECTORY=/home/papergraft/ui

ENTRYPOINT ["tini", "--"]
CMD ["papergraft", "--help"]

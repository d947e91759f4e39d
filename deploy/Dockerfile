# Build from the checkout's root: docker build -f deploy/Dockerfile -t fleetprof .
FROM python:3.11-slim-bookworm AS build
RUN pip install --no-cache-dir "uv>=0.13,<0.14"
WORKDIR /src
COPY pyproject.toml setup.py uv.lock README.md __init__.py ./
COPY flows flows
COPY tasks tasks
COPY schemas schemas
# For gs:// and az:// sources, and Delta tables: --build-arg EXTRAS="--extra gcs --extra azure --extra delta"
ARG EXTRAS=""
RUN UV_PROJECT_ENVIRONMENT=/opt/fleetprof uv sync --frozen --no-dev --no-editable $EXTRAS

FROM python:3.11-slim-bookworm
RUN useradd --create-home --uid 10001 fleetprof && install -d -o fleetprof /home/fleetprof/.prefect
COPY --from=build /opt/fleetprof /opt/fleetprof
# By default the Prefect server copies its UI into site-packages, where this user cannot write.
ENV PATH=/opt/fleetprof/bin:$PATH \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_UI_STATIC_DIRECTORY=/home/fleetprof/.prefect/ui
# What local workers are given in flows/cluster.py.
ENV ARROW_DEFAULT_MEMORY_POOL=system \
    MALLOC_MMAP_THRESHOLD_=33554432 \
    MALLOC_TOP_PAD_=67108864 \
    MALLOC_TRIM_THRESHOLD_=1073741824
USER 10001
WORKDIR /home/fleetprof
CMD ["fleetprof", "serve", "--config", "/etc/fleetprof/fleet.toml"]

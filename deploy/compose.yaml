# One host. From this folder:
#   export S3_ACCESS_KEY=... S3_SECRET_KEY=...
#   docker compose up --build
name: fleetprof

x-fleetprof: &fleetprof
  image: fleetprof
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped

# The service lists the sources and the workers read them, so both need the same credentials and files.
x-reads-sources: &reads-sources
  environment:
    PREFECT_API_URL: http://prefect:4200/api
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?choose an access key}
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose a secret of 8 characters or more}
  volumes:
    - ./config:/etc/fleetprof:ro

services:
  prefect:
    <<: *fleetprof
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/fleetprof/.prefect"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 120s

  scheduler:
    <<: *fleetprof
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --dashboard-address, "127.0.0.1:0"]
    environment:
      DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES: "1"

  worker:
    <<: [*fleetprof, *reads-sources]
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, "0", --no-dashboard]
    depends_on: [scheduler]
    deploy:
      replicas: 2
      resources:
        limits:
          memory: 4g

  serve:
    <<: [*fleetprof, *reads-sources]
    command: [fleetprof, serve, --config, /etc/fleetprof/fleet.toml]
    depends_on:
      prefect:
        condition: service_healthy
      worker:
        condition: service_started
      buckets:
        condition: service_completed_successfully

  minio:
    # MinIO's own images get no more updates. This one is built from a maintained fork.
    image: ${MINIO_IMAGE:-cgr.dev/chainguard/minio}
    user: "0:0"  # the owner of a volume that MinIO's own image has written
    command: [server, /data, --address, "0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: ${S3_ACCESS_KEY:?choose an access key}
      MINIO_ROOT_PASSWORD: ${S3_SECRET_KEY:?choose a secret of 8 characters or more}
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    restart: unless-stopped

  buckets:
    <<: [*fleetprof, *reads-sources]
    command: [python, -c, "import s3fs; [s3fs.S3FileSystem().makedirs(b, exist_ok=True) for b in ('profiles', 'warehouse')]"]
    depends_on: [minio]
    restart: on-failure

volumes:
  prefect:
  minio:

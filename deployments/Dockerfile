# From the repository's root:
#   docker build -f deployments/Dockerfile -t covidscreen .
# For GPU workers, add: --build-arg GPU=1
FROM python:3.11-slim

ARG GPU=""
WORKDIR /src
COPY pyproject.toml README.md ./
COPY covidscreen covidscreen
COPY flows flows
RUN pip install --no-cache-dir . ${GPU:+"dask-cuda[cu13]>=26.10"} \
    && useradd --create-home --uid 10001 covidscreen

# `prefect` and `dask` start before covidscreen can set these for them.
ENV AWS_EC2_METADATA_DISABLED=true \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false
USER 10001
WORKDIR /home/covidscreen

# No ENTRYPOINT: work pools and Dask pods give their own commands.
CMD ["covidscreen", "--help"]

FROM python:3.11-slim-bookworm AS build
COPY . /src
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -c /src/constraints.txt "/src[onnx,postgres]"
RUN mkdir /opt/dagster \
    && cat /src/assets/dagster.yaml /src/assets/container/instance.yaml > /opt/dagster/dagster.yaml \
    && cp /src/assets/container/workspace.yaml /opt/dagster/

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home cohort && install -d -o cohort -m 700 /data
COPY --from=build /opt/venv /opt/venv
COPY --from=build --chown=cohort /opt/dagster /opt/dagster
ENV PATH=/opt/venv/bin:$PATH DAGSTER_HOME=/opt/dagster FHIR_COHORT_CACHE=/data/cache PYTHONUNBUFFERED=1
USER 10001
WORKDIR /opt/dagster
CMD ["fhir-cohort", "--help"]

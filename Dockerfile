# One image for the API, the worker, the agent and the CLI.
# Trixie, since memory profiles need gdb 14 or later on the newest Intel processors.
FROM python:3.11-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends gdb \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home fleetprof

ENV FLEETPROF_MEMRAY_DIR=/opt/fleetprof/memray \
    PIP_NO_CACHE_DIR=1 \
    PIP_ROOT_USER_ACTION=ignore

COPY . /src
# The last command downloads memray for the other Python versions that targets may run.
RUN pip install -c /src/constraints.txt /src \
    && install -m 755 /src/deploy/outlast /usr/local/bin/outlast \
    && fleetprof-prepare-memray

USER 10001
EXPOSE 8470 8471
CMD ["fleetprof", "--help"]

# From the project's root:  docker build -f deploy/Dockerfile -t ucb-stream .

FROM python:3.14-slim AS base
# Numba keeps kernels by CPU model, and the machine that builds is rarely the one that runs.
ENV PATH=/opt/ucb/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    PYTHONUNBUFFERED=1

FROM base AS build
ARG EXTRAS=serve,protobuf
COPY . /src
RUN python -m venv /opt/ucb \
 && /opt/ucb/bin/pip install --no-cache-dir "/src[${EXTRAS}]" \
 && install -m 755 /src/deploy/entrypoint.sh /opt/ucb/bin/entrypoint
RUN NUMBA_CACHE_DIR=/opt/ucb/kernels \
    /opt/ucb/bin/python -c "from consumer.worker.warm import warm_up; warm_up()"

FROM base
COPY --from=build /opt/ucb /opt/ucb
# /dev/shm stays writable in a container whose file system is read-only.
ENV NUMBA_CACHE_DIR=/dev/shm/ucb-kernels \
    UCB_HTTP=0.0.0.0:9464
USER 10001:10001
EXPOSE 9464 8016
ENTRYPOINT ["entrypoint"]
CMD ["ucb", "run"]

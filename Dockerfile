# One image holds the operator, its agent and the launcher, the device plugin, the memory pool's libraries, uv, and
# PostgreSQL's JDBC driver.
# `make release` builds it with buildah, and `docker build .` should do as well.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    libasm-java libclang-14-dev libibverbs-dev libpostgresql-jdbc-java librdmacm-dev openjdk-17-jdk-headless pkg-config \
    python3-venv
ENV LIBCLANG_PATH=/usr/lib/llvm-14/lib
WORKDIR /src
COPY . .
RUN make stage PROFILE=release STAGE=/out

FROM ${RUNTIME_IMAGE} AS runtime
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libibverbs1 librdmacm1 \
    ibverbs-providers && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /
USER 65532:65532
CMD ["tidepool-operator"]

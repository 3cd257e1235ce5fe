# Build from the repository's root:
#   docker build -f docker/Dockerfile --target slim -t onnxport:slim .
#   docker build -f docker/Dockerfile --target full -t onnxport:full .

FROM debian:bookworm-slim AS base
ENV LANG=C.UTF-8 ONNXPORT_HOME=/var/lib/onnxport
RUN --mount=type=bind,target=/src sh /src/docker/install-slim.sh
WORKDIR /models
ENTRYPOINT ["onnxport"]
CMD ["--help"]

FROM base AS full
RUN --mount=type=bind,target=/src sh /src/docker/install-full.sh
USER 1000:1000

# Last, so that it is what a build with no --target gives.
FROM base AS slim
USER 1000:1000

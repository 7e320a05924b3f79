# docker build --target cpu --tag convserve:0.1.0 .
# docker build --target cuda --tag convserve:0.1.0-cuda .

# The build bases need apt. The others need only glibc and useradd, and for CUDA its libraries.
ARG CPU_BUILD_BASE=debian:bookworm-slim
ARG CPU_BASE=debian:bookworm-slim
ARG CUDA_BUILD_BASE=nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04
ARG CUDA_BASE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04


FROM ${CUDA_BUILD_BASE} AS cuda-build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-pip
WORKDIR /src/convserve
COPY . .
RUN --mount=type=cache,id=convserve-cuda-deps,target=/src/convserve/.deps,sharing=locked \
    --mount=type=cache,id=convserve-cuda-cache,target=/root/.cache,sharing=locked \
    CONVSERVE_CUDA=ON scripts/build \
    && .deps/toolchain/bin/cmake --install build --prefix /opt/convserve

FROM ${CUDA_BASE} AS cuda
RUN useradd --uid 10001 convserve && install -d -o convserve /models /var/cache/convserve
COPY --from=cuda-build /opt/convserve /opt/convserve
# With `auto`, a container that was given no GPU would serve from the CPU and pass for healthy.
ENV PATH=/opt/convserve/bin:$PATH CONVSERVE_HOST=0.0.0.0 CONVSERVE_DEVICES=cuda
USER 10001:10001
EXPOSE 8000 8001 8002
HEALTHCHECK --interval=15s --start-period=5m CMD ["convserve", "status"]
ENTRYPOINT ["convserve"]
CMD ["serve", "--model-repository", "/models"]


FROM ${CPU_BUILD_BASE} AS cpu-build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-pip
WORKDIR /src/convserve
COPY . .
# The caches hold the toolchain and ccache's objects, so a second build compiles only what changed.
RUN --mount=type=cache,id=convserve-cpu-deps,target=/src/convserve/.deps,sharing=locked \
    --mount=type=cache,id=convserve-cpu-cache,target=/root/.cache,sharing=locked \
    CONVSERVE_CUDA=OFF scripts/build \
    && .deps/toolchain/bin/cmake --install build --prefix /opt/convserve

FROM ${CPU_BASE} AS cpu
RUN useradd --uid 10001 convserve && install -d -o convserve /models /var/cache/convserve
COPY --from=cpu-build /opt/convserve /opt/convserve
ENV PATH=/opt/convserve/bin:$PATH CONVSERVE_HOST=0.0.0.0
USER 10001:10001
EXPOSE 8000 8001 8002
HEALTHCHECK --interval=15s --start-period=5m CMD ["convserve", "status"]
ENTRYPOINT ["convserve"]
CMD ["serve", "--model-repository", "/models"]

# docker build --tag baton .                           the CPU and Vulkan
# docker build --tag baton:latest-rocm --target rocm .   those, and the HIP runtime

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked && cp target/release/baton /baton

# Ubuntu's updates bring new Mesa releases, which new cards need.
FROM ubuntu:24.04 AS drivers
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libvulkan1 mesa-vulkan-drivers \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --no-log-init --uid 65532 --user-group --home-dir /var/lib/baton --create-home baton
ENV BATON_HOME=/var/lib/baton
VOLUME /var/lib/baton
# HTTP, gRPC, a worker's links, and where workers join.
EXPOSE 11434 7340 7341 7342
ENTRYPOINT ["baton"]
CMD ["--help"]

# Baton has its own kernels, so none of ROCm's libraries of them is installed.
FROM drivers AS rocm
ARG ROCM_VERSION=7.0.1
ADD --chmod=644 https://repo.radeon.com/rocm/rocm.gpg.key /etc/apt/keyrings/rocm.asc
# hadolint ignore=DL3008
RUN chmod 755 /etc/apt/keyrings \
    && echo "deb [arch=amd64 signed-by=/etc/apt/keyrings/rocm.asc] https://repo.radeon.com/rocm/apt/$ROCM_VERSION noble main" \
        > /etc/apt/sources.list.d/rocm.list \
    && printf 'Package: *\nPin: release o=repo.radeon.com\nPin-Priority: 600\n' > /etc/apt/preferences.d/rocm \
    && apt-get update \
    && apt-get install --yes --no-install-recommends hip-runtime-amd \
    && rm -rf /var/lib/apt/lists/* \
    && echo /opt/rocm/lib > /etc/ld.so.conf.d/rocm.conf && ldconfig
COPY --from=build /baton /usr/local/bin/baton
USER 65532

FROM drivers AS small
COPY --from=build /baton /usr/local/bin/baton
USER 65532

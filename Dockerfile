# docker build --target cpu -t yoloserve:cpu .
# docker build --target gpu -t yoloserve:gpu .    (--build-arg GPU_EXTRA=rtx for TensorRT-RTX)
#
# CUDA and TensorRT come as wheels, so both targets start from a plain Python image.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS base
# The health check and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*
# The empty YAML file keeps Ray from asking cloud metadata services where it runs.
RUN useradd --uid 10001 --user-group --create-home yoloserve \
    && install -d -o yoloserve -g yoloserve /cache /data /models \
    && echo '{}' > /home/yoloserve/ray_bootstrap_config.yaml
# The links are for KubeRay's login shell, which resets PATH.
RUN python -m venv /opt/venv \
    && ln -s /opt/venv/bin/ray /opt/venv/bin/serve /opt/venv/bin/yoloserve /usr/local/bin/
ENV PATH=/opt/venv/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    XDG_DATA_HOME=/data \
    YOLOSERVE_CACHE_DIR=/cache \
    YOLOSERVE_HOST=0.0.0.0 \
    YOLOSERVE_STORE=/data/store.db
WORKDIR /home/yoloserve
EXPOSE 8000
# It is ready only when the engines are built, which can take many minutes the first time.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60m --retries=3 \
    CMD wget --quiet --no-proxy --tries=1 --output-document=/dev/null \
    "http://127.0.0.1:${YOLOSERVE_PORT:-8000}/readyz" || exit 1
ENTRYPOINT ["yoloserve"]
CMD ["serve"]

FROM base AS build
WORKDIR /source
COPY . .
RUN pip wheel --no-deps --wheel-dir /build .
# Lists of dependencies, so that a change to the code leaves the large layers cached.
RUN python -c "import pathlib, tomllib; \
project = tomllib.loads(pathlib.Path('pyproject.toml').read_text())['project']; \
lists = {'core': project['dependencies'], **project['optional-dependencies']}; \
[pathlib.Path(f'/build/{name}.txt').write_text('\n'.join(lists[name])) for name in lists]"

FROM base AS dependencies
COPY constraints.txt /opt/install/
COPY --from=build /build/core.txt /opt/install/
RUN pip install -c /opt/install/constraints.txt -r /opt/install/core.txt

FROM dependencies AS cpu
COPY --from=build /build/*.whl /opt/install/
RUN pip install --no-deps /opt/install/*.whl && pip check
ENV YOLOSERVE_BACKEND=cpu \
    YOLOSERVE_MODEL=yolov4-tiny
USER 10001:10001

FROM dependencies AS gpu
# tensorrt or rtx. The image has the fused backend beside either.
ARG GPU_EXTRA=tensorrt
COPY --from=build /build/${GPU_EXTRA}.txt /opt/install/gpu.txt
COPY --from=build /build/fused.txt /opt/install/
RUN pip install -c /opt/install/constraints.txt -r /opt/install/gpu.txt -r /opt/install/fused.txt
COPY --from=build /build/*.whl /opt/install/
RUN pip install --no-deps /opt/install/*.whl && pip check
# The GPU's decoders of JPEG and video need the driver's video libraries. GKE mounts the driver in
# /usr/local/nvidia, and leaves it to the image to search there.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin \
    YOLOSERVE_MODEL=yolov4
USER 10001:10001

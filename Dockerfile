FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY .dockerignore CHANGELOG.md Dockerfile config.schema.json ./
COPY charts/lambda-g charts/lambda-g
COPY docs docs
COPY examples examples
COPY manifests manifests
COPY lambdag lambdag
# Only the demo needs py-rattler, to install a control plane.
RUN python3 -m venv /opt/lambdag \
    && /opt/lambdag/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && /opt/lambdag/bin/pip uninstall --yes py-rattler

FROM python:3.11-slim
COPY --from=build /opt/lambdag /opt/lambdag
# Kernels are compiled at start, for the processor that runs them.
ENV PATH=/opt/lambdag/bin:$PATH NUMBA_CACHE_DIR=/tmp/kernels
USER 65532:65532
ENTRYPOINT ["lambdag"]
CMD ["run", "--listen=0.0.0.0:9259"]

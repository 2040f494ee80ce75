FROM python:3.11-slim AS base
# This image has no bytecode, and a read-only container could never save any. Bytecode that is
# checked by hash stays valid whatever a builder does to mtimes.
RUN python3 -m compileall -q -f --invalidation-mode checked-hash -x '/tests?/' /usr/local/lib/python3.*

FROM base AS build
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
    && /opt/lambdag/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt . \
    && /opt/lambdag/bin/pip uninstall --yes py-rattler
RUN python3 -m compileall -q -f --invalidation-mode checked-hash -x '/tests?/' /opt/lambdag/lib
# For x86-64-v3, or any arm64. With -P, Python takes the installed package and not the one here.
RUN /opt/lambdag/bin/python -P -m lambdag.cli.prebuild

FROM base
COPY --from=build /opt/lambdag /opt/lambdag
# Only a processor that the prebuilt kernels do not suit compiles its own, into this cache.
ENV PATH=/opt/lambdag/bin:$PATH NUMBA_CACHE_DIR=/tmp/kernels
USER 65532:65532
ENTRYPOINT ["lambdag"]
CMD ["run", "--listen=0.0.0.0:9259"]

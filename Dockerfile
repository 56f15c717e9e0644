# A Beam worker with tfbackend and TensorFlow. Build it in the environment that launches the jobs:
#
#     docker build $(python image/build_args.py) -t IMAGE .
#
# No default could be right: Python and Beam must have the launcher's versions.
ARG PYTHON_VERSION=missing-build-arg
ARG BEAM_VERSION=missing-build-arg

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam

# Only the wheel leaves this stage, so the checkout is no layer of the image.
FROM python:${PYTHON_VERSION}-slim AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM python:${PYTHON_VERSION}-slim
ARG BEAM_VERSION
ARG TENSORFLOW_VERSION
COPY --from=wheel /wheel /wheel
# constraints.txt is not used, since its pins fit only one release of Beam.
RUN pip install --no-cache-dir "$(echo /wheel/*.whl)[gcp]" "apache-beam==${BEAM_VERSION}" \
        "tensorflow${TENSORFLOW_VERSION:+==$TENSORFLOW_VERSION}"
COPY --from=beam /opt/apache/beam /opt/apache/beam
ENV TF_CPP_MIN_LOG_LEVEL=2
ENTRYPOINT ["/opt/apache/beam/boot"]

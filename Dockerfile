# A Beam worker with tfbackend and TensorFlow installed. docs/deploy.md says how to use it.
# Python and Beam must have the same versions here as on the machine that launches the job.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.78.0

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam

FROM python:${PYTHON_VERSION}-slim
ARG BEAM_VERSION
COPY . /tmp/tfbackend
RUN grep -v '^apache-beam==' /tmp/tfbackend/constraints.txt > /tmp/constraints.txt \
    && pip install --no-cache-dir --constraint /tmp/constraints.txt \
        "/tmp/tfbackend[gcp]" "apache-beam==${BEAM_VERSION}" \
    && rm -r /tmp/tfbackend /tmp/constraints.txt
COPY --from=beam /opt/apache/beam /opt/apache/beam
ENV TF_CPP_MIN_LOG_LEVEL=2
ENTRYPOINT ["/opt/apache/beam/boot"]

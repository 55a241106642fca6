# Stock TF Serving, with curl for the health check. For a GPU: --build-arg IMAGE=tensorflow/serving:2.20.0-gpu
ARG IMAGE=tensorflow/serving:2.20.0
FROM ${IMAGE}

RUN command -v curl || (apt-get update \
    && apt-get install -y --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/*)

COPY *.config /config/

# The metadata route answers 200 only while a version is being served; the status route always does.
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD for model in chat intent; do \
        curl -fsS -o /dev/null "http://127.0.0.1:8501/v1/models/$model/metadata" || exit 1; done

# A request holds a thread while it waits for its batch, so the default of four a core would keep batches small.
ENTRYPOINT ["tensorflow_model_server", "--port=8500", "--rest_api_port=8501", \
    "--rest_api_num_threads=512", "--grpc_max_threads=512", "--rest_api_timeout_in_ms=30000", \
    "--model_config_file=/config/models.config", "--model_config_file_poll_wait_seconds=10", \
    "--allow_version_labels_for_unavailable_models=true", \
    "--monitoring_config_file=/config/monitoring.config", \
    "--enable_grpc_healthcheck_service=true", "--enable_batching=true"]
CMD ["--batching_parameters_file=/config/batching.config"]

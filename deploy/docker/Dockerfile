# From the repository's root: docker build -f deploy/docker/Dockerfile -t binlog-cdc .
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/cdc \
 && /opt/cdc/bin/pip install --no-cache-dir --constraint /source/requirements.lock '/source[kafka]'

FROM python:3.11-slim-bookworm
RUN useradd --system --uid 999 cdc && install -d -o cdc /var/lib/cdc
COPY --from=build /opt/cdc /opt/cdc
ENV PATH=/opt/cdc/bin:$PATH \
    CDC_CONFIG=/etc/cdc/cdc.toml \
    CDC_STATE_DIR=/var/lib/cdc \
    CDC_HTTP__LISTEN=0.0.0.0:9180
USER 999
VOLUME /var/lib/cdc
EXPOSE 9180
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:9180/healthz', timeout=5)"]
ENTRYPOINT ["cdc"]
CMD ["run"]

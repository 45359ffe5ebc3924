# From the repository's root: docker build -f deploy/Dockerfile -t takeback .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/takeback \
    && /opt/takeback/bin/pip install --no-cache-dir ".[cli,http,sql,cloud,mcp]"

FROM python:3.11-slim-bookworm
# Debian keeps only the newest version of a package, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 takeback \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/takeback --no-create-home takeback \
    && install --directory --owner 10001 --group 10001 --mode 700 /var/lib/takeback /workspaces
COPY --from=build /opt/takeback /opt/takeback
ENV PATH=/opt/takeback/bin:$PATH \
    HOME=/var/lib/takeback \
    TAKEBACK_HOME=/var/lib/takeback/home
USER 10001:10001
WORKDIR /workspaces
VOLUME ["/var/lib/takeback", "/workspaces"]
EXPOSE 9464
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/readyz')"]
# tini reaps what a run leaves behind. -s lets it do so where another container has process 1.
ENTRYPOINT ["tini", "-s", "--", "takeback"]
CMD ["worker", "--monitor", "0.0.0.0:9464", "--log-format", "json"]

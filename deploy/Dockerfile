# From the top of the repository: docker build --file deploy/Dockerfile --tag kvstore .

FROM python:3.11-slim-bookworm AS build
COPY . /src
RUN python -m venv /opt/kvstore && /opt/kvstore/bin/pip install --no-cache-dir /src

FROM python:3.11-slim-bookworm
# The group may write to the volume, so that a node can run as whoever owns its key.
RUN groupadd --gid 10001 kvstore \
    && useradd --uid 10001 --gid 10001 --no-log-init --shell /usr/sbin/nologin kvstore \
    && install --directory --owner 10001 --group 10001 --mode 770 /var/lib/kvstore
COPY --from=build /opt/kvstore /opt/kvstore
# The root may be read-only, and `verify` and `import` need room for a copy of the data.
ENV PATH=/opt/kvstore/bin:$PATH TMPDIR=/var/lib/kvstore
USER 10001:10001
VOLUME /var/lib/kvstore
EXPOSE 7400 7500
# No shell in between: SIGTERM must reach the node, so that a primary hands over.
ENTRYPOINT ["kvstore"]
CMD ["serve", "--settings=/etc/kvstore/settings.env", "--data=/var/lib/kvstore/data"]

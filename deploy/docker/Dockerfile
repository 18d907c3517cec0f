# From the top of the repository: docker build -f deploy/docker/Dockerfile -t ringkeeper .
# It needs no option to run. With --security-opt seccomp=deploy/docker/seccomp.json it uses io_uring.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN for package in server tools bench; do \
        cargo install --locked --no-track --root /out --path "$package" || exit; \
    done

# The user, directories, variables and commands are those of the zookeeper image.
FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends libgssapi-krb5-2 netcat-openbsd wget \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --no-create-home --home-dir /data zookeeper \
    && install -d -o zookeeper -g zookeeper /conf \
    && install -d -o zookeeper -g zookeeper -m 777 /data /datalog /logs \
    && for release in 0 1 2 3 4 5; do ln -s opt/ringkeeper "/apache-zookeeper-3.9.$release-bin"; done
COPY --from=build /out/bin/ /usr/local/bin/
COPY deploy/zkServer.sh deploy/zkCli.sh /opt/ringkeeper/bin/
COPY deploy/docker/docker-entrypoint.sh /
COPY deploy/docker/zookeeper-env.sh /conf/
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/ringkeeper/bin \
    ZOOCFGDIR=/conf \
    ZOO_CONF_DIR=/conf \
    ZOO_DATA_DIR=/data \
    ZOO_DATA_LOG_DIR=/datalog \
    ZOO_LOG_DIR=/logs \
    ZOO_TICK_TIME=2000 \
    ZOO_INIT_LIMIT=5 \
    ZOO_SYNC_LIMIT=2 \
    ZOO_AUTOPURGE_SNAPRETAINCOUNT=3 \
    ZOO_MAX_CLIENT_CNXNS=60 \
    ZOO_STANDALONE_ENABLED=true \
    ZOO_ADMINSERVER_ENABLED=true
WORKDIR /opt/ringkeeper
VOLUME ["/data", "/datalog", "/logs"]
EXPOSE 2181 2888 3888 8080
HEALTHCHECK --interval=10s --timeout=15s --start-period=60s CMD ["zkServer.sh", "started"]
ENTRYPOINT ["/docker-entrypoint.sh"]
CMD ["zkServer.sh", "start-foreground"]

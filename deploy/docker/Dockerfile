# From the top of the repository: docker build -f deploy/docker/Dockerfile -t ringkeeper .
# It needs no option to run. With --security-opt seccomp=deploy/docker/seccomp.json it uses io_uring.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN for package in server tools bench; do \
        cargo install --locked --no-track --root /out --path "$package" || exit; \
    done

FROM debian:bookworm-slim
# The user id and the directories are those of the zookeeper image, so its volumes fit.
RUN useradd --uid 1000 --user-group --no-create-home --home-dir /data ringkeeper \
    && install -d -o ringkeeper -g ringkeeper /data /datalog \
    && install -d /conf
COPY --from=build /out/bin/ /usr/local/bin/
COPY deploy/zkServer.sh deploy/docker/entrypoint /usr/local/bin/
COPY deploy/docker/zoo.cfg /conf/
ENV ZOOCFGDIR=/conf
USER 1000:1000
WORKDIR /data
VOLUME ["/data", "/datalog"]
EXPOSE 2181 2888 8080
HEALTHCHECK --interval=10s --timeout=15s --start-period=60s CMD ["entrypoint", "zkServer.sh", "started"]
ENTRYPOINT ["entrypoint"]
CMD ["zkServer.sh", "start-foreground"]

# docker build --build-arg VERSION="$(git describe --tags --always --dirty)" -t delayer .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 go run -trimpath ./deploy/pack -unpacked -platforms "linux/$TARGETARCH" -version "$VERSION" -out out/files
RUN mkdir -p out/writable/data out/writable/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/out/files/delayer /usr/bin/
COPY --from=build /src/out/files/LICENSE /src/out/files/THIRD-PARTY-LICENSES.txt /usr/share/doc/delayer/
COPY --from=build --chown=65532:65532 /src/out/writable/ /
USER 65532:65532
WORKDIR /data
# The user has no home directory, so delayer looks here for the nats CLI's contexts.
ENV XDG_CONFIG_HOME=/etc/delayer
ENV DELAYER_HTTP=0.0.0.0:7420
EXPOSE 7420
ENTRYPOINT ["/usr/bin/delayer"]
CMD ["serve"]

# sandstate, NATS and QEMU on any Debian or Ubuntu. Go and NATS come as Go modules,
# so BASE is the only image that has to be at hand.
ARG BASE=debian:12

FROM $BASE AS system
COPY scripts/install-packages.sh /tmp/
RUN /tmp/install-packages.sh && apt-get -qq update && apt-get -qq install --no-install-recommends ca-certificates curl

FROM system AS build
ARG GOPROXY=https://proxy.golang.org
WORKDIR /src
COPY go.mod go.sum ./
RUN apt-get -qq install --no-install-recommends make unzip && \
    toolchain="v0.0.1-go$(sed -n 's/^go //p' go.mod).linux-$(dpkg --print-architecture)" && \
    curl -fsSL -o /tmp/go.zip "${GOPROXY%%[,|]*}/golang.org/toolchain/@v/$toolchain.zip" && \
    unzip -q /tmp/go.zip -d /tmp && mv "/tmp/golang.org/toolchain@$toolchain" /opt/go && \
    chmod -R +x /opt/go/bin /opt/go/pkg/tool
ENV PATH=/opt/go/bin:$PATH CGO_ENABLED=0
COPY . .
RUN make build && go build -trimpath -o bin/nats-server github.com/nats-io/nats-server/v2

FROM system
COPY --from=build /src/bin/ /src/deploy/make-password /usr/local/bin/
COPY deploy/nats.conf /etc/sandstate/
# The commands in a container log in as this context says.
ENV XDG_CONFIG_HOME=/secrets NATS_CONTEXT=compose

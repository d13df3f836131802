# An image with the static binary and nothing to run beside it. See docs/containers.md.
#
#   docker build --build-arg VERSION="$(sh deploy/version.sh)" -t pgtandem .

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
# The SQL parser takes minutes to compile, so it gets a layer that outlasts changes to the code.
RUN go build github.com/pganalyze/pg_query_go/v5
COPY . .
ARG VERSION=0.0.0
RUN make static VERSION="$VERSION"

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/dist/pgtandem-static /usr/local/bin/pgtandem
# A number lets Kubernetes verify runAsNonRoot.
USER 65532:65532
EXPOSE 6432 9432
ENTRYPOINT ["/usr/local/bin/pgtandem"]
CMD ["run"]

# The build stage runs natively and cross-compiles, which is many times faster than emulating the target architecture.
ARG BUILDER=docker.io/library/rust:1.95-bookworm
FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
ARG PROFILE=dist
WORKDIR /build
COPY scripts/cross /usr/local/bin/
RUN cross $TARGETARCH --install

# Build an empty program first, so that the dependencies are cached in a layer that a change to src does not invalidate.
COPY Cargo.toml Cargo.lock Makefile ./
RUN mkdir -p src benches/figures tests/e2e \
  && echo 'fn main() {}' | tee src/main.rs benches/figures/main.rs >tests/e2e/main.rs \
  && cross $TARGETARCH make static PROFILE=$PROFILE

COPY src src
RUN touch src/main.rs && cross $TARGETARCH make static PROFILE=$PROFILE && cp target/*-linux-gnu/*/rollcall /rollcall

# This image also delivers the agent to users' pods, so the static binary must not depend on any library in their images.
FROM scratch
COPY --from=build /rollcall /rollcall
USER 65532:65532
ENTRYPOINT ["/rollcall"]

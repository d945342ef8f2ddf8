FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY . .
RUN make static PROFILE=dist

# The same image delivers the agent to launcher pods, where the binary runs among the user's libraries or none.
FROM scratch
COPY --from=build /build/target/dist/rollcall /rollcall
USER 65532:65532
ENTRYPOINT ["/rollcall"]

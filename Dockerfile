# `servesim serve`, for tests of routers and autoscalers. See docs/jobs/test-a-router.md.
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/servesim /usr/local/bin/
USER 65534
EXPOSE 8000
# A container's ports are reached only through the ones that are published.
ENTRYPOINT ["servesim", "serve", "--host", "0.0.0.0"]

# The images of docker-compose.yml: the worker, and llama.cpp for the `llm` profile.

FROM golang:1.26.8-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build

FROM debian:12.11-slim AS worker
# PACKAGES adds the toolchains that your steps need, such as "golang nodejs".
ARG PACKAGES=""
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl git make openssh-client openssl tzdata $PACKAGES \
 && rm -rf /var/lib/apt/lists/*
ARG AUTONOMIC_UID=1000
RUN useradd --uid "$AUTONOMIC_UID" --non-unique --no-log-init --user-group --create-home autonomic
COPY --from=build /src/bin/autonomic /usr/local/bin/
ENV AUTONOMIC_HOME=/home/autonomic/.autonomic
USER autonomic
WORKDIR /workspace
CMD ["autonomic", "up"]

FROM mambaorg/micromamba:2.3.2 AS llm
RUN micromamba install --yes --name base --channel conda-forge 'llama.cpp=9222=cpu*' curl \
 && micromamba clean --all --yes

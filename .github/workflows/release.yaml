# CONTRIBUTING.md says how to release, and which variable and secrets this needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

defaults:
  run:
    shell: bash

jobs:
  release:
    # The programs need a glibc at least as new as that of the system that built them.
    runs-on: ubuntu-22.04
    timeout-minutes: 180
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95

      - name: Check the registry and the versions
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" charts/tailrace/Chart.yaml
          grep -Fx "appVersion: $version" charts/tailrace/Chart.yaml
          echo "IMAGE=$REGISTRY/tailrace:$version" >>"$GITHUB_ENV"

      - name: Build the chart
        run: deploy/package-chart.sh "$REGISTRY/tailrace" "$RUNNER_TEMP/release"
      - name: Build the programs
        run: |
          cargo build --locked --profile dist --bin tailrace --bin kubectl-tailrace
          deploy/package-programs.sh target/dist "$RUNNER_TEMP/release"
          # The image's build needs the room.
          rm -rf target
      - name: Build the image
        run: |
          docker build --tag "$IMAGE" .
          docker run --rm "$IMAGE" --version
          docker run --rm --entrypoint /usr/local/bin/tailrace-operator "$IMAGE" --version

      # Last, so that a build that fails publishes nothing.
      - name: Push the image and the chart
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker push "$IMAGE"
          helm push "$RUNNER_TEMP"/release/*.tgz "oci://$REGISTRY/charts"
      - name: Publish the release
        working-directory: ${{ runner.temp }}/release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*

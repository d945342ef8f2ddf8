# For a tag such as v1.2.3, publishes the image, the chart and the CLI under this repository's name.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4

      - name: Check that the tag matches Cargo.toml
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! grep --quiet --line-regexp --fixed-strings "version = \"$version\"" Cargo.toml; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has another version"
            exit 1
          fi
          # An image's name must be in lower case.
          printf 'VERSION=%s\nIMAGE=ghcr.io/%s\n' "$version" "${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"

      - name: Publish the image
        run: >-
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:$VERSION"
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --push .

      - name: Publish the chart, with that image as its default
        run: |
          sed --in-place "s|^  repository: \"\"$|  repository: $IMAGE|" manifests/chart/values.yaml
          helm template manifests/chart | grep --fixed-strings "$IMAGE:$VERSION"
          helm package manifests/chart --destination "$RUNNER_TEMP/assets"
          helm push "$RUNNER_TEMP/assets/rollcall-$VERSION.tgz" "oci://$IMAGE/charts"

      # The image's only file is the static binary, which is also the CLI. This build is served from the cache.
      - name: Publish the CLI, with the changelog's notes
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --output "type=local,dest=$RUNNER_TEMP/image" .
          awk -v version="$VERSION" '/^## / { found = $2 == version; next } found' CHANGELOG.md |
            sed "s|](docs/|]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/|g" >"$RUNNER_TEMP/notes.md"
          cd "$RUNNER_TEMP/assets"
          for architecture in amd64 arm64; do
            cp "../image/linux_$architecture/rollcall" "rollcall-linux-$architecture"
          done
          sha256sum rollcall-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --notes-file ../notes.md ./*

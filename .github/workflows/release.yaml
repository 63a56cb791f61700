# A tag such as v0.1.0 publishes the archive, the .deb, the Windows zip, both images and the chart.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-latest
    # Its C library is the oldest that the binary will run on.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none, micromamba-binary-path: /usr/local/bin/micromamba }
      - run: |
          git config --global --add safe.directory "$PWD"
          apt-get update
          apt-get install --yes --no-install-recommends gcc-mingw-w64-x86-64-win32 systemd zip
          cargo xtask release
          test -e "target/packages/baton-${GITHUB_REF_NAME#v}-linux-x86_64.tar.gz"
          cargo xtask try-release
      - uses: actions/upload-artifact@v4
        with: { name: packages, path: target/packages }

  publish:
    needs: packages
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { name: packages, path: target/packages }
      - uses: azure/setup-helm@v4
      - run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker build --push --tag "$image:$version" .
          docker build --push --tag "$image:$version-rocm" --target rocm .

          sed -i "s|^  repository: baton$|  repository: $image|" deploy/helm/baton/values.yaml
          helm package deploy/helm/baton --version "$version" --app-version "$version" --destination target/chart
          helm push "target/chart/baton-$version.tgz" "oci://$image/charts"

          gh release create "$GITHUB_REF_NAME" --generate-notes target/packages/* target/chart/*

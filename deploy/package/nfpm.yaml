name: crishim
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The crishim maintainers
homepage: https://github.com/crishim/crishim
license: Apache-2.0
description: |
  CRI proxy that makes pods end once, in order and on time
  Installing it does not touch the kubelet. Run "crishim install" for that.
contents:
  - {src: "${PROGRAM}", dst: /usr/bin/crishim, expand: true}
  - {src: deploy/systemd/crishim.service, dst: /usr/lib/systemd/system/crishim.service}
  - {src: deploy/systemd/crishim.socket, dst: /usr/lib/systemd/system/crishim.socket}
  - {src: deploy/config.example.yaml, dst: /usr/share/doc/crishim/config.example.yaml}
  - {src: LICENSE, dst: /usr/share/doc/crishim/copyright}
scripts:
  postinstall: deploy/package/postinstall
  preremove: deploy/package/preremove
  postremove: deploy/package/postremove

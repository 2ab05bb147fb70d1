# The contents of the .deb and the .rpm, for nfpm (https://nfpm.goreleaser.com).
# "make dist" runs deploy/pack, which sets the variables and puts the built files in $STAGE.
name: delayer
version: ${PACKAGE_VERSION}
version_schema: none # deploy/pack has already converted the version from SemVer
arch: ${PACKAGE_ARCH}
maintainer: ${PACKAGE_MAINTAINER}
license: Apache-2.0
section: net
priority: optional
description: |-
  delayed messages for NATS JetStream
  A sidecar that delivers a message when it is due. Its publisher can cancel it,
  and learns whether the cancel came in time. The same command schedules, lists,
  moves and cancels messages.

# Every file has an explicit mode, so that the builder's umask does not get into a package.
contents:
  - src: ${STAGE}/delayer
    dst: /usr/bin/delayer
    expand: true
    file_info: {mode: 0755}
  # Only root may read the settings, because they hold passwords. An upgrade keeps the user's edits.
  - src: deploy/systemd/delayer.env
    dst: /etc/delayer/delayer.env
    type: config|noreplace
    file_info: {mode: 0600}

  - packager: deb
    src: deploy/systemd/delayer.service
    dst: /lib/systemd/system/delayer.service
    file_info: {mode: 0644}
  - packager: deb
    src: ${STAGE}/THIRD-PARTY-LICENSES.txt
    dst: /usr/share/doc/delayer/THIRD-PARTY-LICENSES.txt
    expand: true
    file_info: {mode: 0644}
  - packager: deb
    src: ${STAGE}/changelog.gz
    dst: /usr/share/doc/delayer/changelog.gz
    expand: true
    file_info: {mode: 0644}
  - packager: deb
    src: deploy/debian/copyright
    dst: /usr/share/doc/delayer/copyright
    file_info: {mode: 0644}
  - packager: deb
    src: deploy/debian/lintian-overrides
    dst: /usr/share/lintian/overrides/delayer
    file_info: {mode: 0644}

  - packager: rpm
    src: deploy/systemd/delayer.service
    dst: /usr/lib/systemd/system/delayer.service
    file_info: {mode: 0644}
  - packager: rpm
    src: LICENSE
    dst: /usr/share/licenses/delayer/LICENSE
    type: license
    file_info: {mode: 0644}
  - packager: rpm
    src: ${STAGE}/THIRD-PARTY-LICENSES.txt
    dst: /usr/share/licenses/delayer/THIRD-PARTY-LICENSES.txt
    type: license
    expand: true
    file_info: {mode: 0644}
  # rpm removes only the directories that a package lists.
  - packager: rpm
    dst: /etc/delayer
    type: dir
    file_info: {mode: 0755}
  - packager: rpm
    dst: /usr/share/licenses/delayer
    type: dir
    file_info: {mode: 0755}

overrides:
  deb:
    recommends: [ca-certificates, procps] # procps has the /bin/kill that reloads the service
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm
      postremove: deploy/debian/postrm
  rpm:
    recommends: [ca-certificates, util-linux] # here util-linux has /bin/kill
    scripts:
      postinstall: deploy/rpm/post
      preremove: deploy/rpm/preun
      postremove: deploy/rpm/postun

deb:
  compression: gzip:6

rpm:
  buildhost: localhost # the default is the builder's host name, which would make builds differ

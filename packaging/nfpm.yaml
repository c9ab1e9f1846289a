# packaging/build sets the variables, and lays the files out under $STAGE.
name: tunneld
arch: ${ARCH}
version: ${VERSION}
version_schema: none
maintainer: ${MAINTAINER}
section: net
priority: optional
description: |-
  private network between your machines
  Each machine gets a virtual address, and reaches the others over direct,
  encrypted paths, through NATs. This package has the daemon, its command line
  and the rendezvous server.

rpm:
  buildhost: reproducible

contents:
  - {expand: true, src: "${STAGE}/usr/bin/tunneld", dst: /usr/bin/tunneld}
  - {expand: true, src: "${STAGE}/usr/lib/systemd/system/*", dst: /usr/lib/systemd/system/}
  - {expand: true, src: "${STAGE}/usr/share/man/man1/*", dst: /usr/share/man/man1/}
  - {expand: true, src: "${STAGE}/usr/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/}
  - {expand: true, src: "${STAGE}/usr/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/}
  - {packager: deb, expand: true, src: "${STAGE}/usr/share/doc/tunneld/*", dst: /usr/share/doc/tunneld/}
  - {packager: rpm, expand: true, src: "${STAGE}/usr/share/doc/tunneld/copyright", dst: /usr/share/doc/tunneld/copyright, type: license}
  - {packager: rpm, expand: true, src: "${STAGE}/usr/share/doc/tunneld/notices", dst: /usr/share/doc/tunneld/notices, type: license}
  - {packager: rpm, expand: true, src: "${STAGE}/usr/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/}
  - {packager: rpm, type: dir, dst: /usr/share/doc/tunneld}
  - {packager: deb, expand: true, src: "${STAGE}/usr/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/}
  - {packager: deb, expand: true, src: "${STAGE}/changelog.gz", dst: /usr/share/doc/tunneld/changelog.gz}
  - {packager: deb, src: packaging/deb/lintian-overrides, dst: /usr/share/lintian/overrides/tunneld, file_info: {mode: 0644}}

overrides:
  deb:
    scripts:
      postinstall: packaging/deb/postinst
      preremove: packaging/deb/prerm
      postremove: packaging/deb/postrm
  rpm:
    scripts:
      postinstall: packaging/rpm/post
      preremove: packaging/rpm/preun
      postremove: packaging/rpm/postun

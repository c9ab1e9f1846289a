#cloud-config
# Put in your own INVITE, and the PACKAGE_URL and PACKAGE_SHA256 of the deb.
write_files:
  - path: /etc/tunneld/invite
    permissions: "0600"
    content: "INVITE"
  - path: /etc/tunneld/tunneld.toml
    content: |
      invite-file = "/etc/tunneld/invite"
runcmd:
  - set -e
  - curl -fsSL --retry 10 --retry-all-errors -o /root/tunneld.deb 'PACKAGE_URL'
  - echo 'PACKAGE_SHA256  /root/tunneld.deb' | sha256sum --check
  - dpkg --install /root/tunneld.deb
  - tunneld status --wait --timeout 5m

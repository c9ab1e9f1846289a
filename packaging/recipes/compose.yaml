# With an invite in invite.txt beside this file: docker compose up --wait
# Members then reach the app at http://web:8080/. No port of the machine is opened.
services:
  tunneld:
    image: tunneld
    restart: unless-stopped
    cap_add: [NET_ADMIN]
    devices: ["/dev/net/tun:/dev/net/tun"]
    environment:
      TUNNELD_NAME: web
      TUNNELD_INVITE_FILE: /run/secrets/invite
    secrets: [invite]
    volumes: ["state:/var/lib/tunneld"]
    healthcheck:
      test: [CMD, tunneld, status, --wait, --timeout, 2s]
      interval: 5s
      start_period: 2m

  app:
    image: docker.io/library/busybox
    command: [sh, -c, "mkdir -p /www && echo hello >/www/index.html && exec httpd -f -p 8080 -h /www"]
    init: true
    restart: unless-stopped
    network_mode: service:tunneld
    depends_on:
      tunneld: {condition: service_healthy, restart: true}

secrets:
  invite: {file: invite.txt}
volumes:
  state:

# The secret INVITE is from `tunneld invite --ephemeral --uses 1000 --ttl 30d`. The variables
# TARBALL_URL and TARBALL_SHA256 name the tarball. No step needs root.
name: Check staging
on: workflow_dispatch
permissions: {}
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - name: Install tunneld
        env:
          URL: ${{ vars.TARBALL_URL }}
          SHA256: ${{ vars.TARBALL_SHA256 }}
        run: |
          cd "$RUNNER_TEMP"
          curl -fsSL -o tunneld.tar.gz "$URL"
          echo "$SHA256  tunneld.tar.gz" | sha256sum --check
          tar -xf tunneld.tar.gz --strip-components=1
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
          echo "TUNNELD_SOCKET=$RUNNER_TEMP/tunneld.sock" >>"$GITHUB_ENV"

      - name: Join
        env:
          INVITE: ${{ secrets.INVITE }}
        run: |
          cd "$RUNNER_TEMP"
          (umask 077 && echo "$INVITE" >invite)
          tunneld daemon --userspace --ephemeral --socks 1080 --invite-file invite \
            --name "ci-$GITHUB_RUN_ID" >tunneld.log 2>&1 &
          tunneld status --wait --timeout 1m

      - name: Reach a member
        run: curl -fsS --proxy socks5h://127.0.0.1:1080 http://staging:8080/

      - name: Leave
        if: always()
        run: tunneld leave

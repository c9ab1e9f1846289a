# tunneld invite --ephemeral --uses 1000 --ttl 30d --json | jq -r .invite >invite
# kubectl create secret generic tunneld --from-file=invite
# Members reach each pod by its name, on port 8080. The app reaches them through ALL_PROXY.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tunneld
          image: tunneld # as your registry calls it
          imagePullPolicy: IfNotPresent
          args:
            - daemon
            - --userspace
            - --ephemeral
            - --invite-file=/etc/tunneld/invite
            - --expose=8080
            - --socks=1080
            - --metrics=:9107
          env:
            - {name: TUNNELD_SOCKET, value: /dev/shm/tunneld.sock}
          readinessProbe:
            httpGet: {path: /v1/ready, port: 9107}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: invite, mountPath: /etc/tunneld, readOnly: true}

        - name: app
          image: docker.io/library/busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, "echo hello >/tmp/index.html && exec httpd -f -p 8080 -h /tmp"]
          env:
            - {name: ALL_PROXY, value: "socks5h://127.0.0.1:1080"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: invite
          secret: {secretName: tunneld}

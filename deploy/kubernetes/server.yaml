apiVersion: v1
kind: Service
metadata:
  name: tilesmith
spec:
  selector: {app.kubernetes.io/name: tilesmith-server}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
    - {name: https, port: 7071, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tilesmith-server
spec:
  # One server owns one database.
  replicas: 1
  serviceName: tilesmith
  selector:
    matchLabels: {app.kubernetes.io/name: tilesmith-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tilesmith-server}
    spec:
      containers:
        - name: server
          image: tilesmith
          args:
            - serve
            - --db=/data/results.db
            - --listen=0.0.0.0:7070
            - --http=0.0.0.0:7071
            - --credentials=/credentials
            - --log
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: https, containerPort: 7071}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: credentials, mountPath: /credentials, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: credentials
          secret: {secretName: tilesmith-server, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    # Its storage class must give a block device: the server refuses a network file system.
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}

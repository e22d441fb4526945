apiVersion: v1
kind: Service
metadata:
  {{- include "envoy-rls.metadata" . | nindent 2 }}
spec:
  # Headless, so that Envoy sees each pod and spreads its calls. Behind one
  # virtual address, each of its long-lived connections would stay on one pod.
  clusterIP: None
  selector:
    {{- include "envoy-rls.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8080, targetPort: http}

# want: Kubernetes manifest
apiVersion: v1
kind: ConfigMap

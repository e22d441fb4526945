apiVersion: v2
name: envoy-rls
description: A rate limit service for Envoy
type: application
version: 0.1.0
kubeVersion: ">=1.21.0-0"

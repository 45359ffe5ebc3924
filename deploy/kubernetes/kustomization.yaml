apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: takeback
resources:
  - namespace.yaml
  - workers.yaml
  - services.yaml
images:
  - name: takeback
    newTag: 0.4.0 # Add newName, for your registry.
configMapGenerator:
  - name: takeback
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal:7233
      - TEMPORAL_NAMESPACE=default
      - CONSOLE_URL=http://localhost:8234

# The identity of raycap's pods, which KubeRay does not create. Apply it before the other files:
#   kubectl apply -f deploy/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: raycap
  annotations:
    # On EKS, the role that has the bucket's policy.
    eks.amazonaws.com/role-arn: arn:aws:iam::ACCOUNT_ID:role/raycap-worker

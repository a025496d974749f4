# A cluster on AWS that grows from one small head:  ray up cluster.yaml
# docs/nightly.md makes the three things that are in capitals here. It has not been launched.
cluster_name: raycap
auth_mode: token
max_workers: 12
upscaling_speed: 2.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # idle workers are terminated, disks and all

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/raycap:0.1.0
  container_name: raycap
  pull_before_run: true
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # so it runs the driver, and no stage
    node_config:
      InstanceType: m7i.xlarge
      IamInstanceProfile: {Name: raycap-head}
      <<: &every_node
        ImageId: AMI_ID
        # Without a group of your own, Ray makes one with SSH open to the world.
        SecurityGroupIds: [SECURITY_GROUP_ID]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge
      IamInstanceProfile: {Name: raycap-worker}
      <<: *every_node
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1, "accelerator_type:L4": 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: raycap-worker}
      <<: *every_node

# For an image in ECR. Remove it for a public one.
initialization_commands:
  - aws ecr get-login-password --region us-east-1 | docker login --username AWS --password-stdin REGISTRY

# The image has everything. Left out, these would install a nightly build of Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard stays on the head's loopback; `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats

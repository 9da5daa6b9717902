# GPU workers on AWS that scale from zero. Set the image and the region, make the two instance
# profiles that docs/cluster.md describes, then:
#   pip install boto3
#   ray get-auth-token --generate
#   ray up cluster/launcher.yaml
#   ray dashboard cluster/launcher.yaml
cluster_name: cxr
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.org/cxr-orchestrator:TAG
  container_name: cxr
  run_options: [--env RAY_AUTH_MODE=token, --ulimit nofile=65536:65536]
  # Ray picks NVIDIA's runtime but names no device. On the head, which has none, this would fail.
  worker_run_options: [--gpus all]

# These run on each node before it pulls the image. A private registry needs `docker login` here.
initialization_commands: []

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the head runs the driver, and no trials
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 24.04 with Docker and NVIDIA's driver, in any region. Ray's default is Ubuntu 18.04.
      ImageId: &machine resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # The role that Ray would make for the head may not hand a role to a worker.
      IamInstanceProfile: {Name: cxr-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *machine
      IamInstanceProfile: {Name: cxr-worker}
      BlockDeviceMappings: *disk

# The image holds everything already.
head_setup_commands: []
setup_commands: []

# Without the last flag, `ray up` overrides the image's refusal to send usage reports.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
